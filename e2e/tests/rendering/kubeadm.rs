//! What the real kubeadm makes of the files that we write for it.

use std::fs;
use std::path::Path;

use anyhow::Result;
use capstan_api::admission::{self, Change};
use capstan_api::bootstrap::CapstanConfig;
use capstan_lab::command::Run;
use capstan_lab::tools;
use capstan_render::Role;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::{self, render};
use crate::node;

/// Runs one phase of kubeadm in a node's root, as a dry run. The folder then holds what it would write.
fn dry_run(phase: &[&str], configuration: &str, folder: &Path) -> Result<()> {
    fs::copy(tools::kubernetes(tools::NEW_KUBERNETES, "kubeadm")?, folder.join("kubeadm"))?;
    fs::write(folder.join("kubeadm.yaml"), configuration)?;
    let mut command = tools::in_node_root(folder, "env")?;
    command.args(["KUBEADM_INIT_DRYRUN_DIR=/tmp/out", "KUBEADM_JOIN_DRYRUN_DIR=/tmp/out", "./kubeadm"]).args(phase);
    command.args(["--config=kubeadm.yaml", "--dry-run"]).run()
}

fn written(folder: &TempDir, name: &str) -> Result<Value> {
    let files = capstan_lab::cache::files(&folder.path().join("out"))?;
    let file = files.iter().find(|file| file.ends_with(name)).unwrap();
    Ok(serde_yaml::from_str(&fs::read_to_string(file)?)?)
}

/// The command line that kubeadm gives the scheduler.
pub fn scheduler_arguments(configuration: &str) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    dry_run(&["init", "phase", "control-plane", "scheduler"], configuration, folder.path())?;
    Ok(serde_json::from_value(written(&folder, "kube-scheduler.yaml")?["spec"]["containers"][0]["command"].take())?)
}

#[test]
#[ignore = "needs the lab"]
fn the_kubelet_gets_our_settings_and_the_users_patches() -> Result<()> {
    let patches = json!({"directory": "/tmp/patches"});
    // A dry run joins kubeadm's own pretend cluster, which knows this token.
    let discovery = json!({"bootstrapToken": {"token": "abcdef.abcdef0123456789", "unsafeSkipCAVerification": true}});
    let spec = json!({
        "capstan": {"kubeletConfiguration": {"maxPods": 20, "evictionHard": {"memory.available": "5%"}}},
        "initConfiguration": {"patches": patches, "localAPIEndpoint": {"advertiseAddress": "192.0.2.7"}},
        "joinConfiguration": {"patches": patches, "discovery": discovery},
        "files": [{"path": "/tmp/patches/kubeletconfiguration0.yaml", "content": "podPidsLimit: 99"}],
    });
    for (role, command) in [(Role::Init, "init"), (Role::Worker, "join")] {
        let config = node::read_one(&render(&spec, role)?.value)?;
        let folder = tempfile::tempdir()?;
        fs::create_dir(folder.path().join("patches"))?;
        for path in config["write_files"].as_array().unwrap().iter().filter_map(|file| file["path"].as_str()) {
            if let Some(name) = path.strip_prefix("/tmp/") {
                fs::write(folder.path().join(name), node::file(&config, path)?)?;
            }
        }
        // That cluster has another CA than ours.
        let lines = node::file(&config, node::kubeadm_path(role))?.lines();
        let unpinned: Vec<_> = lines.filter(|line| !line.contains("- sha256:")).collect();
        dry_run(&[command, "phase", "kubelet-start"], &unpinned.join("\n"), folder.path())?;

        let kubelet = written(&folder, "config.yaml")?;
        assert_eq!((&kubelet["maxPods"], &kubelet["podPidsLimit"]), (&json!(20), &json!(99)), "{command}");
        assert_eq!(kubelet["evictionHard"], json!({"memory.available": "5%"}));
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn kubeadm_reads_the_kube_proxy_configuration() -> Result<()> {
    let validate = |settings: Value| {
        let spec = json!({"format": "ignition", "capstan": {"kubeProxyConfiguration": settings}});
        let config = serde_json::from_str(&render(&spec, Role::Init)?.value)?;
        node::kubeadm_validate(&crate::ignition::file(&config, "/etc/kubeadm.yml")?)
    };
    validate(json!({"mode": "nftables", "conntrack": {"maxPerCore": 0}}))?;
    assert!(
        format!("{:#}", validate(json!({"conntrack": {"maxPerCore": "many"}})).unwrap_err()).contains("maxPerCore")
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn admission_refuses_the_component_settings_that_kubeadm_refuses() -> Result<()> {
    let kubelet = ("kubeletConfiguration", "kubelet.config.k8s.io/v1beta1", "KubeletConfiguration");
    let proxy = ("kubeProxyConfiguration", "kubeproxy.config.k8s.io/v1alpha1", "KubeProxyConfiguration");
    for ((field, api_version, kind), settings) in [
        (kubelet, "maxPods: 50, syncFrequency: 1m30s, logging: {flushFrequency: 5s}, clusterDNS: [10.96.0.10]"),
        (kubelet, "reservedMemory: [{numaNode: 0, limits: {memory: 1024}}], memoryThrottlingFactor: 0.5"),
        (kubelet, "maxPods: '50'"),
        (kubelet, "maxPods: 1.5"),
        (kubelet, "failSwapOn: 'false'"),
        (kubelet, "shutdownGracePeriod: 30"),
        (kubelet, "shutdownGracePeriod: 1d"),
        (kubelet, "clusterDNS: 10.96.0.10"),
        (kubelet, "systemReserved: {cpu: 1}"),
        (proxy, "ipvs: {strictARP: true, syncPeriod: 0s}, conntrack: {maxPerCore: null}"),
        (proxy, "ipvs: {strictARP: 'true'}"),
        (proxy, "nodePortAddresses: primary"),
    ] {
        let header = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration";
        let component =
            format!("apiVersion: {api_version}\nkind: {kind}\n{}", serde_yaml::to_string(&flow(settings)?)?);
        let verdict = node::kubeadm_validate(&format!("{header}\n---\n{component}"));
        let config: CapstanConfig = serde_json::from_value(json!({"spec": {"capstan": {field: flow(settings)?}}}))?;
        let refusal = admission::check(&config, Change::create()).refusal();
        assert_eq!(refusal.is_some(), verdict.is_err(), "{settings}: {refusal:?}, and kubeadm says {verdict:?}");
    }
    Ok(())
}

fn flow(entries: &str) -> Result<Value> {
    Ok(serde_yaml::from_str(&format!("{{{entries}}}"))?)
}

#[test]
#[ignore = "needs the lab"]
fn kubeadm_reads_v1beta3() -> Result<()> {
    for role in [Role::Init, Role::Worker] {
        let data = fixture::render_for(&fixture::spec(fixture::CLOUD_CONFIG, role), role, "v1.30.0", "test")?;
        let config = node::read_one(&data.value)?;
        // The lab's kubeadm still has this API, but refuses to set up so old a cluster.
        let configuration = node::file(&config, node::kubeadm_path(role))?.replace("v1.30.0", tools::NEW_KUBERNETES);
        assert!(configuration.contains("kubeadm.k8s.io/v1beta3"));
        node::kubeadm_config(&["migrate", "--old-config"], &configuration)?;
    }
    Ok(())
}
