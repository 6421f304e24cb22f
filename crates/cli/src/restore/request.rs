//! Making a CapstanRestore, and following it to its end.

use anyhow::{Context, Result};
use capstan_api::control_plane::{
    CapstanRestore, CapstanRestoreSpec, ControlPlaneIdentity, IDENTITY_KEY, RESTORE_COMPLETED, RESTORE_REFUSED,
};
use capstan_api::meta::Meta;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};

use crate::management::answer;
use crate::output::{self, Form};
use crate::store::Identity;
use crate::target::{self, Look, Target};

pub const FIELD_MANAGER: &str = "capstan";

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// An image whose etcdutl unpacks the snapshot [default: the cluster's etcd image]
    #[arg(long, value_name = "IMAGE")]
    tool_image: Option<String>,
    /// How long the first machine's link works. Make it just longer than a boot [default: 900]
    #[arg(long, value_name = "SECONDS")]
    link_lifetime: Option<i32>,
    /// How long to wait
    #[arg(long, value_name = "SECONDS", default_value = "7200")]
    pub timeout: u32,
    /// How to print the result
    #[arg(long, short, default_value = "text")]
    pub output: Form,
}

pub struct Order<'a> {
    pub snapshot: &'a str,
    pub identity: Option<&'a Identity>,
    pub deletes_machines_first: bool,
}

/// The identity goes into a Secret that the request owns, which the operator deletes once it has read the snapshot.
pub async fn create(target: &Target, order: &Order<'_>, options: &Options) -> Result<CapstanRestore> {
    let control_plane = &target.control_plane;
    let identity = ControlPlaneIdentity {
        kind: Some(control_plane.kind_name().to_owned()),
        name: control_plane.name().to_owned(),
        uid: control_plane.metadata.uid.clone().unwrap_or_default(),
    };
    let request = draft(target.cluster.name(), identity, order, options);
    let request = send(&target.client, control_plane.ns(), &request, PatchParams::apply(FIELD_MANAGER)).await?;
    if let Some(identity) = order.identity {
        let metadata = ObjectMeta {
            name: request.spec.identity_secret_name.clone(),
            owner_references: Some(Vec::from_iter(request.owner_ref(&()))),
            ..ObjectMeta::default()
        };
        let string_data = Some([(IDENTITY_KEY.to_owned(), identity.text.clone())].into());
        let secret = Secret { metadata, string_data, ..Secret::default() };
        let secrets = Api::<Secret>::namespaced(target.client.clone(), control_plane.ns());
        let created = answer(secrets.create(&PostParams::default(), &secret)).await;
        let advice = format!("cannot store the identity; delete CapstanRestore {}", request.name());
        created.context(advice)?;
    }
    output::note(format_args!("Created CapstanRestore {}, which goes on if this command is stopped.", request.name()));
    Ok(request)
}

/// Fails, and creates nothing, if the provider would not take such a request.
pub async fn rehearse(client: &Client, cluster: &str, order: &Order<'_>, options: &Options) -> Result<()> {
    let identity = ControlPlaneIdentity { kind: None, name: cluster.to_owned(), uid: "none-yet".into() };
    let request = draft(cluster, identity, order, options);
    // The cluster's own namespace may not exist yet.
    send(client, "default", &request, PatchParams::apply(FIELD_MANAGER).dry_run()).await.map(drop)
}

/// The one for this control plane that has not ended.
pub async fn find_open(target: &Target) -> Result<Option<CapstanRestore>> {
    let api = Api::<CapstanRestore>::namespaced(target.client.clone(), target.cluster.ns());
    let all = answer(api.list(&ListParams::default())).await?.items;
    let uid = target.control_plane.metadata.uid.as_ref();
    Ok(all.into_iter().find(|request| Some(&request.spec.control_plane.uid) == uid && !request.has_ended()))
}

pub async fn follow(target: &Target, request: &CapstanRestore, options: &Options) -> Result<()> {
    let api = Api::<CapstanRestore>::namespaced(target.client.clone(), request.ns());
    target::follow(options.timeout, async || {
        let Some(request) = api.get_opt(request.name()).await? else {
            return Ok(Look::Failed(format!("CapstanRestore {} has been deleted", request.name())));
        };
        Ok(match request.progress().map(|progress| (progress.reason.as_str(), &progress.message)) {
            None => Look::Waiting("waiting for the control-plane provider".into()),
            Some((RESTORE_COMPLETED, _)) => Look::Done(()),
            Some((RESTORE_REFUSED, why)) => Look::Failed(format!("the restore was refused: {why}")),
            Some((phase, message)) => Look::Waiting(format!("{phase}: {message}")),
        })
    })
    .await
}

fn draft(cluster: &str, control_plane: ControlPlaneIdentity, order: &Order, options: &Options) -> CapstanRestore {
    let name = format!("{cluster}-{}", Timestamp::now().strftime("%Y%m%d-%H%M%S%3f"));
    let spec = CapstanRestoreSpec {
        control_plane,
        snapshot: order.snapshot.to_owned(),
        identity_secret_name: order.identity.map(|_| format!("{name}-identity")),
        link_lifetime_seconds: options.link_lifetime,
        tool_image: options.tool_image.clone(),
        delete_machines_first: order.deletes_machines_first.then_some(true),
    };
    CapstanRestore::new(&name, spec)
}

/// Strictly, since an earlier release would drop the identity's field.
async fn send(client: &Client, namespace: &str, request: &CapstanRestore, how: PatchParams) -> Result<CapstanRestore> {
    let api = Api::<CapstanRestore>::namespaced(client.clone(), namespace);
    let how = how.validation_strict();
    let sent = answer(api.patch(request.name(), &how, &Patch::Apply(request))).await;
    sent.context("the control-plane provider does not take the CapstanRestore")
}
