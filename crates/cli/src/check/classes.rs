//! What a Cluster would have made, as its ClusterClass has it.

use anyhow::anyhow;
use capstan_cloud::{Survey, Topic};
use serde_json::Value;

use super::admit;
use super::blueprint::{Blueprint, Machines, STORE, is_ours, machine_spec};
use super::library::Library;
use crate::manifest::Object;
use crate::topology::{Part, Topology, class_reference, items, template_reference, worker_source};

const SPEC: &str = "/spec/template/spec";

pub async fn expand(cluster: &Object, library: &Library<'_>, survey: &mut Survey) -> Blueprint {
    let (reference, namespace) = class_reference(&cluster.value);
    let Some(class) = admit(survey, library.find(&reference, namespace).await) else { return Blueprint::default() };
    let topology = Topology { cluster: &cluster.value, class: &class.value };
    for name in topology.external_patches() {
        survey.skip(Topic::Manifest, format!("the class's external patch {name} may change what is checked here"));
    }
    Expansion { topology, library, namespace, survey }.blueprint().await
}

struct Expansion<'a, 'b> {
    topology: Topology<'a>,
    library: &'a Library<'b>,
    namespace: Option<&'a str>,
    survey: &'a mut Survey,
}

impl<'a> Expansion<'a, '_> {
    async fn blueprint(mut self) -> Blueprint {
        let class = &self.topology.class["spec"];
        let wanted = &self.topology.cluster["spec"]["topology"];
        let mut blueprint = Blueprint::default();
        let store = format!("{SPEC}{STORE}");
        let control_plane = self.template(template_reference(&class["controlPlane"]), Part::ControlPlane, &store).await;
        blueprint.snapshot_store = control_plane.and_then(|it| it.pointer(&store).cloned()).unwrap_or_default();
        let infrastructure = self.infrastructure(&class["infrastructure"], Part::Infrastructure).await;
        blueprint.infrastructure = infrastructure.and_then(|it| it.pointer(SPEC).cloned());
        if blueprint.infrastructure.is_none() {
            return blueprint;
        }

        if let Some(source) = class["controlPlane"].get("machineInfrastructure") {
            let machines =
                self.machines("the control plane".into(), source, Part::ControlPlane, &wanted["controlPlane"]);
            blueprint.machines.extend(machines.await.map(|it| Machines { is_control_plane: true, ..it }));
        }
        for entry in items(&wanted["workers"]["machineDeployments"]) {
            let classes = &class["workers"]["machineDeployments"];
            blueprint.machines.extend(self.workers("MachineDeployment", classes, Part::Deployment(entry), entry).await);
        }
        for entry in items(&wanted["workers"]["machinePools"]) {
            let classes = &class["workers"]["machinePools"];
            blueprint.machines.extend(self.workers("MachinePool", classes, Part::Pool(entry), entry).await);
        }
        blueprint
    }

    async fn workers(&mut self, kind: &str, classes: &Value, part: Part<'_>, entry: &Value) -> Option<Machines> {
        let name = format!("{kind} {}", entry["name"].as_str().unwrap_or_default());
        self.survey.turn_to(Some(&name));
        let found = items(classes).iter().find(|it| it["class"] == entry["class"]);
        let class =
            admit(self.survey, found.ok_or_else(|| anyhow!("the ClusterClass has no class {}", entry["class"])))?;
        let source = worker_source(class, "infrastructure");
        self.machines(name, source, part, entry).await
    }

    async fn machines(&mut self, name: String, source: &Value, part: Part<'_>, entry: &Value) -> Option<Machines> {
        self.survey.turn_to(Some(&name));
        let template = self.infrastructure(source, part).await?;
        let version = &self.topology.cluster["spec"]["topology"]["version"];
        Some(Machines::new(name, machine_spec(&template), version, entry, entry))
    }

    async fn infrastructure(&mut self, source: &Value, part: Part<'_>) -> Option<Value> {
        if !is_ours(template_reference(source), self.survey) {
            return None;
        }
        self.template(template_reference(source), part, SPEC).await
    }

    async fn template(&mut self, reference: &Value, part: Part<'_>, wanted: &str) -> Option<Value> {
        let mut template = admit(self.survey, self.library.find(reference, self.namespace).await)?;
        if let Err(error) = self.topology.patch(&mut template.value, part, wanted) {
            // Cluster API knows more functions and values than this does.
            self.survey.skip(Topic::Manifest, format!("{} {}: {error:#}", template.kind(), template.name()));
            return None;
        }
        Some(template.value)
    }
}
