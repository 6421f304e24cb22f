//! Each plan, against what the real core and our providers then do.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::in_memory::{self, Flavor};
use capstan_lab::kubectl::{self, items, name, text};
use capstan_lab::processes::Management;
use capstan_lab::{progress, wait};
use serde_json::{Value, json};

use crate::{PROVIDERS, object};

/// Core takes a moment to begin what a plan has missed.
const AFTERMATH: Duration = Duration::from_secs(5);

/// A namespace, and the manifests that its owner keeps.
struct Repository<'a> {
    management: &'a Management,
    namespace: &'static str,
    objects: Vec<Value>,
    apply_flag: &'static str,
}

#[test]
#[ignore = "needs the lab"]
fn it_agrees_with_what_then_happens() -> Result<()> {
    let management = Management::start("fleet-plan", &PROVIDERS)?;
    std::thread::scope(|scope| {
        let plain = scope.spawn(|| edit_workers(&management).and_then(|()| edit_in_v1beta1(&management)));
        edit_topologies(&management).and(plain.join().unwrap())
    })
}

fn edit_topologies(management: &Management) -> Result<()> {
    let mut objects = in_memory::manifest(Flavor::Class, "first")?;
    let mut second = object(&mut in_memory::manifest(Flavor::Class, "second")?, "Cluster").take();
    second["spec"]["topology"]["controlPlane"]["replicas"] = json!(1);
    objects.push(second);
    let defaulted =
        json!({"name": "unset", "required": false, "schema": {"openAPIV3Schema": {"type": "string", "default": "a"}}});
    kubectl::push(&mut object(&mut objects, "ClusterClass")["spec"]["variables"], defaulted);
    let mut repository = Repository::create(management, "classes", objects, "--server-side", 6)?;

    repository.topology()["version"] = json!("v1.34.3");
    repository.carry_out("an upgrade", 4)?;

    let patches = &mut object(&mut repository.objects, "ClusterClass")["spec"]["patches"];
    patches[0]["definitions"][1]["jsonPatches"][0]["valueFrom"]["template"] = json!("[{{ .command }}, more]");
    repository.carry_out("a class's patch for the workers of both clusters", 2)?;

    repository.topology()["variables"][0]["value"] = json!("second");
    repository.carry_out("a variable", 4)?;

    let group = json!({"class": "worker", "name": "more", "replicas": 1});
    kubectl::push(&mut repository.topology()["workers"]["machineDeployments"], group);
    repository.topology()["controlPlane"]["metadata"] = json!({"labels": {"a": "b"}});
    let plan = repository.carry_out("a new group and a label", 0)?;
    ensure!(said(&plan, "inPlace") == ["spec.machineTemplate.metadata.labels.a"], "{plan:#}");

    repository.topology()["workers"]["machineDeployments"].as_array_mut().unwrap().remove(0);
    repository.carry_out("a group that goes", 1)?;

    let patch = json!({"name": "outside", "external": {"generatePatchesExtension": "a.b"}});
    kubectl::push(&mut object(&mut repository.objects, "ClusterClass")["spec"]["patches"], patch);
    let plan = repository.plan()?.1;
    ensure!(said(&plan, "unknown") == ["the class's external patch outside may change any of this"; 2], "{plan:#}");
    Ok(())
}

