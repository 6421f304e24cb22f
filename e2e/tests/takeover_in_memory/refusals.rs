//! What `capstan takeover check` does not let pass.

use anyhow::Result;
use capstan_lab::in_memory::Flavor;
use capstan_lab::kubectl::name;
use capstan_lab::processes::Provider;
use capstan_lab::wait;
use serde_json::{Value, json};

use crate::site::{Site, deployment};
use crate::tenant::{CONTROL_PLANE, OLD, Tenant};

const CRD: &str = "kubeadmcontrolplanes.controlplane.cluster.x-k8s.io";

fn require_refusal(site: &Site, tenant: &Tenant, cause: &str) -> Result<()> {
    for command in [format!("check {}", tenant.words()), format!("start {}", tenant.words()), "replace".into()] {
        let printed = site.refusal(&command)?;
        assert!(printed.contains(cause), "{command}: {printed}");
    }
    assert!(tenant.control_plane()?["metadata"]["annotations"]["cluster.x-k8s.io/paused"].is_null());
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn what_we_could_not_carry_on_is_named_on_the_way_there_and_back() -> Result<()> {
    let site = Site::start("takeover-refusals", Provider::KUBEADM)?;
    let tenant = site.create("doubtful", Flavor::Plain)?;
    let before = tenant.settle(OLD)?;
    // Upstream would mend some of what follows.
    tenant.set_paused(true)?;

    let machine = name(&tenant.parts()?[0]).to_owned();
    let annotate = |value: Value| {
        let annotations = json!({"in-place-updates.internal.cluster.x-k8s.io/update-in-progress": value});
        tenant.api.patch("Machine", &machine, &json!({"metadata": {"annotations": annotations}}))
    };
    annotate(json!(""))?;
    require_refusal(&site, &tenant, &format!("Machine {machine} is being updated in place"))?;
    annotate(Value::Null)?;

    let set_commands = |commands: Value| {
        tenant.api.patch("KubeadmConfig", &machine, &json!({"spec": {"preKubeadmCommands": commands}}))
    };
    set_commands(json!(["edited"]))?;
    require_refusal(&site, &tenant, "counts as up to date, but Capstan would replace it")?;
    set_commands(Value::Null)?;

    let providers = site.management.api().in_namespace(&Provider::KubeadmControlPlane.namespace());
    let manager = name(&deployment(Provider::KubeadmControlPlane)?).to_owned();
    let set_manager = |tag: &str, gate: &str| {
        let container =
            json!({"name": "manager", "image": format!("a:{tag}"), "args": [format!("--feature-gates={gate}")]});
        providers.patch("Deployment", &manager, &json!({"spec": {"template": {"spec": {"containers": [container]}}}}))
    };
    set_manager("v1.15.0", "InPlaceUpdates=false")?;
    require_refusal(&site, &tenant, "control-plane-kubeadm is v1.15.0")?;
    set_manager("v1.14.9", "InPlaceUpdates=true")?;
    require_refusal(&site, &tenant, "the feature gate InPlaceUpdates")?;
    set_manager("v1.14.9", "InPlaceUpdates=false")?;
    site.check()?;

    site.exchange(Provider::KUBEADM, Provider::FOR_KUBEADM)?;
    tenant.set_paused(false)?;
    the_way_back(&site, &tenant)?;
    assert_eq!(tenant.settle(OLD)?, before);

    site.exchange(Provider::FOR_KUBEADM, Provider::KUBEADM)?;
    add_a_field_of_a_later_release(&site, &tenant)?;
    require_refusal(&site, &tenant, "the control plane has spec.newer, which this release does not know")
}

fn the_way_back(site: &Site, tenant: &Tenant) -> Result<()> {
    let never = json!({"schedule": "0 0 29 2 *", "durationSeconds": 60});
    tenant.patch_control_plane(&json!({"spec": {"capstan": {"maintenanceWindow": never}}}))?;
    tenant.settle(OLD)?;
    let dropped = json!([format!("spec.capstan.maintenanceWindow of {CONTROL_PLANE} {}", tenant.name())]);
    assert_eq!(site.check()?[0]["droppedSettings"], dropped);

    tenant.patch_control_plane(&json!({"spec": {"kubeadmConfigSpec": {"verbosity": 2}}}))?;
    tenant.wait_for_control_plane(|it| it["status"]["observedGeneration"] == it["metadata"]["generation"])?;
    assert!(site.refusal("revert")?.contains("a rollout waits for its maintenance window"));
    tenant.patch_control_plane(&json!({"spec": {"kubeadmConfigSpec": null}}))?;

    let surge = |surge, staged: Option<bool>| {
        let rollout = json!({"strategy": {"rollingUpdate": {"maxSurge": surge}}});
        tenant.patch_control_plane(&json!({"spec": {"rollout": rollout, "capstan": {"stagedJoins": staged}}}))
    };
    assert!(format!("{:#}", surge(3, None).unwrap_err()).contains("unless capstan.stagedJoins is true"));
    surge(3, Some(true))?;
    assert!(site.refusal("revert")?.contains("maxSurge is above 1"));
    surge(1, None)?;

    // In-memory machines serve one CA, so this rotation is one that has only been begun.
    let rotation = format!("{}-capstan-rotation", tenant.name());
    tenant.api.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": rotation}}))?;
    assert!(site.refusal("revert")?.contains("a rotation is under way"));
    tenant.api.delete("Secret", &rotation)
}

/// Upstream's webhooks would drop it, as those of a release that had it would not.
fn add_a_field_of_a_later_release(site: &Site, tenant: &Tenant) -> Result<()> {
    site.management.exchange(&[Provider::KubeadmControlPlane], &[])?;
    let api = site.management.api();
    let mut versions = api.get("CustomResourceDefinition", CRD)?["spec"]["versions"].take();
    for version in versions.as_array_mut().unwrap() {
        version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["newer"] = json!({"type": "string"});
    }
    api.patch("CustomResourceDefinition", CRD, &json!({"spec": {"versions": versions}}))?;
    wait::until("the field to be taken", 30, || tenant.patch_control_plane(&json!({"spec": {"newer": "a"}})))
}
