//! Real clusters, made through clusterctl by the providers running as pods.

mod bare_machine;
mod creation;
mod failures;

use anyhow::{Result, ensure};
use capstan_lab::lab::{CREDENTIALS, Lab};
use capstan_lab::scenario::Cluster;

/// The name of every container, network and volume in the lab's Podman.
fn podman_inventory(lab: &Lab) -> Result<Vec<String>> {
    Ok(["container", "network", "volume"]
        .map(|kind| lab.podman().names(kind))
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .concat())
}

/// Fails unless Podman is as it was, and the credentials are the only Secret and are free to be deleted.
fn require_nothing_left(cluster: &Cluster, before: &[String]) -> Result<()> {
    let after = podman_inventory(&cluster.lab)?;
    ensure!(after == before, "Podman had {before:?} and now has {after:?}");
    let secrets = cluster.management.list("secrets")?;
    let [credentials] = secrets.as_slice() else { anyhow::bail!("there are {} Secrets", secrets.len()) };
    let metadata = &credentials["metadata"];
    ensure!(metadata["name"] == CREDENTIALS, "the Secret {} is left", metadata["name"]);
    for field in ["deletionTimestamp", "finalizers", "ownerReferences"] {
        ensure!(metadata[field].is_null(), "the credentials have {field}: {}", metadata[field]);
    }
    Ok(())
}
