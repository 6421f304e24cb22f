//! Objects that give one operator work without any other operator, and without a cloud.

use anyhow::Result;
use capstan_lab::processes::{Api, Management, Provider, condition, parse_yaml};
use serde_json::{Value, json};

/// Long, because tests share their cores. A passing test waits for events, never for this.
pub const PATIENCE: u64 = 120;

/// Defines a module with one test per operator, each of which calls `$check(provider)`.
#[macro_export]
macro_rules! for_each_operator {
    ($check:ident) => {
        mod $check {
            $crate::for_each_operator!($check, bootstrap Bootstrap, control_plane ControlPlane, infrastructure Infrastructure);
        }
    };
    ($check:ident, $($test:ident $provider:ident),*) => {$(
        #[test]
        #[ignore = "needs the lab"]
        fn $test() -> anyhow::Result<()> {
            super::$check(capstan_lab::processes::Provider::$provider)
        }
    )*};
}

/// A namespace for one test of one operator, and the flag that keeps an operator to it.
pub fn namespace(test: &str, provider: Provider) -> Result<(Api, String)> {
    let name = format!("{test}-{}", provider.name());
    Ok((Management::shared()?.namespace(&name)?, format!("--namespace={name}")))
}

/// The kinds that an operator reconciles.
pub fn kinds(provider: Provider) -> &'static [&'static str] {
    match provider {
        Provider::Bootstrap => &["CapstanConfig"],
        Provider::ControlPlane => &["CapstanControlPlane"],
        _ => &["CapstanCluster", "CapstanMachine"],
    }
}

/// Creates a Cluster and the objects of the provider's [`kinds`], all called `name`, and waits for core to own them.
pub fn create(api: &Api, provider: Provider, name: &str, labels: &Value) -> Result<()> {
    let (own, bootstrap) = match provider {
        Provider::Bootstrap => (
            [CONFIG, MACHINE].join("---"),
            "configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: CapstanConfig, name: NAME}",
        ),
        Provider::ControlPlane => (CONTROL_PLANE.to_owned(), ""),
        _ => (MACHINE.to_owned(), "dataSecretName: NAME"),
    };
    let text = [CLUSTER, &own].join("---").replace("BOOTSTRAP", bootstrap).replace("NAME", name);
    let mut objects = parse_yaml(&text)?;
    if provider == Provider::ControlPlane {
        objects[1]["spec"]["controlPlaneRef"] =
            json!({"apiGroup": "controlplane.cluster.x-k8s.io", "kind": "CapstanControlPlane", "name": name});
    }
    // The other two operators wait for infrastructure, which the test then stands in for.
    let stand_in = provider != Provider::Infrastructure;
    if stand_in {
        objects[0]["metadata"]["annotations"] = json!({"cluster.x-k8s.io/managed-by": "test"});
        objects[0]["spec"]["controlPlaneEndpoint"] = json!({"host": "127.0.0.1", "port": 1});
    }
    // Core waits half a minute for a reference that it does not find at once.
    objects.sort_by_key(|object| (object["kind"] == "Machine", object["kind"] == "Cluster"));
    for mut object in objects {
        json_patch::merge(&mut object, &json!({"metadata": {"name": name, "labels": labels}}));
        api.create(&object)?;
    }
    if stand_in {
        let status = json!({"status": {"initialization": {"provisioned": true}}});
        api.patch("CapstanCluster", &format!("{name}/status"), &status)?;
        let provisioned = |cluster: &Value| cluster["status"]["initialization"]["infrastructureProvisioned"] == true;
        api.wait_for("Cluster", name, PATIENCE, provisioned)?;
    }
    for kind in kinds(provider) {
        api.wait_for(kind, name, PATIENCE, |object| object["metadata"]["ownerReferences"].is_array())?;
    }
    Ok(())
}

/// Waits until the operator has done all that it can for these objects.
pub fn wait_for_work(api: &Api, provider: Provider, name: &str) -> Result<()> {
    let is_done = |object: &Value| match provider {
        Provider::Bootstrap => object["status"]["dataSecretName"].is_string(),
        Provider::ControlPlane => object["status"]["replicas"] == 1,
        // The credentials Secret is missing.
        _ => condition(object, "Ready")["status"] == "False",
    };
    kinds(provider).iter().try_for_each(|kind| {
        let wanted = |object: &Value| is_done(object) && condition(object, "Paused")["status"] == "False";
        api.wait_for(kind, name, PATIENCE, wanted).map(drop)
    })
}

/// Fails if an operator has left any mark on these objects.
pub fn assert_untouched(api: &Api, kinds: &[&str], name: &str) -> Result<()> {
    for kind in kinds {
        let object = api.get(kind, name)?;
        assert!(object["status"].is_null() && object["metadata"]["finalizers"].is_null(), "{object:#}");
    }
    Ok(())
}

const CLUSTER: &str = "
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanCluster
spec: {identityRef: {name: missing}, podman: {}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CapstanCluster, name: NAME}
";

/// The command is not valid Jinja, which earns a warning Event.
const CONFIG: &str = "
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfig
spec: {preKubeadmCommands: ['echo {{.Name}}']}
";

const MACHINE: &str = "
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachine
spec: {podman: {}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  labels: {cluster.x-k8s.io/control-plane: ''}
spec:
  clusterName: NAME
  version: v1.34.3
  bootstrap: {BOOTSTRAP}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CapstanMachine, name: NAME}
";

const CONTROL_PLANE: &str = "
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
spec: {template: {spec: {podman: {}}}}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CapstanControlPlane
spec:
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CapstanMachineTemplate, name: NAME}
";
