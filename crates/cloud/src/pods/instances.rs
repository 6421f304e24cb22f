//! Machines: a pod, the Secret that it boots from, and its volume claims.

use capstan_api::infrastructure::NODE_CONTAINER;
use capstan_api::meta::Meta;
use k8s_openapi::api::core::v1::{ContainerState, PersistentVolumeClaim, Pod, Secret};
use serde::de::IgnoredAny;
use serde_json::json;

use super::Pods;
use super::host::{CLAIMS, PODS, SECRETS};
use super::manifest::{self, Manifest};
use super::names::{self, label};
use crate::{Error, ErrorKind, Instance, InstanceRequest, Result, State, resource};

const IMAGE_FAILURES: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];

impl Pods {
    pub(super) async fn check_machine(&self, request: &InstanceRequest<'_>) -> Result<()> {
        // A pod that exists would count against its own quota.
        if self.own::<Pod>(PODS, &self.names.machine(request.machine)).await?.is_some() {
            return Ok(());
        }
        let manifest = self.manifest(request).await?;
        self.require_image(&manifest.spec).await?;
        self.rehearse_machine(&manifest).await
    }

    pub(super) async fn rehearse_machine(&self, manifest: &Manifest) -> Result<()> {
        for (name, claim) in &manifest.claims {
            if self.own::<PersistentVolumeClaim>(CLAIMS, name).await?.is_none() {
                self.host.rehearse(CLAIMS, claim).await?;
            }
        }
        // A runtime class is the nearest thing that a pod has to a machine type.
        let lacks_class =
            |error: &Error| error.message.contains("RuntimeClass") && error.message.ends_with("not found");
        self.host.rehearse(PODS, &manifest.pod).await.map_err(|error| match lacks_class(&error) {
            true => ErrorKind::TypeUnavailable.with(error.message),
            false => error,
        })
    }

    /// Pending until the pod has started, so that the machine's condition says what holds it up.
    pub(super) async fn launch(&self, request: &InstanceRequest<'_>) -> Result<Instance> {
        let existing = self.own::<Pod>(PODS, &self.names.machine(request.machine)).await?;
        if let Some(instance) = existing.as_ref().map(describe).filter(|instance| instance.state != State::Starting) {
            return Ok(instance);
        }
        let manifest = self.manifest(request).await?;
        self.ensure_seed(&manifest).await?;
        for (name, claim) in &manifest.claims {
            if self.own::<PersistentVolumeClaim>(CLAIMS, name).await?.is_none() {
                self.host.create::<IgnoredAny>(CLAIMS, claim).await?;
            }
        }
        Err(holdup(&match existing {
            Some(pod) => pod,
            None => self.host.create(PODS, &manifest.pod).await?,
        }))
    }

    pub(super) async fn manifest(&self, request: &InstanceRequest<'_>) -> Result<Manifest> {
        let is_member = request.control_plane && self.settings.has_load_balancer();
        manifest::build(&self.names, self.host.namespace().await?, request, is_member)
    }

    /// A pod can wait for room for longer than a join token lasts, so its user data is kept current.
    async fn ensure_seed(&self, Manifest { name, secret, .. }: &Manifest) -> Result<()> {
        match self.own::<Secret>(SECRETS, name).await? {
            None => self.host.create::<IgnoredAny>(SECRETS, secret).await.map(drop),
            Some(live) if json!(live.data) == secret["data"] => Ok(()),
            Some(live) => {
                self.host.patch::<IgnoredAny>(SECRETS, &live.metadata, json!({"data": secret["data"]})).await.map(drop)
            }
        }
    }
}

