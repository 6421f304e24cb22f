//! Machine pools between Cluster API's core and a simulated cloud, all as processes.

mod scene;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{items, text};
use capstan_lab::processes::{Management, Sandbox, condition};
use capstan_lab::tools::NEW_KUBERNETES;
use capstan_lab::wait;
use capstan_simulators::MachineSample;
use serde_json::{Value, json};

use self::scene::{CLUSTER, NAME, PATIENCE, POOL, Scene};

type Names = BTreeSet<String>;

#[test]
#[ignore = "needs the lab"]
fn machines_are_replaced_one_by_one_and_drained() -> Result<()> {
    let management = Management::webhooks_only(Sandbox::new("pool")?)?;
    let mut scene = Scene::create(&management)?;
    let mut names = scene.settle(2, 0, &Names::new())?;
    require_spread(&scene)?;
    assert!(scene.machines()?.iter().all(|machine| machine["spec"]["deletion"]["nodeDrainTimeoutSeconds"] == 600));

    let template = json!({"template": {"hetzner": scene.account.machine_spec(MachineSample::Full)?}});
    for (kind, spec, cause) in [
        ("MachinePool", json!({"template": {"spec": {"version": NEW_KUBERNETES}}}), "the version"),
        (POOL, template, "spec.template"),
        ("CapstanConfig", json!({"preKubeadmCommands": ["second-command"]}), "the bootstrap config"),
    ] {
        let edit = json!({"spec": spec});
        assert_eq!(planned_deletions(&management, kind, &edit)?, names, "the plan for {cause}");
        scene.api.patch(kind, NAME, &edit)?;
        names = roll(&mut scene, &names, cause)?;
    }
    let has_edit = |data: &[u8]| String::from_utf8_lossy(data).contains("second-command");
    assert_eq!(scene.account.world()?.vms.iter().filter(|vm| has_edit(&vm.user_data)).count(), 2);

    other_new_data_replaces_nothing(&mut scene, &names)?;
    let names = an_unhealthy_machine_is_replaced(&mut scene, &names)?;
    scaling_down_takes_the_marked_machine(&mut scene, &names)?;

    scene.api.delete("MachinePool", NAME)?;
    scene.api.wait_until_gone("MachinePool", NAME, PATIENCE)?;
    assert_eq!((scene.instances()?.len(), scene.api.list("Pod")?.len()), (1, 1), "only the founder should be left");
    // The founder, the first two, three rollouts and a repair.
    assert_eq!(scene.joined.len(), 1 + 2 + 3 * 2 + 1, "an instance was made twice");
    Ok(())
}

fn planned_deletions(management: &Management, kind: &str, edit: &Value) -> Result<Names> {
    let patch = format!("--patch={edit}");
    let dry_run = ["patch", kind, NAME, "-n", CLUSTER, "--type=merge", &patch, "--dry-run=client", "--output=json"];
    let file = management.folder().join("edited.json");
    std::fs::write(&file, management.kubectl(&dry_run, "")?)?;
    let words = format!("plan --output json --filename {}", file.display());
    let plan: Value = serde_json::from_str(&management.sandbox().within(|| management.capstan(&words)?.text())?)?;
    let deleted = items(&plan["objects"]).iter().flat_map(|object| items(&object["deleted"]));
    Ok(deleted.map(|deletion| text(&deletion["machine"]).to_owned()).collect())
}

/// The operator is killed as the rollout begins, and again while the first new instance has no Node.
fn roll(scene: &mut Scene, old: &Names, cause: &str) -> Result<Names> {
    scene.crash_operator()?;
    scene.api.wait_for(POOL, NAME, PATIENCE, |pool| {
        let message = text(&condition(pool, "Ready")["message"]);
        pool["status"]["replicas"] == 3 && message.contains(cause) && message.contains("to become available")
    })?;
    scene.crash_operator()?;
    let new = scene.settle(2, 2, old)?;
    require_spread(scene)?;
    Ok(new)
}

fn require_spread(scene: &Scene) -> Result<()> {
    let machines = scene.machines()?;
    let domains: BTreeSet<_> = machines.iter().map(|machine| text(&machine["status"]["failureDomain"])).collect();
    ensure!(domains == ["fsn1", "nbg1"].into(), "the failure domains are {domains:?}");
    Ok(())
}

/// As when another release of the bootstrap provider writes the same config differently.
fn other_new_data_replaces_nothing(scene: &mut Scene, names: &Names) -> Result<()> {
    let revision =
        |pool: &Value| pool["metadata"]["annotations"]["capstan.cluster.x-k8s.io/bootstrap-revision"].clone();
    let before = revision(&scene.api.get(POOL, NAME)?);
    let value = scene.api.secret(NAME, "value")? + "\n# Written by another release.\n";
    scene.api.patch("Secret", NAME, &json!({"stringData": {"value": value}}))?;
    scene.crash_operator()?;
    scene.api.wait_for(POOL, NAME, PATIENCE, |pool| revision(pool) != before)?;
    assert_eq!(scene.settle(2, 2, &Names::new())?, *names);
    Ok(())
}

fn an_unhealthy_machine_is_replaced(scene: &mut Scene, names: &Names) -> Result<Names> {
    let sick = annotate_one(scene, names.first(), "cluster.x-k8s.io/remediate-machine")?;
    let after = scene.settle(2, 1, &sick)?;
    assert_eq!(after.intersection(names).count(), 1);
    Ok(after)
}

fn scaling_down_takes_the_marked_machine(scene: &mut Scene, names: &Names) -> Result<()> {
    // Unless told otherwise, the pool would keep the newest.
    let mut machines = scene.machines()?;
    machines.sort_by_key(|machine| text(&machine["metadata"]["creationTimestamp"]).to_owned());
    let newest = machines.last().and_then(|machine| names.get(text(&machine["metadata"]["name"])));
    let marked = annotate_one(scene, newest, "cluster.x-k8s.io/delete-machine")?;
    scene.api.patch("MachinePool", NAME, &json!({"spec": {"replicas": 1}}))?;
    assert!(scene.settle(1, 1, &marked)?.is_subset(names));
    wait::until("the pool to count one", PATIENCE, || {
        let status = scene.api.get(POOL, NAME)?["status"].clone();
        ensure!(status["replicas"] == 1 && status["upToDateReplicas"] == 1, "its status is {status}");
        Ok(())
    })
}

fn annotate_one(scene: &Scene, machine: Option<&String>, key: &str) -> Result<Names> {
    let machine = machine.unwrap();
    scene.api.patch("Machine", machine, &json!({"metadata": {"annotations": {key: ""}}}))?;
    Ok([machine.clone()].into())
}
