use std::collections::BTreeSet;

use anyhow::Result;
use capstan_cloud::{BootProgress, ErrorKind, Instance, Policy, Reach, Route, State};
use capstan_lab::images;
use capstan_lab::proxy::Verdict;
use serde_json::json;

use super::{Host, NEW, SUCCEED, create, credentials, eventually, open, published};

#[test]
#[ignore = "needs the lab"]
fn a_machine_boots_with_its_mounts_and_limits_and_keeps_its_address_and_routes() -> Result<()> {
    Host::run("boot", async |host| {
        let backend = host.backend(json!({"network": {"cidr": "10.89.7.0/24"}}))?;
        backend.check_cluster(&NEW).await?;
        let endpoint = backend.ensure_cluster(&NEW).await?.endpoint.unwrap();
        assert_eq!(endpoint.to_string(), "10.89.7.2:6443");

        let shared = tempfile::Builder::new().prefix("a b,ro:c").tempdir()?;
        std::fs::write(shared.path().join("greeting"), "hello")?;
        let settings = json!({
            "limits": {"cpu": "1500m", "memory": "512Mi"},
            "extraMounts": [{"hostPath": shared.path(), "containerPath": "/a b", "readOnly": true}],
        });
        let command = format!("grep hello '/a b/greeting' && ! touch '/a b/new' && {SUCCEED}");
        let good = create(&*backend, "good", settings, &command).await?;
        let bad = create(&*backend, "bad", json!({}), "echo it went wrong; false").await?;
        for (instance, outcome) in [(&good, BootProgress::Succeeded), (&bad, BootProgress::Failed)] {
            eventually("cloud-init", async || Ok(backend.boot_progress(instance).await? != BootProgress::Running))
                .await?;
            assert_eq!(backend.boot_progress(instance).await?, outcome);
        }
        assert!(backend.boot_log(&bad).await?.contains("it went wrong"));
        let limits = "{{.HostConfig.CpuQuota}} {{.HostConfig.CpuPeriod}} {{.HostConfig.Memory}}";
        assert_eq!(host.cli(&["inspect", "--format", limits, &good.hostname])?, "150000 100000 536870912");
        let threads = "cat /sys/fs/cgroup/pids/pids.max || cat /sys/fs/cgroup/pids.max";
        assert_eq!(host.cli(&["exec", &good.hostname, "sh", "-c", threads])?, "max");
        let plugins = host.cli(&["exec", &good.hostname, "find", "/opt/cni/bin", "-type", "f"])?;
        assert!(plugins.contains("/portmap"), "an installer cannot write through links: {plugins}");
        let containerd = host.cli(&["exec", &good.hostname, "containerd", "config", "dump"])?;
        assert!(containerd.contains(r#"bin_dir = "/opt/cni/bin""#), "{containerd}");

        let capacity =
            backend.capacity(&serde_json::from_value(json!({"podman": {"limits": {"cpu": "500m"}}}))?).await?;
        let memory = host.cli(&["info", "--format={{.Host.MemTotal}}"])?;
        assert_eq!((capacity.cpu_millis, capacity.memory_bytes.to_string()), (500, memory));

        let pid = host.cli(&["inspect", "--format={{.State.Pid}}", &good.hostname])?;
        let cgroups = std::fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
        let mut of_systemd = cgroups.lines().filter(|line| line.ends_with("/init.scope")).peekable();
        assert!(of_systemd.peek().is_some() && of_systemd.all(|line| line.contains("libpod")), "shared: {cgroups}");

        let route = |range: &str, to: &Instance| Route {
            destination: range.parse().unwrap(),
            gateway: to.internal_ip.unwrap(),
        };
        let routes = BTreeSet::from([route("10.244.0.0/24", &good), route("10.244.1.0/24", &bad)]);
        let pods = ["10.244.0.0/16".parse()?];
        let table = || host.cli(&["exec", &good.hostname, "ip", "route", "show", "root", "10.244.0.0/16"]);
        let expected = format!("10.244.1.0/24 via {} dev eth0 proto 201", bad.internal_ip.unwrap());
        assert_eq!(backend.set_routes(&routes, &pods).await?, [].into());
        assert_eq!(table()?, expected);

        host.cli(&["kill", &good.hostname])?;
        eventually("the machine to stop", async || {
            Ok(backend.instance("good").await?.is_some_and(|it| it.state == State::Stopped))
        })
        .await?;
        assert!(backend.boot_log(&Instance { state: State::Stopped, ..good.clone() }).await?.contains("systemd"));
        host.cli(&["start", &good.hostname])?;
        assert!(
            host.cli(&["exec", &good.hostname, "ip", "address"])?
                .contains(&format!("{}/24", good.internal_ip.unwrap()))
        );
        assert_eq!(backend.set_routes(&routes, &pods).await?, [].into());
        assert_eq!(table()?, expected);

        backend.sync_endpoint(6443, &[].into()).await?;
        let writes = host.writes();
        backend.ensure_cluster(&published(&endpoint)).await?;
        backend.sync_endpoint(6443, &[].into()).await?;
        backend.set_routes(&routes, &pods).await?;
        assert_eq!(host.writes(), writes, "a second pass only reads");

        host.cli(&["exec", &good.hostname, "ip", "route", "add", "blackhole", "10.244.9.0/24"])?;
        backend.set_routes(&[].into(), &pods).await?;
        assert_eq!(table()?, "blackhole 10.244.9.0/24", "only our own routes are removed");

        host.cli(&["rm", "--force", "--time=0", &bad.hostname])?;
        assert_eq!(backend.instance("bad").await?, None);
        assert!(backend.is_gone(&bad.provider_id).await? && !backend.is_gone(&good.provider_id).await?);
        backend.delete_instance("bad").await?;
        assert_eq!(host.census()?, [2, 1, 2]);
        backend.delete_cluster().await?;
        assert_eq!(host.census()?, [0, 0, 0]);
        assert_eq!(backend.ensure_cluster(&published(&endpoint)).await.unwrap_err().kind, ErrorKind::Gone);
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn machines_made_at_once_get_addresses_of_their_own() -> Result<()> {
    Host::run("contest", async |host| {
        let settings = json!({"network": {"cidr": "10.89.7.0/29"}});
        host.backend(settings.clone())?.ensure_cluster(&NEW).await?;
        let mut attempts = tokio::task::JoinSet::new();
        for machine in ["a", "b", "c", "d", "e"] {
            let backend = host.backend(settings.clone())?;
            attempts.spawn(async move { create(&*backend, machine, json!({}), SUCCEED).await });
        }
        let outcomes = attempts.join_all().await;
        let addresses: BTreeSet<_> = outcomes.iter().flatten().filter_map(|instance| instance.internal_ip).collect();
        assert_eq!(addresses, [3, 4, 5, 6].map(|last| [10, 89, 7, last].into()).into(), "{outcomes:#?}");
        assert_eq!(outcomes.into_iter().find_map(Result::err).unwrap().kind, ErrorKind::NoFreeAddress);
        assert_eq!(host.census()?, [5, 1, 8]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn losing_the_reply_to_each_write_leaves_one_of_everything() -> Result<()> {
    Host::run("replies", async |host| {
        let mut lost = std::collections::HashMap::<String, u32>::new();
        host.set_fault(move |request| {
            let count = lost.entry(format!("{} {}", request.method, request.path)).or_default();
            *count += 1;
            // Several things are created through one path.
            let is_lost = if request.path.ends_with("/create") { *count <= 2 } else { *count == 1 };
            if request.is_write() && is_lost { Verdict::DropReply } else { Verdict::Forward }
        });
        let done = |outcome: capstan_cloud::Result<()>| match outcome {
            Err(error) if error.kind == ErrorKind::Unreachable => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        };
        let backend = || host.backend(json!({}));
        eventually("the cluster", async || done(backend()?.ensure_cluster(&NEW).await.map(drop))).await?;
        eventually("the machine", async || done(create(&*backend()?, "a", json!({}), SUCCEED).await.map(drop))).await?;
        assert_eq!(host.census()?, [2, 1, 2]);
        assert_eq!(backend()?.instance("a").await?.unwrap().state, State::Running);
        eventually("the deletion", async || done(backend()?.delete_cluster().await)).await?;
        assert_eq!(host.census()?, [0, 0, 0]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn what_belongs_to_others_is_left_alone() -> Result<()> {
    Host::run("others", async |host| {
        host.cli(&["network", "create", "capstan-taken"])?;
        host.cli(&["create", "--name=capstan-taken-lb", images::HAPROXY])?;
        let (taken, neighbour) = (open("taken", json!({}), &credentials(&host.proxy), None)?, host.backend(json!({}))?);
        neighbour.ensure_cluster(&NEW).await?;
        assert_eq!(taken.ensure_cluster(&NEW).await.unwrap_err().kind, ErrorKind::NameTaken);
        taken.delete_cluster().await?;
        assert_eq!(host.census()?, [2, 2, 0]);

        let writes = host.writes();
        let missing = create(&*neighbour, "a", json!({"image": "localhost/missing"}), SUCCEED).await.unwrap_err();
        assert_eq!((missing.kind, host.writes()), (ErrorKind::ImageUnavailable, writes), "nothing is pulled unasked");
        // The registry is this namespace's own loopback, where nothing listens.
        let pulling = json!({"image": "localhost:1/missing", "imagePullPolicy": "IfNotPresent"});
        let failed = create(&*neighbour, "a", pulling, SUCCEED).await.unwrap_err();
        assert!(failed.message.starts_with("cannot pull localhost:1/missing:v1."), "{failed}");
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn the_users_own_containers_keep_their_addresses_and_are_instances_only_to_capstan_ccm() -> Result<()> {
    Host::run("brought", async |host| {
        let (network, image) = (format!("users-{}", host.cluster_id), images::idle_node()?);
        host.cli(&["network", "create", "--disable-dns", "--subnet=10.89.7.0/29", &network])?;
        for (name, address) in [("a", "10.89.7.3"), ("b", "10.89.7.4"), ("c", "10.89.7.6")] {
            host.cli(&[
                "run",
                "--detach",
                "--name",
                name,
                "--network",
                &network,
                "--ip",
                address,
                image,
                "sleep",
                "inf",
            ])?;
        }
        let settings = json!({"network": {"name": network}});
        let backend = host.backend(settings.clone())?;
        assert_eq!(backend.ensure_cluster(&NEW).await?.endpoint.unwrap().host, "10.89.7.5");
        assert_eq!(backend.instances().await?, []);

        let spec = serde_json::from_value(json!({"identityRef": {"name": "a"}, "clusterID": "b", "podman": settings}))?;
        let policy = Policy { reach: Reach::Account, ..Policy::default() };
        let instances = capstan_cloud::open(&spec, &credentials(&host.proxy), &policy)?.instances().await?;
        let seen: BTreeSet<_> =
            instances.iter().map(|it| format!("{} {}", it.provider_id, it.internal_ip.unwrap())).collect();
        assert_eq!(Vec::from_iter(seen), ["podman:///a 10.89.7.3", "podman:///b 10.89.7.4", "podman:///c 10.89.7.6"]);
        backend.delete_cluster().await?;
        assert_eq!(host.census()?, [3, 1, 0]);
        Ok(())
    })
}
