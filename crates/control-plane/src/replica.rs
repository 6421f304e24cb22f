//! The three objects that make one control-plane machine.

pub mod in_place;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use capstan_api::bootstrap::{CapstanConfig, CapstanConfigSpec};
use capstan_api::capi::{Machine, MachineSpec, ObjectRef};
use capstan_api::contract::{BOOTSTRAP_GROUP, annotation};
use capstan_api::meta::{Meta, TemplateMeta};
use capstan_runtime::owners;
use kube::Resource;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

use crate::observe::Management;

/// Builds a new replica's objects, which share one name.
pub struct Blueprint<'a> {
    pub management: &'a Management,
    pub name: &'a str,
}

impl Blueprint<'_> {
    pub fn config(&self, spec: CapstanConfigSpec) -> CapstanConfig {
        CapstanConfig { metadata: self.part_metadata(TemplateMeta::default()), spec, status: None }
    }

    /// The template's content is the provider's business, and is copied unread.
    pub fn infrastructure(&self, template: &DynamicObject) -> Result<Value> {
        let reference = &self.management.control_plane.spec.machine_template.spec.infrastructure_ref;
        let lacking = || format!("{} {} has no spec.template", reference.kind, reference.name);
        let mut object =
            template.data.pointer("/spec/template").and_then(Value::as_object).with_context(lacking)?.clone();
        let own = object.get("metadata").and_then(|metadata| serde_json::from_value(metadata.clone()).ok());
        let mut metadata = self.part_metadata(own.unwrap_or_default());
        metadata.annotations.get_or_insert_default().extend([
            (annotation::CLONED_FROM_NAME.into(), reference.name.clone()),
            (annotation::CLONED_FROM_GROUP_KIND.into(), group_kind(reference)),
        ]);
        object.insert("apiVersion".into(), json!(template.types.as_ref().map(|types| &types.api_version)));
        object.insert("kind".into(), json!(machine_kind(reference)));
        object.insert("metadata".into(), json!(metadata));
        Ok(object.into())
    }

    pub fn machine(&self, failure_domain: Option<&str>, annotations: BTreeMap<String, String>) -> Machine {
        let Management { control_plane, cluster, .. } = self.management;
        let template = &control_plane.spec.machine_template.spec.infrastructure_ref;
        let part =
            |group: &str, kind: &str| ObjectRef { api_group: group.into(), kind: kind.into(), name: self.name.into() };
        let mut spec = MachineSpec {
            cluster_name: cluster.name().to_owned(),
            version: Some(control_plane.spec.version.clone()),
            failure_domain: failure_domain.map(str::to_owned),
            infrastructure_ref: part(&template.api_group, machine_kind(template)),
            ..MachineSpec::default()
        };
        spec.bootstrap.config_ref = Some(part(BOOTSTRAP_GROUP, &CapstanConfig::kind(&())));
        let mut machine = Machine::new(self.name, spec);
        machine.metadata.namespace = control_plane.metadata.namespace.clone();
        machine.metadata.annotations = Some(annotations);
        owners::set(&mut machine.metadata, owners::controller(&**control_plane));
        in_place::update_machine(&mut machine, control_plane, cluster.name());
        machine
    }

    /// The control plane owns a part until core gives it to the Machine, which it does only if we do not control it.
    fn part_metadata(&self, own: TemplateMeta) -> ObjectMeta {
        let Management { control_plane, cluster, .. } = self.management;
        let mut metadata = ObjectMeta {
            name: Some(self.name.to_owned()),
            namespace: control_plane.metadata.namespace.clone(),
            labels: own.labels,
            annotations: own.annotations,
            owner_references: Some(vec![owners::plain(&**control_plane)]),
            ..ObjectMeta::default()
        };
        in_place::update_metadata(&mut metadata, control_plane, cluster.name());
        metadata
    }
}

/// The kind of the objects made from a template.
pub fn machine_kind(template: &ObjectRef) -> &str {
    template.kind.strip_suffix("Template").unwrap_or(&template.kind)
}

pub fn group_kind(reference: &ObjectRef) -> String {
    format!("{}.{}", reference.kind, reference.api_group)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use capstan_api::capi::Cluster;
    use capstan_api::control_plane::CapstanControlPlane;

    use super::*;
    use crate::observe::Replica;
    use crate::plan::{self, Role};

    fn management() -> Management {
        let reference = json!({"apiGroup": "example.com", "kind": "MetalTemplate", "name": "small"});
        let template = json!({"metadata": {"labels": {"team": "ours"}}, "spec": {"infrastructureRef": reference}});
        let spec = serde_json::from_value(json!({"version": "v1.34.3", "machineTemplate": template})).unwrap();
        let mut control_plane = CapstanControlPlane::new("main", spec);
        control_plane.metadata.uid = Some("1".into());
        let cluster = Arc::new(Cluster::new("prod", Default::default()));
        Management { control_plane: Arc::new(control_plane), cluster, replicas: Vec::new() }
    }

    fn template() -> DynamicObject {
        let content = json!({"metadata": {"labels": {"team": "theirs", "rack": "7"}}, "spec": {"odd": [{"x": null}]}});
        let template = json!({
            "apiVersion": "example.com/v7", "kind": "MetalTemplate", "metadata": {}, "spec": {"template": content},
        });
        serde_json::from_value(template).unwrap()
    }

    #[test]
    fn an_infrastructure_template_is_copied_unread() {
        let object = Blueprint { management: &management(), name: "main-a" }.infrastructure(&template()).unwrap();
        assert_eq!((&object["apiVersion"], &object["kind"]), (&json!("example.com/v7"), &json!("Metal")));
        assert_eq!(object["spec"], json!({"odd": [{"x": null}]}));
        let metadata = &object["metadata"];
        assert_eq!((&metadata["labels"]["team"], &metadata["labels"]["rack"]), (&json!("ours"), &json!("7")));
        assert_eq!(metadata["ownerReferences"][0]["controller"], Value::Null);
    }

    #[test]
    fn a_new_replica_is_ours_held_by_the_hook_and_up_to_date() {
        let management = management();
        let blueprint = Blueprint { management: &management, name: "main-a" };
        for role in [Role::Init, Role::Join] {
            let infrastructure = serde_json::from_value(blueprint.infrastructure(&template()).unwrap()).unwrap();
            let replica = Replica {
                machine: Arc::new(blueprint.machine(None, BTreeMap::new())),
                config: Some(Arc::new(blueprint.config(plan::config_for(&management.control_plane.spec, role)))),
                infrastructure: Some(Arc::new(infrastructure)),
            };
            let seen = replica.observed(&management.control_plane);
            assert_eq!((seen.controller, seen.has_hook, seen.drift), (plan::Controller::Us, true, Vec::new()));
        }
    }
}
