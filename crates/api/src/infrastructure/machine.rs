use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::settings::{MachineSettings, NOT_IN_TEMPLATES, validate_choice};
use super::{
    BackendKind, CloudResource, CloudStackMachine, HetznerMachine, Initialization, OutscaleMachine, PodmanMachine,
    PodsMachine,
};
use crate::admission::{Admit, Change, Findings, Path};
use crate::capi::MachineAddress;
use crate::conditions::Condition;

/// One instance, in the backend that its cluster uses.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "CapstanMachine", namespaced)]
#[kube(status = "CapstanMachineStatus", category = "cluster-api", derive = "PartialEq", derive = "Default")]
#[kube(doc = "The instance behind one Machine.")]
#[kube(
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Address","type":"string","jsonPath":".status.addresses[?(@.type==\"InternalIP\")].address"}"#,
    printcolumn = r#"{"name":"Provider ID","type":"string","jsonPath":".spec.providerID"}"#,
    printcolumn = r#"{"name":"Machine","type":"string","priority":1,"jsonPath":".metadata.ownerReferences[?(@.kind==\"Machine\")].name"}"#,
    printcolumn = r#"{"name":"Paused","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Paused\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct CapstanMachineSpec {
    /// Identifies the instance, as its Node does. The operator sets it once, and never makes the instance again.
    #[serde(rename = "providerID")]
    #[schemars(length(min = 1, max = 512))]
    pub provider_id: Option<String>,
    /// Runs the machine as a privileged container. It cannot be changed: replace the machine.
    pub podman: Option<PodmanMachine>,
    /// Runs the machine as a privileged pod. It cannot be changed: replace the machine.
    pub pods: Option<PodsMachine>,
    /// Runs the machine as an OUTSCALE VM. It cannot be changed: replace the machine.
    pub outscale: Option<OutscaleMachine>,
    /// Runs the machine as a CloudStack VM. It cannot be changed: replace the machine.
    pub cloudstack: Option<CloudStackMachine>,
    /// Runs the machine as a Hetzner Cloud server. It cannot be changed: replace the machine.
    pub hetzner: Option<HetznerMachine>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapstanMachineStatus {
    /// Ready says whether the instance runs and has bootstrapped, or why not. Paused says whether work has stopped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// How far the first set-up has come.
    pub initialization: Option<Initialization>,
    /// The instance's addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<MachineAddress>,
    /// The failure domain that the instance is in.
    pub failure_domain: Option<String>,
    /// What was created for the machine. This is a record only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<CloudResource>,
}

impl CapstanMachineSpec {
    pub fn backend(&self) -> Option<BackendKind> {
        self.settings().next().map(|(kind, _)| kind)
    }

    fn settings(&self) -> impl Iterator<Item = (BackendKind, &dyn MachineSettings)> {
        let all: [(_, Option<&dyn MachineSettings>); 5] = [
            (BackendKind::Podman, self.podman.as_ref().map(|it| it as _)),
            (BackendKind::Pods, self.pods.as_ref().map(|it| it as _)),
            (BackendKind::Outscale, self.outscale.as_ref().map(|it| it as _)),
            (BackendKind::CloudStack, self.cloudstack.as_ref().map(|it| it as _)),
            (BackendKind::Hetzner, self.hetzner.as_ref().map(|it| it as _)),
        ];
        all.into_iter().filter_map(|(kind, settings)| Some((kind, settings?)))
    }

    fn validate(&self, path: &Path, findings: &mut Findings) {
        validate_choice(&self.settings().map(|(kind, _)| kind).collect::<Vec<_>>(), path, findings);
        self.settings().for_each(|(kind, settings)| settings.validate(&path.field(kind.field()), findings));
    }

    /// Validates a spec that several machines will share. During a rollout, the old and the new exist together.
    pub(super) fn validate_for_template(&self, path: &Path, findings: &mut Findings) {
        self.validate(path, findings);
        if self.provider_id.is_some() {
            findings.error(path.field("providerID"), NOT_IN_TEMPLATES);
        }
        for (kind, settings) in self.settings() {
            for field in settings.unique_fields() {
                findings.error(path.field(kind.field()).field(field), NOT_IN_TEMPLATES);
            }
        }
    }
}

impl Admit for CapstanMachine {
    /// A `kubectl replace` of the original manifest must not make the instance look new.
    fn apply_defaults(&mut self, old: Option<&Self>) {
        if self.spec.provider_id.is_none() {
            self.spec.provider_id = old.and_then(|old| old.spec.provider_id.clone());
        }
    }

    fn validate(&self, change: Change<'_, Self>, findings: &mut Findings) {
        let path = Path::new("spec");
        self.spec.validate(&path, findings);
        let Some(old) = change.old else { return };
        let without_id = |spec: &CapstanMachineSpec| CapstanMachineSpec { provider_id: None, ..spec.clone() };
        if let Some(backend) = old.spec.backend() {
            findings.immutable(path.field(backend.field()), &without_id(&old.spec), &without_id(&self.spec));
        }
        if old.spec.provider_id.is_some() {
            findings.immutable(path.field("providerID"), &old.spec.provider_id, &self.spec.provider_id);
        }
    }
}
