//! Settings under which a control plane survives a processor that is ten or more times slower than its clock.

use serde_json::{Value, json};

const SECONDS: u64 = 1800;
const PATCHES: &str = "/etc/kubernetes/patches";

/// Waits longer, turns probes and leader election off, and uses keys that are quicker to make.
pub fn allow_for_emulation(config: &mut Value) {
    let flags = |flags: &[(&str, &str)]| {
        let flags: Vec<_> = flags.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        json!({"extraArgs": flags})
    };
    let timeouts = json!({
        "controlPlaneComponentHealthCheckSeconds": SECONDS, "kubeletHealthCheckSeconds": SECONDS,
        "kubernetesAPICallSeconds": SECONDS, "etcdAPICallSeconds": SECONDS,
    });
    let step = json!({"timeouts": timeouts, "patches": {"directory": PATCHES}});
    let settings = json!({
        "initConfiguration": step,
        "joinConfiguration": step,
        "clusterConfiguration": {
            "encryptionAlgorithm": "ECDSA-P256",
            "etcd": {"local": flags(&[("heartbeat-interval", "1000"), ("election-timeout", "10000")])},
            "apiServer": flags(&[("etcd-healthcheck-timeout", "60s"), ("etcd-readycheck-timeout", "60s")]),
            "controllerManager": flags(&[("leader-elect", "false"), ("node-monitor-grace-period", "10m")]),
            "scheduler": flags(&[("leader-elect", "false")]),
        },
        "capstan": {"kubeletConfiguration": {"runtimeRequestTimeout": "15m"}},
    });
    json_patch::merge(config, &settings);

    for component in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        let container = json!({"name": component, "livenessProbe": null, "startupProbe": null, "readinessProbe": null});
        let content = json!({"spec": {"containers": [container]}}).to_string();
        let path = format!("{PATCHES}/{component}.json");
        config["files"].as_array_mut().unwrap().push(json!({"path": path, "content": content}));
    }
}
