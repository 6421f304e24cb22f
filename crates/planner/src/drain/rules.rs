//! What a drain does with each pod.

use std::collections::BTreeMap;
use std::fmt;

use capstan_api::capi::{Cluster, DrainBehavior, DrainSettings, Machine, MachineDrainRule, PodSelector};
use capstan_api::contract::label;
use capstan_api::meta::Meta;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{ParseExpressionError, Selector, SelectorExt};

const MIRROR: &str = "kubernetes.io/config.mirror";

/// A pod on the Node.
#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    pub namespace: String,
    pub name: String,
    pub settings: DrainSettings,
    pub is_terminating: bool,
    /// It uses a persistent volume.
    pub has_claim: bool,
}

/// The MachineDrainRules for one Machine, in the order in which they are tried.
#[derive(Default)]
pub struct Rules(Vec<Rule>);

/// A MachineDrainRule has one of these for each of its pod selectors.
struct Rule {
    pods: Selector,
    namespaces: Selector,
    settings: DrainSettings,
}

impl Rules {
    pub fn new(
        mut all: Vec<MachineDrainRule>,
        machine: &Machine,
        cluster: &Cluster,
    ) -> Result<Self, ParseExpressionError> {
        all.sort_by(|left, right| left.metadata.name.cmp(&right.metadata.name));
        let selector = |labels: &LabelSelector| Selector::try_from(labels.clone());
        let mut rules = Vec::new();
        for MachineDrainRule { mut spec, .. } in all {
            let mut applies = spec.machines.is_empty();
            for wanted in &spec.machines {
                applies |= selector(&wanted.selector)?.matches(machine.labels())
                    && selector(&wanted.cluster_selector)?.matches(cluster.labels());
            }
            if spec.pods.is_empty() {
                spec.pods.push(PodSelector::default());
            }
            for wanted in spec.pods.iter().filter(|_| applies) {
                let pods = selector(&wanted.selector)?;
                rules.push(Rule { pods, namespaces: selector(&wanted.namespace_selector)?, settings: spec.drain });
            }
        }
        Ok(Self(rules))
    }

    /// Whether [`Self::judge`] reads the labels of the pod's namespace.
    pub fn need_namespaces(&self) -> bool {
        self.0.iter().any(|rule| !rule.namespaces.selects_all())
    }

    pub fn judge(&self, pod: &Pod, namespace: &BTreeMap<String, String>) -> Tenant {
        let by_rule = || {
            let rule = self.0.iter().find(|rule| rule.pods.matches(pod.labels()) && rule.namespaces.matches(namespace));
            rule.map_or(DrainSettings { behavior: DrainBehavior::Drain, order: 0 }, |rule| rule.settings)
        };
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        Tenant {
            namespace: pod.ns().to_owned(),
            name: pod.name().to_owned(),
            settings: own_behavior(pod).map_or_else(by_rule, |behavior| DrainSettings { behavior, order: 0 }),
            is_terminating: pod.is_deleting(),
            has_claim: volumes.any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()),
        }
    }
}

/// What no rule overrides. A pod whose DaemonSet has gone is left for core, which looks that up.
fn own_behavior(pod: &Pod) -> Option<DrainBehavior> {
    let has_ended = matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"));
    let is_daemon = pod.controller().is_some_and(|owner| owner.kind == "DaemonSet") && !has_ended;
    if is_daemon || pod.annotation(MIRROR).is_some() || is_kubeadms(pod) {
        return Some(DrainBehavior::Skip);
    }
    match pod.label(label::DRAIN)?.to_lowercase().as_str() {
        "skip" => Some(DrainBehavior::Skip),
        other if other.replacen('-', "", 1) == "waitcompleted" => Some(DrainBehavior::WaitCompleted),
        _ => None,
    }
}

/// Cluster API's in-memory machines do not mark their static pods as mirrors.
fn is_kubeadms(pod: &Pod) -> bool {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
    let is_named_for_node = node.is_some_and(|node| pod.name().ends_with(node));
    pod.ns() == "kube-system" && pod.label("tier") == Some("control-plane") && is_named_for_node
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
