//! Putting a snapshot's Secrets into the new management cluster.

use anyhow::{Context, Result, ensure};
use capstan_api::capi::Cluster;
use capstan_api::contract::label;
use capstan_api::lineage::{Lineage, rotation_secret};
use capstan_api::meta::Meta;
use capstan_pki::{Purpose, ca_pins};
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use kube::{Api, Client};

use super::manifests::Manifests;
use super::source::Found;
use crate::management::answer;
use crate::output;

#[derive(PartialEq)]
pub enum Standing {
    Absent,
    /// An earlier run has written the CA.
    Begun,
}

/// The names of those that come only from the snapshot, the CA's first.
pub fn of_keys(cluster: &str) -> Vec<String> {
    Purpose::GENERATED.iter().map(|purpose| purpose.secret_name(cluster)).chain([rotation_secret(cluster)]).collect()
}

/// Refuses a management cluster that has this cluster in any other way.
pub async fn standing(client: &Client, manifests: &Manifests, ca_hash: &str) -> Result<Standing> {
    const UNREADABLE: &str = "cannot read the management cluster";
    let cluster = manifests.cluster.name();
    let secrets = Api::<Secret>::namespaced(client.clone(), &manifests.namespace);
    let ca = secrets.get_opt(&Purpose::ClusterCa.secret_name(cluster)).await.context(UNREADABLE)?;
    if let Some(ca) = ca.filter(|ca| Lineage::of(&ca.metadata).awaits_restore) {
        let bundle = ca.data.as_ref().and_then(|data| data.get("tls.crt")).map(|it| String::from_utf8_lossy(&it.0));
        let signer = ca_pins(&bundle.unwrap_or_default()).into_iter().flatten().next();
        ensure!(signer.as_deref() == Some(ca_hash), "the Secret {} is of a recovery with another CA", ca.name());
        return Ok(Standing::Begun);
    }
    let clusters = Api::<Cluster>::namespaced(client.clone(), &manifests.namespace);
    ensure!(
        clusters.get_opt(cluster).await.context(UNREADABLE)?.is_none(),
        "the management cluster has a Cluster {cluster} already. To take it back to a snapshot, use `capstan restore`. \
         If it was founded afresh by mistake, delete it first"
    );
    for name in of_keys(cluster) {
        let exists = secrets.get_metadata_opt(&name).await.context(UNREADABLE)?.is_some();
        ensure!(!exists, "the Secret {name} exists; the snapshot has its own, so delete it first");
    }
    Ok(Standing::Absent)
}

/// None is overwritten. Those that files come from are the manifests' where these have them.
pub async fn restore(client: &Client, manifests: &Manifests, found: &Found) -> Result<()> {
    let cluster = manifests.cluster.name();
    let of_keys = of_keys(cluster);
    let mut wanted: Vec<_> = of_keys.iter().filter_map(|name| found.keyring.secret(name)).cloned().collect();
    for secret in &mut wanted {
        secret.metadata.labels = Some([(label::CLUSTER_NAME.to_owned(), cluster.to_owned())].into());
        if secret.name() == Purpose::ClusterCa.secret_name(cluster) {
            let lineage = Lineage { awaits_restore: true, ..Lineage::of(&secret.metadata) };
            lineage.write(&mut secret.metadata);
        }
    }
    let others = found.keyring.secrets.iter().filter(|secret| !of_keys.iter().any(|name| name == secret.name()));
    wanted.extend(others.chain(&found.store_secret).filter(|secret| !manifests.has_secret(secret.name())).cloned());

    let api = Api::<Secret>::namespaced(client.clone(), &manifests.namespace);
    for secret in &wanted {
        let create = async {
            match api.create(&PostParams::default(), secret).await {
                Err(kube::Error::Api(status)) if status.code == 409 => anyhow::Ok("Kept"),
                created => Ok(created.map(|_| "Created")?),
            }
        };
        let outcome = answer(create).await;
        let outcome = outcome.with_context(|| format!("cannot create the Secret {}", secret.name()))?;
        output::note(format_args!("{outcome} Secret {}", secret.name()));
    }
    Ok(())
}