fn edit_workers(management: &Management) -> Result<()> {
    let mut objects = in_memory::manifest(Flavor::Plain, "plain")?;
    object(&mut objects, "CapstanControlPlane")["spec"]["replicas"] = json!(1);
    let file = json!({"path": "/a", "contentFrom": {"secret": {"name": "content", "key": "a"}}});
    object(&mut objects, "CapstanControlPlane")["spec"]["kubeadmConfigSpec"] = json!({"files": [file]});
    objects.insert(
        0,
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "content"}, "stringData": {"a": "1"}}),
    );
    let mut repository = Repository::create(management, "plain", objects, "--server-side=false", 2)?;

    object(&mut repository.objects, "CapstanConfigTemplate")["spec"]["template"]["spec"]["preKubeadmCommands"] =
        json!(["b"]);
    object(&mut repository.objects, "Secret")["stringData"]["a"] = json!("2");
    let plan = repository.carry_out("a template and a Secret", 0)?;
    let unreached =
        ["spec.template.spec.preKubeadmCommands of CapstanConfigTemplate worker", "key a of Secret content"];
    ensure!(said(&plan, "unreached") == unreached, "{plan:#}");
    let before = repository.settle(2)?;
    for command in items(&plan["objects"]).iter().filter_map(|object| object["command"].as_str()) {
        management.sandbox().within(|| management.capstan(command.trim_start_matches("capstan "))?.run())?;
    }
    repository.await_replacement(&before, &before, 2)?;

    let mut larger = object(&mut repository.objects, "DevMachineTemplate").clone();
    larger["metadata"]["name"] = json!("larger");
    let deployment = &mut object(&mut repository.objects, "MachineDeployment")["spec"];
    deployment["template"]["spec"]["infrastructureRef"]["name"] = json!("larger");
    deployment["replicas"] = json!(2);
    let warnings = said(&repository.plan()?.1, "warnings");
    ensure!(warnings == ["the DevMachineTemplate larger does not exist, so no machine can be made"], "{warnings:?}");
    repository.objects.insert(0, larger);
    repository.carry_out("another template, and more workers", 1)?;

    let deployment = &mut object(&mut repository.objects, "MachineDeployment")["spec"];
    deployment["template"]["spec"]["minReadySeconds"] = json!(1);
    let plan = repository.carry_out("an edit in place", 0)?;
    ensure!(said(&plan, "inPlace") == ["spec.template.spec.minReadySeconds"], "{plan:#}");

    repository.objects.retain(|object| object["kind"] != "Secret");
    management.api().in_namespace("plain").delete("Secret", "content")?;
    let warnings = said(&repository.plan()?.1, "warnings");
    ensure!(warnings == ["there is no key a of Secret content, so a new machine would wait for it"], "{warnings:?}");
    Ok(())
}

fn edit_in_v1beta1(management: &Management) -> Result<()> {
    let mut objects = in_memory::manifest(Flavor::Plain, "older")?;
    let reference = |group: &str, kind: &str, name: &str| json!({"apiVersion": format!("{group}.cluster.x-k8s.io/v1beta1"), "kind": kind, "name": name});
    let machine = reference("infrastructure", "DevMachineTemplate", "machine");
    let control_plane = object(&mut objects, "CapstanControlPlane");
    control_plane["apiVersion"] = json!("controlplane.cluster.x-k8s.io/v1beta1");
    control_plane["spec"]["replicas"] = json!(1);
    control_plane["spec"]["machineTemplate"] = json!({"infrastructureRef": machine});
    control_plane["spec"]["kubeadmConfigSpec"] = json!({});
    let deployment = object(&mut objects, "MachineDeployment");
    deployment["apiVersion"] = json!("cluster.x-k8s.io/v1beta1");
    let worker = &mut deployment["spec"]["template"]["spec"];
    worker["infrastructureRef"] = machine;
    worker["bootstrap"]["configRef"] = reference("bootstrap", "CapstanConfigTemplate", "worker");
    let mut repository = Repository::create(management, "older", objects, "--server-side=false", 2)?;

    object(&mut repository.objects, "CapstanControlPlane")["spec"]["version"] = json!("v1.34.3");
    let worker = &mut object(&mut repository.objects, "MachineDeployment")["spec"]["template"]["spec"];
    worker["nodeDrainTimeout"] = json!("10m");
    repository.carry_out("an upgrade and a time-out, in v1beta1", 1)?;

    object(&mut repository.objects, "MachineDeployment")["spec"]["template"]["spec"]["version"] = json!("v1.34.3");
    repository.carry_out("the workers' upgrade, in v1beta1", 1).map(drop)
}

/// One of the lists, over all the plan's objects.
fn said(plan: &Value, list: &str) -> Vec<String> {
    items(&plan["objects"]).iter().flat_map(|object| items(&object[list])).map(|it| text(it).to_owned()).collect()
}

