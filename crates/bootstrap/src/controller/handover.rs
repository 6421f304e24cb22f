//! The cluster's keys on their way to one joining machine.
//!
//! The token owns all the rest, so that goes when the token expires, even if this operator never comes back.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::Result;
use capstan_api::meta::Meta;
use capstan_pki::BootstrapToken;
use capstan_pki::token::{SECRET_NAMESPACE, USAGE_KEYS};
use capstan_runtime::{is_conflict, owners};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::{ByteString, NamespaceResourceScope};
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::core::Request;
use kube::{Api, Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::workload::{CLOSED, Workload, secret_of};
use crate::data::set_entry;

/// kubeadm looks nowhere else.
const KEYS: &str = "kubeadm-certs";
const RBAC: &str = "rbac.authorization.k8s.io";

/// kubeadm asks for the keys only once, so the token is opened last.
pub async fn give(
    workload: &Workload,
    token: &BootstrapToken,
    expires: Timestamp,
    sealed: BTreeMap<String, Vec<u8>>,
) -> Result<()> {
    let open = secret_of(token, expires);
    let mut closed = open.clone();
    USAGE_KEYS.iter().for_each(|usage| set_entry(&mut closed, usage, Some(CLOSED.into())));
    let stored = match workload.tokens.create(&closed).await {
        Err(error) if is_conflict(&error) => {
            workload.tokens.get_live(SECRET_NAMESPACE, open.name()).await?.ok_or(error)?
        }
        created => Secret::clone(&*created?),
    };
    let metadata = |name: &str| ObjectMeta {
        name: Some(name.to_owned()),
        owner_references: Some(vec![owners::plain(&stored)]),
        ..ObjectMeta::default()
    };
    let data = sealed.into_iter().map(|(name, bytes)| (name, ByteString(bytes))).collect();
    let role = format!("capstan:{KEYS}:{}", token.id());
    // In turn, since each request that overlapped another would take a connection of its own.
    replace(&workload.client, Secret { metadata: metadata(KEYS), data: Some(data), ..Secret::default() }).await?;
    replace(&workload.client, reading_role(metadata(&role))).await?;
    replace(&workload.client, binding(metadata(&role), &role, token)).await?;
    workload.renew(&stored, &open).await
}

pub async fn revoke(workload: &Workload, token: &BootstrapToken) -> Result<()> {
    let secrets = &workload.tokens;
    // They may be the next machine's by now.
    let is_ours = |keys: &Secret| keys.owner("", "Secret").is_some_and(|owner| owner.name == token.secret_name());
    if let Some(keys) = secrets.get_live(SECRET_NAMESPACE, KEYS).await?.filter(is_ours) {
        secrets.delete(&keys).await?;
    }
    secrets.delete(&secret_of(token, Timestamp::UNIX_EPOCH)).await
}

fn reading_role(metadata: ObjectMeta) -> Role {
    let rule = PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec!["secrets".into()]),
        resource_names: Some(vec![KEYS.into()]),
        verbs: vec!["get".into()],
        ..PolicyRule::default()
    };
    Role { metadata, rules: Some(vec![rule]) }
}

/// kubeadm's own binding is to a group that workers' tokens are in too.
fn binding(metadata: ObjectMeta, role: &str, token: &BootstrapToken) -> RoleBinding {
    let subject = Subject { api_group: Some(RBAC.into()), kind: "User".into(), name: token.user(), namespace: None };
    let role_ref = RoleRef { api_group: RBAC.into(), kind: "Role".into(), name: role.into() };
    RoleBinding { metadata, role_ref, subjects: Some(vec![subject]) }
}

/// With a new UID, it is safe from the garbage collection of an earlier token's objects.
async fn replace<K>(client: &Client, object: K) -> Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned,
{
    let api = Api::<K>::namespaced(client.clone(), SECRET_NAMESPACE);
    match api.create(&PostParams::default(), &object).await {
        Err(kube::Error::Api(status)) if status.code == 409 => {}
        created => return Ok(created.map(drop)?),
    }
    // Cluster API's in-memory servers answer a deletion with nothing, which `Api::delete` cannot read.
    let deletion = Request::new(api.resource_url()).delete(object.name(), &DeleteParams::background())?;
    match client.request_text(deletion).await {
        Err(kube::Error::Api(status)) if status.code == 404 => {}
        deleted => drop(deleted?),
    }
    api.create(&PostParams::default(), &object).await?;
    Ok(())
}
