//! What each version's own kubeadm says of the configurations that we render for it.

use anyhow::{Context, Result};
use capstan_lab::tools;
use serde_json::json;

use crate::fixture::{self, CLOUD_CONFIG, EXTERNAL_ETCD, ROLES};
use crate::node;

#[test]
#[ignore = "needs the lab"]
fn each_kubeadm_accepts_every_field_in_every_role() -> Result<()> {
    for version in tools::kubernetes_versions() {
        for (title, text) in [("every field", CLOUD_CONFIG), ("external etcd", EXTERNAL_ETCD)] {
            for role in ROLES {
                let mut spec = fixture::spec(text, role);
                spec["capstan"] = json!({"kubeProxyConfiguration": {"conntrack": {"maxPerCore": 0}}});
                let config = node::read_one(&fixture::render_for(&spec, role, version, "test")?.value)?;
                let configuration = node::file(&config, node::kubeadm_path(role))?;
                // kubeadm checks that a discovery file exists.
                let configuration = configuration.replace("/etc/kubernetes/discovery.conf", "/dev/null");
                let validate = |content: &str| node::kubeadm_config_of(version, &["validate", "--config"], content);
                validate(&configuration).with_context(|| format!("{version}, {title}, {role:?}"))?;

                let misspelt = validate(&configuration.replace("\nkind: ", "\nmisspelt: 1\nkind: ")).unwrap_err();
                assert!(misspelt.to_string().contains("misspelt"), "{version}: {misspelt}");
            }
        }
    }
    Ok(())
}
