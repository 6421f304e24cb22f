//! The work that needs no plan, because no order of it can harm the cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use capstan_api::control_plane::annotation;
use capstan_api::meta::Meta;
use capstan_runtime::owners;

use crate::machines;
use crate::subject::Subject;
use crate::workload::{Watched, addons};

/// How long a change made by hand to an add-on's image, or a mended Corefile, can go unnoticed.
const ADDON_CHECK: Duration = Duration::from_secs(240);

/// What has been done inside a settled cluster.
#[derive(Default)]
pub struct Upkeep {
    /// The generation of the control plane that `kubeadm-config` was last found to follow.
    followed_generation: Option<i64>,
    addons: Option<AddonCheck>,
}

/// The last look at kube-proxy and CoreDNS.
struct AddonCheck {
    inputs: AddonInputs,
    at: Instant,
    refusal: Option<String>,
}

#[derive(PartialEq)]
struct AddonInputs {
    generation: Option<i64>,
    skips_kube_proxy: bool,
    skips_coredns: bool,
}

/// Makes the Cluster an owner of the infrastructure template, so that it is moved and deleted with it.
pub async fn own_template(subject: &Subject<'_>) -> Result<()> {
    let cluster = &*subject.cluster;
    let reference = &subject.control_plane.spec.machine_template.spec.infrastructure_ref;
    let templates = subject.stores.templates(reference).await?;
    let template = templates.get_or_fetch(cluster.ns(), &reference.name).await?;
    let template = template.with_context(|| format!("{} {} does not exist", reference.kind, reference.name))?;
    templates.edit_metadata(&template, |metadata| owners::set(metadata, owners::plain(cluster))).await?;
    Ok(())
}

impl Upkeep {
    /// Leaves the record in `kubeadm-config` for snapshots to have, and undoes an edit that was taken back.
    pub async fn follow_spec(&mut self, subject: &Subject<'_>, workload: &Watched) -> Result<()> {
        let generation = subject.control_plane.metadata.generation;
        if self.followed_generation != generation {
            machines::follow_spec(subject, workload).await?;
            self.followed_generation = generation;
        }
        Ok(())
    }

    pub async fn update_addons(&mut self, subject: &Subject<'_>, workload: &Watched) -> Result<()> {
        let control_plane = &*subject.control_plane;
        let inputs = AddonInputs {
            generation: control_plane.metadata.generation,
            skips_kube_proxy: control_plane.annotation(annotation::SKIP_KUBE_PROXY).is_some(),
            skips_coredns: control_plane.annotation(annotation::SKIP_COREDNS).is_some(),
        };
        if self.addons.as_ref().is_some_and(|last| last.inputs == inputs && last.at.elapsed() < ADDON_CHECK) {
            return Ok(());
        }
        let refusal = addons::update(&workload.client, control_plane).await?;
        if let Some(news) = refusal.as_deref().filter(|refusal| self.addon_refusal() != Some(refusal)) {
            subject.warn("CoreDNSNotUpdated", news);
        }
        self.addons = Some(AddonCheck { inputs, at: Instant::now(), refusal });
        Ok(())
    }

    /// Why CoreDNS was left as it is.
    pub fn addon_refusal(&self) -> Option<&str> {
        self.addons.as_ref()?.refusal.as_deref()
    }
}
