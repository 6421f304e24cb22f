use std::io::Read;

use anyhow::Result;
use capstan_cloud::{Capacity, ErrorKind, InstanceRequest, Reach, State};
use capstan_simulators::hetzner::SSH_KEY;
use capstan_simulators::strings;
use serde_json::json;

use super::{Project, assert_refused, each, machine_spec, request};

#[tokio::test]
#[ignore = "needs the lab"]
async fn each_setting_reaches_the_server() -> Result<()> {
    let project = Project::new()?;
    let cluster = project.cluster(json!({})).await?;
    let plain = cluster.machine("plain", json!({})).await?;
    let server = project.newest("servers");
    assert_eq!(plain.provider_id, format!("hcloud://{}", server["id"]));
    assert_eq!((plain.instance_type.as_deref(), plain.region.as_deref()), (Some("cpx22"), Some("fsn1")));
    assert_eq!(plain.labels["topology.kubernetes.io/zone"], "fsn1-dc14");
    assert_eq!(plain.external_ips[0].to_string(), server["public_net"]["ipv4"]["ip"]);
    assert_eq!(format!("{}/64", plain.external_ips[1]).replace("::1/", "::/"), server["public_net"]["ipv6"]["ip"]);
    assert_eq!(server["image"]["labels"]["capstan.cluster.x-k8s.io/kubernetes-version"], "v1.34.3");
    assert_eq!(server["public_net"]["firewalls"][0]["id"], project.newest("firewalls")["id"]);

    let spec = machine_spec(json!({
        "type": "cax11",
        "image": {"name": "debian-13"},
        "sshKeys": [SSH_KEY],
        "volumes": [{"sizeGiB": 10, "format": "xfs"}, {"sizeGiB": 30}],
        "publicIPv4": false,
        "publicIPv6": false,
        "privateIP": "10.0.0.77",
    }));
    let name = "a.long-name".repeat(23);
    let full = cluster.launch(InstanceRequest { failure_domain: Some("hel1"), ..request(&name, &spec) }).await?;
    assert_eq!((&full.machine, full.internal_ip, full.external_ips.len()), (&name, "10.0.0.77".parse().ok(), 0));
    assert_eq!((full.failure_domain.as_deref(), full.resources.len()), (Some("hel1"), 3));
    let (server, volumes) = (project.newest("servers"), json!(project.all("volumes")));
    assert_ne!(server["status"], "off");
    assert_eq!(server["image"]["architecture"], "arm");
    assert_eq!((each(&volumes, "/size"), each(&volumes, "/format")), (json!([10, 30]), json!(["xfs", null])));
    assert_eq!(server["volumes"], each(&volumes, "/id"));
    let world = project.account.world()?;
    assert_eq!(world.vm(&full.provider_id).unwrap().meta_data["public-keys"], json!(["ssh-ed25519 AAAA admin"]));
    let (memory_bytes, disk_bytes) = (4 << 30, Some(40_000_000_000));
    let capacity = Capacity { cpu_millis: 2000, memory_bytes, disk_bytes, architecture: "arm64".into() };
    assert_eq!(cluster.backend.capacity(&spec).await?, capacity);
    assert_refused(cluster.machine("twin", json!({"privateIP": "10.0.0.77"})).await, ErrorKind::NoFreeAddress, "IP");

    // A storage driver's volume is not the machine's.
    let mut project = project;
    project.make("volume", json!({"name": "claim", "size": 10, "location": "hel1"}))?;
    let attach = format!("volumes/{}/actions/attach", project.newest("volumes")["id"]);
    project.console().call("POST", &attach, json!({"server": server["id"]}))?;
    cluster.backend.delete_instance(&name).await?;
    assert_eq!(each(&json!(project.all("volumes")), "/name"), json!(["claim"]));
    assert!(cluster.backend.is_gone(&full.provider_id).await? && !cluster.backend.is_gone(&plain.provider_id).await?);
    project.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_image_is_found_by_id_name_or_labels() -> Result<()> {
    let project = Project::new()?;
    let cluster = project.cluster(json!({})).await?;
    let labels = strings([("caph-image-name", "node-1"), ("role", "node")]);
    let [old, new, arm] = ["x86", "x86", "arm"].map(|kind| project.console().add_snapshot(kind, labels.clone()));
    let cases =
        [(json!({"id": old}), old), (json!({"name": "node-1"}), new), (json!({"labels": {"role": "node"}}), new)];
    for (index, (image, expected)) in cases.into_iter().enumerate() {
        cluster.machine(&format!("m{index}"), json!({"image": image})).await?;
        assert_eq!(project.newest("servers")["image"]["id"], expected, "{image}");
    }
    let writes = project.writes();
    for (settings, kind, words) in [
        (json!({"image": {"id": arm}}), ErrorKind::ImageUnavailable, "no x86 image with the ID"),
        (json!({"image": {"labels": {"role": "other"}}}), ErrorKind::ImageUnavailable, "role=other"),
        (json!({"type": "cax11"}), ErrorKind::ImageUnavailable, "kubernetes-version=v1.34.3"),
        (json!({"sshKeys": ["nobody"]}), ErrorKind::InvalidSpec, "nobody"),
        (json!({"privateIP": "10.9.0.9"}), ErrorKind::InvalidSpec, "no subnet for 10.9.0.9"),
    ] {
        assert_refused(cluster.machine("bad", settings).await, kind, words);
    }
    for (kind, error, words) in
        [("cpx22", ErrorKind::TypeUnavailable, "ash has no"), ("ccx13", ErrorKind::InvalidSpec, "us-east")]
    {
        let spec = machine_spec(json!({"type": kind}));
        assert_refused(
            cluster.launch(InstanceRequest { failure_domain: Some("ash"), ..request("far", &spec) }).await,
            error,
            words,
        );
    }
    assert_eq!(project.writes(), writes);
    project.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn large_user_data_is_compressed_or_refused_before_the_call() -> Result<()> {
    let project = Project::new()?;
    let (cluster, spec) = (project.cluster(json!({})).await?, machine_spec(json!({})));
    let large = format!("#cloud-config\n{}", "# a line that repeats\n".repeat(3000));
    cluster.launch(InstanceRequest { user_data: large.as_bytes(), ..request("large", &spec) }).await?;
    let mut unpacked = String::new();
    flate2::read::GzDecoder::new(&project.account.world()?.vms[0].user_data[..]).read_to_string(&mut unpacked)?;
    assert_eq!(unpacked, large);

    let noise: String = (0..4000).map(|_| format!("{:016x}", rand::random::<u64>())).collect();
    let outcome = cluster.launch(InstanceRequest { user_data: noise.as_bytes(), ..request("noise", &spec) }).await;
    assert_refused(outcome, ErrorKind::UserDataTooLarge, "64000 bytes");
    assert_eq!(project.all("servers").len(), 1);
    project.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_full_placement_group_overflows_and_an_empty_one_goes() -> Result<()> {
    let project = Project::new()?;
    let cluster = project.cluster(json!({})).await?;
    let names: Vec<_> = (0..11).map(|index| format!("m{index}")).collect();
    let launches = names.iter().map(|name| cluster.machine(name, json!({"placementGroup": "web"})));
    let instances = futures::future::try_join_all(launches).await?;
    let sizes =
        || Vec::from_iter(project.all("placement_groups").iter().map(|it| it["servers"].as_array().unwrap().len()));
    assert_eq!(sizes(), [10, 1]);
    let last = format!("hcloud://{}", project.newest("placement_groups")["servers"][0]);
    cluster.backend.delete_instance(&instances.iter().find(|it| it.provider_id == last).unwrap().machine).await?;
    assert_eq!(sizes(), [10]);
    project.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_action_that_fails_after_its_call_succeeded_is_reported_and_tried_again() -> Result<()> {
    let project = Project::new()?;
    let cluster = project.cluster(json!({})).await?;
    for (machine, command, code, kind) in [
        ("a", "create_volume", "resource_unavailable", ErrorKind::Refused),
        ("b", "create_server", "resource_unavailable", ErrorKind::TypeUnavailable),
        ("c", "attach_to_network", "action_failed", ErrorKind::Refused),
    ] {
        let settings = json!({"volumes": [{"sizeGiB": 10}]});
        project.console().doom(command, code);
        assert_refused(cluster.machine(machine, settings.clone()).await, kind, code);
        let instance = cluster.machine(machine, settings).await?;
        assert!(instance.internal_ip.is_some() && instance.resources.len() == 2, "{instance:?}");
    }
    assert_eq!((project.all("servers").len(), project.all("volumes").len()), (3, 3));
    project.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn only_a_controller_inside_the_cluster_sees_servers_that_are_not_ours() -> Result<()> {
    let mut project = Project::new()?;
    for index in 0..51 {
        project
            .make("server", json!({"name": format!("by-hand-{index}"), "server_type": "cx23", "image": "debian-13"}))?;
    }
    assert_eq!(project.open(json!({}), Reach::Cluster)?.backend.instances().await?, []);
    let instances = project.open(json!({}), Reach::Account)?.backend.instances().await?;
    assert_eq!((instances.len(), instances[50].machine.as_str()), (51, "by-hand-50"));
    assert_eq!(project.account.calls().log().len(), 3);
    project.finish(&[]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_server_that_hetzner_fails_to_start_is_powered_on() -> Result<()> {
    let project = Project::new()?;
    let cluster = project.cluster(json!({})).await?;
    project.account.calls().hold_starts();
    project.console().doom("start_server", "action_failed");
    let let_it_fail = async {
        // By then the server has been seen starting.
        for _ in 0..1000 {
            if project.account.calls().count(|call| call.name == "PUT /servers/{id}" && call.status.is_some()) > 0 {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        project.account.calls().clear();
    };
    let (made, ()) = tokio::join!(cluster.machine("a", json!({})), let_it_fail);
    assert_eq!(project.newest("servers")["status"], "running");
    assert_eq!(made?.state, State::Running);
    project.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_sold_out_type_is_named_and_stops_no_server_that_exists() -> Result<()> {
    let project = Project::new()?;
    let cluster = project.cluster(json!({})).await?;
    cluster.machine("a", json!({})).await?;
    project.console().sell_out("cpx22");
    assert_refused(cluster.machine("b", json!({})).await, ErrorKind::TypeUnavailable, "resource_unavailable");

    let restarted = project.open(json!({}), Reach::Cluster)?;
    let writes = project.writes();
    assert_refused(restarted.machine("b", json!({})).await, ErrorKind::TypeUnavailable, "sold out in fsn1");
    restarted.machine("a", json!({})).await?;
    assert_eq!(project.writes(), writes);
    project.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_read_only_token_is_told_from_a_wrong_one() -> Result<()> {
    let mut project = Project::new()?;
    project.credentials.insert("token".into(), project.console().read_only_token());
    let mut cluster = project.open(json!({}), Reach::Cluster)?;
    assert_eq!(cluster.ensure().await.unwrap_err().kind.reason(), "PermissionDenied");
    assert_eq!(cluster.backend.instances().await?, []);
    project.finish(&[]).await
}