impl<'a> Repository<'a> {
    fn create(
        management: &'a Management,
        namespace: &'static str,
        objects: Vec<Value>,
        apply_flag: &'static str,
        machines: usize,
    ) -> Result<Self> {
        let repository = Self { management, namespace, objects, apply_flag };
        management.namespace(namespace)?;
        let plan = repository.plan()?.1;
        ensure!(items(&plan["objects"]).iter().all(|object| object["action"] == "create"), "{plan:#}");
        wait::until("the manifests to be taken", 60, || repository.apply())?;
        repository.settle(machines)?;
        repository.require_no_change()?;
        Ok(repository)
    }

    fn topology(&mut self) -> &mut Value {
        &mut object(&mut self.objects, "Cluster")["spec"]["topology"]
    }

    fn manifest(&self) -> String {
        json!({"apiVersion": "v1", "kind": "List", "items": self.objects}).to_string()
    }

    fn apply(&self) -> Result<()> {
        let arguments = ["apply", self.apply_flag, "--namespace", self.namespace, "--filename=-"];
        self.management.kubectl(&arguments, &self.manifest()).map(drop)
    }

    /// With its detailed exit code.
    fn plan(&self) -> Result<(Option<i32>, Value)> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("all.json"), self.manifest())?;
        let words = format!("plan -n {} -f {}", self.namespace, folder.path().display());
        self.management.sandbox().within(|| {
            progress!("{}", self.management.capstan(&words)?.text()?);
            let output = self.management.capstan(&words)?.args(["--detailed-exitcode", "-ojson"]).output()?;
            Ok((output.status.code(), serde_json::from_slice(&output.stdout)?))
        })
    }

    fn require_no_change(&self) -> Result<()> {
        let (code, plan) = self.plan()?;
        ensure!(code == Some(0) && plan["changes"] == false, "with nothing edited, it says {plan:#}");
        Ok(())
    }

    /// Plans and applies the edit. Exactly the machines that the plan names must go, and as many come as it says.
    fn carry_out(&self, edit: &str, going: usize) -> Result<Value> {
        progress!("Planning {edit}");
        let before = self.machines()?.iter().map(|machine| name(machine).to_owned()).collect::<BTreeSet<_>>();
        let (code, plan) = self.plan()?;
        let objects = items(&plan["objects"]);
        let deleted = objects.iter().flat_map(|object| items(&object["deleted"]));
        let deleted: BTreeSet<_> = deleted.map(|deletion| text(&deletion["machine"]).to_owned()).collect();
        ensure!(code == Some(2) && deleted.len() == going, "for {edit}, it ends with {code:?} and says {plan:#}");
        let created: u64 = objects.iter().filter_map(|object| object["created"].as_u64()).sum();
        self.apply()?;
        self.await_replacement(&before, &deleted, before.len() - going + usize::try_from(created)?)?;
        self.require_no_change()?;
        Ok(plan)
    }

    fn await_replacement(&self, before: &BTreeSet<String>, deleted: &BTreeSet<String>, count: usize) -> Result<()> {
        wait::until("the machines that were foretold to go", 300, || {
            ensure!(self.machines()?.iter().all(|machine| !deleted.contains(name(machine))), "some are left");
            Ok(())
        })?;
        self.settle(count)?;
        std::thread::sleep(AFTERMATH);
        let gone = before - &self.settle(count)?;
        ensure!(gone == *deleted, "{gone:?} have gone, where the plan named {deleted:?}");
        Ok(())
    }

    fn machines(&self) -> Result<Vec<Value>> {
        self.management.api().in_namespace(self.namespace).list("Machine")
    }

    fn settle(&self, count: usize) -> Result<BTreeSet<String>> {
        wait::until("the machines to settle", 300, || {
            let machines = self.machines()?;
            ensure!(machines.len() == count, "there are {}, not {count}", machines.len());
            for machine in &machines {
                ["Ready", "UpToDate"].into_iter().try_for_each(|type_| kubectl::require(machine, type_))?;
            }
            Ok(machines.iter().map(|machine| name(machine).to_owned()).collect())
        })
    }
}
