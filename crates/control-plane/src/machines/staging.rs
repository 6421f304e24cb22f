//! A joining Machine's turn, as the annotations that the bootstrap provider and health checks act on.

use std::collections::BTreeMap;

use anyhow::Result;
use capstan_api::contract::annotation::SKIP_REMEDIATION;
use capstan_api::control_plane::annotation::REMEDIATION_FOR;
use capstan_api::joins::{ADMITTED, HONOURS_STAGING, KEYLESS, STAGED, Turn};
use capstan_api::meta::Meta;
use capstan_planner::Remediation;
use jiff::Timestamp;
use kube::api::ObjectMeta;

use crate::patch::{MergePatch, annotate};
use crate::subject::Subject;

/// For a new Machine.
pub fn join_annotations(turn: Turn, is_keyless: bool) -> BTreeMap<String, String> {
    let mut annotations = match turn {
        Turn::Unmarked => return BTreeMap::new(),
        Turn::Waiting => BTreeMap::from([STAGED, SKIP_REMEDIATION].map(|key| (key.to_owned(), String::new()))),
        Turn::Admitted(time) => BTreeMap::from([(ADMITTED.to_owned(), time.to_string())]),
    };
    annotations.extend(is_keyless.then(|| (KEYLESS.to_owned(), String::new())));
    annotations
}

pub async fn admit(subject: &Subject<'_>, machine: &str, remediation_for: Option<&Remediation>) -> Result<()> {
    let machine = &subject.replica(machine)?.machine;
    let admission = MergePatch::to(&machine.metadata)
        .with_value(ADMITTED, Some(Timestamp::now().to_string()))
        .with_value(REMEDIATION_FOR, remediation_for.map(serde_json::to_string).transpose()?);
    subject.stores.machines.merge(machine, admission).await.map(drop)
}

pub async fn end_staging(subject: &Subject<'_>, machine: &str) -> Result<()> {
    let template = &subject.control_plane.spec.machine_template.metadata;
    let users_own = template.annotations.as_ref().and_then(|annotations| annotations.get(SKIP_REMEDIATION));
    let end = |metadata: &mut ObjectMeta| {
        annotate(metadata, STAGED, None);
        annotate(metadata, SKIP_REMEDIATION, users_own.cloned());
    };
    subject.stores.machines.edit_metadata(&subject.replica(machine)?.machine, end).await.map(drop)
}

/// Whether this Machine's data Secret says so of the provider that made it.
pub fn honours_staging(subject: &Subject, machine: &str) -> bool {
    let name = subject.replica(machine).ok().and_then(|it| it.machine.spec.bootstrap.data_secret_name.as_deref());
    let secret = name.and_then(|name| subject.stores.secrets.get(subject.cluster.ns(), name));
    secret.is_some_and(|secret| secret.annotation(HONOURS_STAGING).is_some())
}
