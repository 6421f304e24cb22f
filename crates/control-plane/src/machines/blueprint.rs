//! The three objects that make one control-plane machine.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use capstan_api::bootstrap::ConfigSpec;
use capstan_api::capi::{Machine, MachineSpec, ObjectRef};
use capstan_api::contract::annotation;
use capstan_api::meta::TemplateMeta;
use capstan_runtime::owners;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::Value;

use super::in_place;
use crate::objects::{self, Config, ControlPlane};

/// Builds a new replica's objects, which share one name.
pub struct Blueprint<'a> {
    pub control_plane: &'a ControlPlane,
    /// The Cluster's name.
    pub cluster: &'a str,
    pub name: &'a str,
}

impl Blueprint<'_> {
    pub fn config(&self, spec: ConfigSpec) -> Config {
        Config::of(self.control_plane.family, self.part_metadata(TemplateMeta::default()), spec)
    }

    /// The template's content is the provider's business, and is copied unread.
    pub fn infrastructure(&self, template: &DynamicObject) -> Result<Value> {
        let reference = &self.control_plane.spec.machine_template.spec.infrastructure_ref;
        let lacking = || format!("{} {} has no spec.template", reference.kind, reference.name);
        let mut object =
            template.data.pointer("/spec/template").and_then(Value::as_object).with_context(lacking)?.clone();
        let own = object.get("metadata").and_then(|metadata| serde_json::from_value(metadata.clone()).ok());
        let mut metadata = self.part_metadata(own.unwrap_or_default());
        metadata.annotations.get_or_insert_default().extend([
            (annotation::CLONED_FROM_NAME.into(), reference.name.clone()),
            (annotation::CLONED_FROM_GROUP_KIND.into(), reference.group_kind()),
        ]);
        object.insert("apiVersion".into(), template.types.as_ref().map(|types| &*types.api_version).into());
        object.insert("kind".into(), machine_kind(reference).into());
        object.insert("metadata".into(), serde_json::to_value(metadata)?);
        Ok(object.into())
    }

    pub fn machine(&self, failure_domain: Option<&str>, annotations: BTreeMap<String, String>) -> Machine {
        let Self { control_plane, cluster, name } = *self;
        let template = &control_plane.spec.machine_template.spec.infrastructure_ref;
        let infrastructure_ref =
            ObjectRef { api_group: template.api_group.clone(), kind: machine_kind(template).into(), name: name.into() };
        let mut spec = MachineSpec {
            cluster_name: cluster.to_owned(),
            version: Some(control_plane.spec.version.clone()),
            failure_domain: failure_domain.map(str::to_owned),
            infrastructure_ref,
            ..MachineSpec::default()
        };
        spec.bootstrap.config_ref = Some(objects::config_reference(name, control_plane.family));
        let mut machine = Machine::new(self.name, spec);
        machine.metadata.namespace = control_plane.metadata.namespace.clone();
        machine.metadata.annotations = Some(annotations);
        owners::set(&mut machine.metadata, owners::controller(control_plane));
        in_place::update_machine(&mut machine, control_plane, cluster);
        machine
    }

    /// The control plane owns a part until core gives it to the Machine, which it does only if we do not control it.
    fn part_metadata(&self, own: TemplateMeta) -> ObjectMeta {
        let Self { control_plane, cluster, .. } = *self;
        let mut metadata = ObjectMeta {
            name: Some(self.name.to_owned()),
            namespace: control_plane.metadata.namespace.clone(),
            labels: own.labels,
            annotations: own.annotations,
            owner_references: Some(vec![owners::plain(control_plane)]),
            ..ObjectMeta::default()
        };
        in_place::update_metadata(&mut metadata, control_plane, cluster);
        metadata
    }
}

/// The kind of the objects made from a template.
pub fn machine_kind(template: &ObjectRef) -> &str {
    template.kind.strip_suffix("Template").unwrap_or(&template.kind)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::objects::Replica;
    use capstan_planner::{self as plan, Role};

    fn control_plane() -> ControlPlane {
        let reference = json!({"apiGroup": "example.com", "kind": "MetalTemplate", "name": "small"});
        let template = json!({"metadata": {"labels": {"team": "ours"}}, "spec": {"infrastructureRef": reference}});
        let spec = serde_json::from_value(json!({"version": "v1.34.3", "machineTemplate": template})).unwrap();
        let mut control_plane = ControlPlane::new("main", spec);
        control_plane.metadata.uid = Some("1".into());
        control_plane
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
        let blueprint = Blueprint { control_plane: &control_plane(), cluster: "prod", name: "main-a" };
        let object = blueprint.infrastructure(&template()).unwrap();
        assert_eq!((&object["apiVersion"], &object["kind"]), (&json!("example.com/v7"), &json!("Metal")));
        assert_eq!(object["spec"], json!({"odd": [{"x": null}]}));
        let metadata = &object["metadata"];
        assert_eq!((&metadata["labels"]["team"], &metadata["labels"]["rack"]), (&json!("ours"), &json!("7")));
        assert_eq!(metadata["ownerReferences"][0]["controller"], Value::Null);
    }

    #[test]
    fn a_new_replica_is_ours_held_by_the_hook_and_up_to_date() {
        let control_plane = control_plane();
        let blueprint = Blueprint { control_plane: &control_plane, cluster: "prod", name: "main-a" };
        for role in [Role::Init, Role::Join] {
            let infrastructure = serde_json::from_value(blueprint.infrastructure(&template()).unwrap()).unwrap();
            let replica = Replica {
                machine: Arc::new(blueprint.machine(None, BTreeMap::new())),
                config: Some(Arc::new(blueprint.config(plan::config_for(&control_plane.spec, role)))),
                infrastructure: Some(Arc::new(infrastructure)),
            };
            let seen = replica.observed(&control_plane);
            assert_eq!((seen.controller, seen.has_hook, seen.drift), (plan::Controller::Us, true, Vec::new()));
        }
    }
}