pub fn describe(pod: &Pod) -> Instance {
    let id = |name: &str| format!("{}/{name}", pod.ns());
    let volumes = || pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let secrets = volumes().filter_map(|volume| volume.secret.as_ref()?.secret_name.as_deref());
    let secret = secrets.filter(|name| *name == pod.name()).map(|name| resource("secret", id(name)));
    let claims = volumes().filter_map(|volume| {
        let name = &volume.persistent_volume_claim.as_ref()?.claim_name;
        (*name == names::claim(pod.name(), &volume.name)).then(|| resource("persistentvolumeclaim", id(name)))
    });
    Instance {
        machine: pod.annotation(label::MACHINE).unwrap_or(pod.name()).to_owned(),
        provider_id: names::provider_id(pod.ns(), pod.name()),
        hostname: pod.name().to_owned(),
        internal_ip: pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok()),
        failure_domain: pod.label(label::FAILURE_DOMAIN).map(String::from),
        state: state(pod),
        resources: [resource("pod", id(pod.name()))].into_iter().chain(secret).chain(claims).collect(),
        ..Instance::default()
    }
}

/// Other containers can keep a pod running after the node's has ended, or pending after it has started.
fn state(pod: &Pod) -> State {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let node = node_state(pod);
    if pod.is_deleting()
        || matches!(phase, Some("Failed" | "Succeeded"))
        || node.is_some_and(|it| it.terminated.is_some())
    {
        State::Stopped
    } else if phase == Some("Running") || node.is_some_and(|node| node.running.is_some()) {
        State::Running
    } else {
        State::Starting
    }
}

fn node_state(pod: &Pod) -> Option<&ContainerState> {
    let containers = pod.status.as_ref()?.container_statuses.as_ref()?;
    containers.iter().find(|container| container.name == NODE_CONTAINER)?.state.as_ref()
}

/// Why a pod has not started.
fn holdup(pod: &Pod) -> Error {
    let status = pod.status.clone().unwrap_or_default();
    let containers = status.init_container_statuses.into_iter().chain(status.container_statuses).flatten();
    let mut causes = Vec::new();
    for (image, waiting) in containers.filter_map(|container| Some((container.image, container.state?.waiting?))) {
        let (reason, message) = (waiting.reason.unwrap_or_default(), waiting.message.unwrap_or_default());
        if IMAGE_FAILURES.contains(&reason.as_str()) {
            return ErrorKind::ImageUnavailable.with(format!("pod {} cannot get {image}: {message}", pod.name()));
        }
        causes.push(if message.is_empty() { reason } else { message });
    }
    let scheduling = status.conditions.into_iter().flatten().filter(|condition| condition.type_ == "PodScheduled");
    let cause = scheduling.filter_map(|condition| condition.message).chain(causes).next();
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    ErrorKind::Pending.with(format!("Waiting for pod {}/{} to start{cause}", pod.ns(), pod.name()))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn pod(phase: &str, node: Value) -> Pod {
        let containers = json!([{"name": "node", "image": "example.com/node", "state": node}]);
        let status = json!({"phase": phase, "containerStatuses": containers});
        serde_json::from_value(json!({"metadata": {"name": "a", "namespace": "team"}, "status": status})).unwrap()
    }

    #[test]
    fn the_nodes_container_decides_the_state() {
        assert_eq!(state(&pod("Pending", json!({"waiting": {}}))), State::Starting);
        assert_eq!(state(&pod("Pending", json!({"running": {}}))), State::Running);
        assert_eq!(state(&pod("Running", json!({"terminated": {"exitCode": 1}}))), State::Stopped);
        assert_eq!(state(&pod("Failed", json!({"running": {}}))), State::Stopped);
    }

    #[test]
    fn a_pod_that_does_not_start_says_why() {
        let error = holdup(&pod("Pending", json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}})));
        assert_eq!(error, ErrorKind::ImageUnavailable.with("pod a cannot get example.com/node: not found"));
        let mut unplaced = pod("Pending", json!({}));
        let conditions = json!([{"type": "PodScheduled", "status": "False", "message": "Insufficient cpu"}]);
        unplaced.status.as_mut().unwrap().conditions = serde_json::from_value(conditions).unwrap();
        assert_eq!(holdup(&unplaced), ErrorKind::Pending.with("Waiting for pod team/a to start: Insufficient cpu"));
    }
}
