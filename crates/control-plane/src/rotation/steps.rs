//! Carries out a rotation's steps.

use anyhow::{Context, Result, ensure};
use capstan_api::control_plane::NewKeys;
use capstan_api::lineage::Ended;
use capstan_api::meta::Meta;
use capstan_pki::{KeyPair, KeySet, Purpose};
use capstan_planner::rotation::{Record, RotationStep};
use capstan_runtime::aside;
use capstan_runtime::certificates::key_pair;
use jiff::Timestamp;

use super::workers;
use crate::inspect::Sight;
use crate::subject::Subject;
use crate::trust::vault::Vault;
use crate::trust::{self, keys};
use crate::workload;

pub async fn take(subject: &Subject<'_>, sight: &Sight, vault: Option<&Vault>, step: &RotationStep) -> Result<()> {
    // A cache may show a request that has been withdrawn.
    if !subject.is_current().await? {
        return Ok(());
    }
    let vault = || vault.context("the rotation's Secret has gone");
    match step {
        RotationStep::Begin(record) => begin(subject, record).await?,
        RotationStep::Record(record) => {
            vault()?.write(subject, record).await?;
            let phase = record.stage.phase();
            if record.is_complete {
                subject.tell("RotationPhaseComplete", format!("Every Node is in the phase {phase:?}"));
            } else if record.stage != vault()?.record.stage {
                subject.tell("RotationPhaseStarted", format!("Started the phase {phase:?}"));
            }
        }
        RotationStep::WriteKeys => keys::write(subject, &vault()?.wanted()?).await?,
        RotationStep::WriteClusterInfo => {
            workload::trust::write_cluster_info(sight.client()?, &vault()?.wanted()?).await?;
        }
        RotationStep::WriteAggregation => {
            workload::trust::write_aggregation(sight.client()?, &vault()?.wanted()?).await?;
        }
        RotationStep::ListControlPlane => {
            let machines = subject.stores.live_machines(&subject.cluster).await?;
            let earlier_control_plane = Some(machines.iter().map(|machine| machine.name().to_owned()).collect());
            vault()?.write(subject, &Record { earlier_control_plane, ..vault()?.record.clone() }).await?;
        }
        RotationStep::RollDeployment { name, after } => workers::roll(subject, name, *after).await?,
        RotationStep::MarkWorkers(machines) => workers::mark(subject, machines).await?,
        RotationStep::DeleteWorker(machine) => workers::delete(subject, machine).await?,
        RotationStep::DeleteNode(node) => {
            workload::nodes::delete(sight.client()?, node).await?;
            subject.tell("NodeDeleted", format!("Deleted Node {node}, whose Machine is gone"));
        }
        RotationStep::End(outcome) => {
            let name = &vault()?.record.name;
            let ended = Ended { name: name.clone(), outcome: *outcome };
            keys::edit_lineage(subject, |lineage| lineage.last_rotation = Some(ended)).await?;
            vault()?.delete(subject).await?;
            subject.tell("RotationEnded", format!("Rotation {name} has ended, and its spare keys are deleted"));
        }
        RotationStep::Idle | RotationStep::Read(_) | RotationStep::Wait(_) => {}
    }
    Ok(())
}

async fn begin(subject: &Subject<'_>, record: &Record) -> Result<()> {
    let asked = subject.control_plane.spec.capstan.rotation.as_ref().context("none is asked for")?;
    let old = keys::read(subject).await?;
    let mut new = KeySet::default();
    // The user's first, so that a fault in one costs no keys.
    for (purpose, outgoing) in &old.0 {
        if let Some(name) = source(&asked.secret_names, *purpose) {
            let pair = supplied(subject, name, *purpose, outgoing).await;
            new.0.insert(*purpose, pair.with_context(|| format!("the Secret {name}"))?);
        }
    }
    for purpose in old.0.keys().copied().filter(|purpose| source(&asked.secret_names, *purpose).is_none()) {
        let algorithm = trust::algorithm(subject);
        let days = trust::ca_days(subject);
        new.0.insert(purpose, aside(move || purpose.generate_successor(algorithm, days, Timestamp::now())).await??);
    }
    Vault::create(subject, record, &old, &new).await?;
    subject.tell("RotationStarted", format!("Started rotation {}", record.name));
    Ok(())
}

fn source(names: &NewKeys, purpose: Purpose) -> Option<&str> {
    match purpose {
        Purpose::ClusterCa => names.cluster.as_deref(),
        Purpose::EtcdCa => names.etcd.as_deref(),
        Purpose::FrontProxyCa => names.front_proxy.as_deref(),
        Purpose::ServiceAccount => names.service_account.as_deref(),
        Purpose::EtcdClient => None,
    }
}

async fn supplied(subject: &Subject<'_>, name: &str, purpose: Purpose, outgoing: &KeyPair) -> Result<KeyPair> {
    let secret = subject.stores.secrets.get_live(subject.cluster.ns(), name).await?;
    let pair = key_pair(&secret.context("it does not exist")?)?;
    purpose.check(&pair, false, Timestamp::now())?;
    ensure!(!pair.has_key_of(outgoing), "it has the key that is to be replaced");
    Ok(pair)
}
