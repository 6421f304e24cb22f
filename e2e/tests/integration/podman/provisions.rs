//! What a machine gets from its host before it boots: images, and a proxy.

use anyhow::Result;
use capstan_cloud::{Backend, BootProgress, ErrorKind, Instance};
use capstan_lab::images;
use capstan_lab::proxy::Verdict;
use serde_json::json;

use super::{Host, NEW, SUCCEED, create, credentials, eventually, open};

async fn outcome(backend: &dyn Backend, instance: &Instance) -> Result<BootProgress> {
    eventually("cloud-init", async || Ok(backend.boot_progress(instance).await? != BootProgress::Running)).await?;
    Ok(backend.boot_progress(instance).await?)
}

#[test]
#[ignore = "needs the lab"]
fn preloaded_images_are_in_containerd_before_the_first_command_or_the_boot_fails() -> Result<()> {
    Host::run("preload", async |host| {
        let backend = host.backend(json!({"loadBalancer": {"enabled": false}}))?;
        backend.ensure_cluster(&NEW).await?;
        let absent = create(&*backend, "absent", json!({"preloadImages": ["localhost/absent:1"]}), SUCCEED).await;
        let absent = absent.unwrap_err();
        assert_eq!(absent.kind, ErrorKind::ImageUnavailable);
        assert!(absent.message.contains("localhost/absent:1"), "{absent}");
        assert_eq!(host.census()?[0], 0);

        let wanted = [images::HAPROXY, images::idle_node()?];
        let settings = json!({"preloadImages": wanted});
        let has = |image| format!("ctr --namespace k8s.io images check --quiet | grep -x {image}");
        let command = format!("{} && {SUCCEED}", wanted.map(has).join(" && "));
        host.set_fault(|request| match request.method == "PUT" && request.path.contains("images") {
            true => Verdict::DropReply,
            false => Verdict::Forward,
        });
        create(&*backend, "good", settings.clone(), &command).await.unwrap_err();
        host.set_fault(|_| Verdict::Forward);
        let good = create(&*backend, "good", settings, &command).await?;
        assert_eq!(outcome(&*backend, &good).await?, BootProgress::Succeeded);
        assert_eq!(host.cli(&["exec", &good.hostname, "ls", "/var/lib/capstan/images"])?, "");

        let broken_client = json!([{"hostPath": "/dev/null", "containerPath": "/usr/bin/ctr"}]);
        let settings = json!({"preloadImages": [images::HAPROXY], "extraMounts": broken_client});
        let bad = create(&*backend, "bad", settings, SUCCEED).await?;
        assert_eq!(outcome(&*backend, &bad).await?, BootProgress::Failed);
        assert!(backend.boot_log(&bad).await?.contains("containerd did not take spec.podman.preloadImages"));
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn containerd_and_the_users_commands_get_the_proxy_and_the_clusters_exceptions() -> Result<()> {
    const PROXY: &str = r#"http://user:p%40%h"\s$x@127.0.0.1:3128"#;
    const DIRECT: &str = "localhost,127.0.0.1,10.89.9.0/24,10.96.0.0/12,.example, other.test";
    Host::run("node-proxy", async |host| {
        let mut credentials = credentials(&host.proxy);
        credentials.insert("node-https-proxy".into(), format!("{PROXY}\n").into());
        credentials.insert("node-no-proxy".into(), ".example, other.test".into());
        let settings = json!({"network": {"cidr": "10.89.9.0/24"}, "loadBalancer": {"enabled": false}});
        let backend = open(&host.cluster_id, settings, &credentials, None)?;
        backend.ensure_cluster(&NEW).await?;
        let machine = create(&*backend, "one", json!({}), &format!("env >/run/seen; {SUCCEED}")).await?;
        assert_eq!(outcome(&*backend, &machine).await?, BootProgress::Succeeded);

        let of_containerd = r"systemctl start containerd; tr '\0' '\n' </proc/$(pidof containerd)/environ";
        for script in ["cat /run/seen", of_containerd] {
            let environment = host.cli(&["exec", &machine.hostname, "sh", "-c", script])?;
            let mut found: Vec<_> = environment.lines().filter(|it| it.to_lowercase().contains("_proxy=")).collect();
            found.sort_unstable();
            let expected = [("HTTPS_PROXY", PROXY), ("NO_PROXY", DIRECT), ("https_proxy", PROXY), ("no_proxy", DIRECT)];
            assert_eq!(found, expected.map(|(name, value)| format!("{name}={value}")));
        }
        Ok(())
    })
}
