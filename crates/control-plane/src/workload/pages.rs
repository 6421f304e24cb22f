//! A list that is held one page at a time. A whole one may be larger than a workload cluster's answer can be.

use anyhow::{Context, Result};
use capstan_runtime::{Object, is_too_large};
use kube::Api;
use kube::api::ListParams;

const PAGE: u32 = 100;

pub struct Pages<K> {
    api: Api<K>,
    next: Option<ListParams>,
}

impl<K: Object<DynamicType = ()>> Pages<K> {
    pub fn new(api: Api<K>) -> Self {
        Self::selected(api, ListParams::default())
    }

    pub fn selected(api: Api<K>, selection: ListParams) -> Self {
        Self { api, next: Some(selection.limit(PAGE)) }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<K>>> {
        let Some(mut parameters) = self.next.take() else { return Ok(None) };
        let page = loop {
            let size = parameters.limit.unwrap_or(PAGE);
            match self.api.list(&parameters).await {
                // Fewer objects at a time may fit.
                Err(error) if size > 1 && is_too_large(&error) => parameters.limit = Some(size.div_ceil(10)),
                page => break page.with_context(|| format!("cannot list the {}", K::plural(&())))?,
            }
        };
        let token = page.metadata.continue_.filter(|token| !token.is_empty());
        self.next = token.map(|token| parameters.continue_token(&token));
        Ok(Some(page.items))
    }
}
