use capstan_cloud::State;
use capstan_simulators::outscale::{IMAGE_NAME, KEYPAIR_NAME, VENDOR_IMAGE};

use super::*;

#[tokio::test]
#[ignore = "needs the lab"]
async fn each_field_of_a_machine_has_its_effect() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster(json!({})).await?;
    let spec = machine_spec(json!({
        "type": "m4.large", "image": {"name": IMAGE_NAME, "owner": "Outscale"}, "sshKeys": [KEYPAIR_NAME],
        "rootVolume": {"sizeGiB": 30, "type": "io1", "iops": 1500},
        "volumes": [{"sizeGiB": 5}, {"sizeGiB": 7, "type": "standard"}],
        "publicIPv4": true, "privateIP": "10.0.0.99", "tags": {"cost centre": "a=b"}, "affinity": "Apart",
    }));
    let made = cluster.launch(InstanceRequest { group: Some("md-0"), ..request("worker", &spec) }).await?;
    assert_eq!(made.state, State::Starting);
    cloud.settle().await?;
    let (vm, volumes) = (cloud.newest("Vms"), cloud.all("Volumes"));
    assert_eq!(
        ["VmType", "ImageId", "KeypairName", "PrivateIp"].map(|key| &vm[key]),
        ["m4.large", VENDOR_IMAGE, KEYPAIR_NAME, "10.0.0.99"]
    );
    assert_eq!(
        ["cost centre", "osc.fcu.repulse_server_strict", "OscK8sClusterID/one"].map(|key| tag(&vm, key)),
        ["a=b", "one-md-0", "owned"].map(Some)
    );
    assert_eq!(each(&volumes, "/LinkedVolumes/0/DeviceName"), json!(["/dev/sda1", "/dev/xvdb", "/dev/xvdc"]));
    assert_eq!(
        (each(&volumes, "/Size"), each(&volumes, "/VolumeType")),
        (json!([30, 5, 7]), json!(["io1", "gp2", "standard"]))
    );
    assert_eq!(volumes[0]["Iops"], 1500);
    assert_eq!(cloud.account.world()?.vms[0].user_data, b"#cloud-config\n");

    let instance = cluster.backend.instance("worker").await?.unwrap();
    assert_eq!(instance.provider_id, format!("aws:///eu-west-2a/{}", vm["VmId"].as_str().unwrap()));
    assert_eq!(
        (instance.hostname.as_str(), instance.region.as_deref()),
        ("ip-10-0-0-99.eu-west-2.compute.internal", Some("eu-west-2"))
    );
    assert_eq!((instance.state, &instance.external_ips[..]), (State::Running, &[address(&vm["PublicIp"])?.into()][..]));
    assert_eq!(cluster.backend.boot_log(&instance).await?, "");
    let capacity = cluster.backend.capacity(&spec).await?;
    assert_eq!((capacity.cpu_millis, capacity.memory_bytes, capacity.disk_bytes), (2000, 8 << 30, Some(30 << 30)));

    assert!(!cluster.backend.is_gone(&instance.provider_id).await?);
    cluster.backend.delete_instance("worker").await?;
    assert!(cluster.backend.is_gone(&instance.provider_id).await?);
    assert_eq!((cloud.all("Volumes").len(), cloud.all("PublicIps").len()), (0, 1));
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_minimal_machine_takes_the_accounts_own_image_and_a_name_can_be_used_again() -> Result<()> {
    let cloud = Cloud::new()?;
    let (cluster, settings) = (cloud.cluster(json!({})).await?, json!({"image": {"name": IMAGE_NAME}}));
    let first = cluster.machine("control", settings.clone()).await?;
    let vm = cloud.newest("Vms");
    assert_eq!((&vm["ImageId"], &vm["VmType"]), (&json!(OWN_IMAGE), &json!("tinav6.c4r8p2")));
    assert_eq!(tag(&vm, "osc.fcu.repulse_server"), Some("one-control-plane"));
    cluster.backend.delete_instance("control").await?;
    assert_ne!(cluster.machine("control", settings).await?.provider_id, first.provider_id);
    cluster.machine("free", json!({"affinity": "None"})).await?;
    assert!(!cloud.newest("Vms")["Tags"].to_string().contains("repulse"));

    assert_eq!(cluster.backend.parse_provider_id(&first.provider_id), Some(first.provider_id));
    for id in
        ["aws:///us-east-1a/i-12345678", "aws:///eu-west-2a/i-0123456789abcdef0", "hcloud://1", "aws:///eu-west-2a/"]
    {
        assert_eq!(cluster.backend.parse_provider_id(id), None, "{id}");
    }
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_machine_that_cannot_be_made_is_refused_before_any_write() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster(json!({})).await?;
    let writes = cloud.writes();
    for (settings, kind, words) in [
        (json!({"image": {"name": IMAGE_NAME, "owner": "111111111111"}}), ErrorKind::ImageUnavailable, "111111111111"),
        (json!({"type": "t9.huge"}), ErrorKind::TypeUnavailable, "t9.huge"),
        (json!({"sshKeys": ["lost"], "publicIPv4": true}), ErrorKind::InvalidSpec, "keypair \"lost\""),
        (json!({"rootVolume": {"sizeGiB": 9}}), ErrorKind::InvalidSpec, "needs 10"),
        (json!({"privateIP": "10.0.16.9"}), ErrorKind::InvalidSpec, "no Worker subnet that holds 10.0.16.9"),
    ] {
        assert_refused(cluster.machine("worker", settings).await, kind, words);
    }
    let spec = machine_spec(json!({}));
    let elsewhere = InstanceRequest { failure_domain: Some("eu-west-2b"), ..request("worker", &spec) };
    assert_refused(cluster.launch(elsewhere).await, ErrorKind::InvalidSpec, "in eu-west-2b");
    assert_eq!(cloud.writes(), writes);

    let large = cluster.launch(InstanceRequest { user_data: &vec![b'#'; 400_000], ..request("large", &spec) }).await?;
    assert!(cloud.account.world()?.vm(&large.provider_id).unwrap().user_data.starts_with(b"\x1f\x8b"));
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_provider_id_with_two_slashes_is_known() -> Result<()> {
    let cluster = Cloud::new()?.open(json!({}), Reach::Account)?;
    let parsed = cluster.backend.parse_provider_id("aws://eu-west-2a/i-12345678");
    assert_eq!(parsed.as_deref(), Some("aws:///eu-west-2a/i-12345678"));
    Ok(())
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_vms_roles_become_labels() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster(json!({})).await?;
    let made = cluster.machine("worker", json!({"tags": {"OscK8sRole/ingress": "", "OscK8sRole/no good": ""}})).await?;
    let roles = made.labels.keys().filter_map(|key| key.strip_prefix("role.outscale.com/"));
    assert_eq!(roles.collect::<Vec<_>>(), ["ingress", "worker"]);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn outscales_own_image_is_found_by_name_or_by_the_machines_version() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster(json!({})).await?;
    let named = json!({"outscaleOpenSource": true, "name": "ubuntu-2204-kubernetes-v1.34.3-2025-12-15"});
    cluster.machine("named", json!({"image": named})).await?;
    let spec = machine_spec(json!({"image": {"outscaleOpenSource": true}}));
    let at = |version: &str| InstanceRequest { kubernetes_version: version.parse().ok(), ..request("newest", &spec) };
    assert_refused(cluster.launch(at("v1.35.0")).await, ErrorKind::ImageUnavailable, "v1.35.0");
    assert_refused(cluster.launch(at("")).await, ErrorKind::InvalidSpec, "no version");
    cluster.launch(at("v1.34.3")).await?;
    assert_eq!(each(&cloud.all("Vms"), "/ImageId"), json!(["ami-00000010", "ami-00000011"]));
    cloud.finish(&[&cluster]).await
}
