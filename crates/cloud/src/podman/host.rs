//! What the Podman host is like, where that changes how a machine is made.

use serde::Deserialize;

use super::Podman;
use crate::{ErrorKind, Result};

const POOLED_FILE_SYSTEMS: [&str; 2] = ["btrfs", "zfs"];

#[derive(Deserialize)]
pub struct Info {
    pub host: Host,
    #[serde(default)]
    pub store: Store,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    pub arch: String,
    pub cpus: u64,
    pub mem_total: u64,
    cgroup_version: String,
    pub security: Security,
}

#[derive(Deserialize)]
pub struct Security {
    pub rootless: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Store {
    graph_driver_name: String,
    graph_status: Option<DriverStatus>,
}

#[derive(Deserialize)]
struct DriverStatus {
    #[serde(rename = "Backing Filesystem")]
    file_system: Option<String>,
}

impl Host {
    pub fn has_cgroup_v1(&self) -> bool {
        self.cgroup_version == "v1"
    }
}

impl Store {
    /// On these file systems the kubelet finds its disk by the device's name, and exits if that is missing. A privileged
    /// container gets the host's devices, but not the links in `/dev/mapper` that name an encrypted one.
    pub fn needs_device_mapper(&self) -> bool {
        let file_system = self.graph_status.as_ref().and_then(|status| status.file_system.as_deref());
        POOLED_FILE_SYSTEMS.iter().any(|pooled| self.graph_driver_name == *pooled || file_system == Some(pooled))
    }
}

impl Podman {
    pub(super) async fn info(&self) -> Result<&Info> {
        self.info.get_or_try_init(|| self.client.get("/info")).await
    }

    pub(super) async fn require_root(&self) -> Result<()> {
        if self.info().await?.host.security.rootless {
            let problem = "this Podman runs rootless, so nothing outside it could reach the cluster's endpoint";
            return Err(ErrorKind::InvalidCredentials.with(problem));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn btrfs_and_zfs_need_the_mapper_as_a_driver_or_below_one() {
        let needs_it = |driver: &str, status: Value| {
            let store = json!({"graphDriverName": driver, "graphStatus": status});
            from_value::<Store>(store).unwrap().needs_device_mapper()
        };
        assert!(needs_it("btrfs", json!({"Build Version": "Btrfs v6.2"})));
        assert!(needs_it("overlay", json!({"Backing Filesystem": "btrfs"})));
        assert!(needs_it("overlay", json!({"Backing Filesystem": "zfs"})));
        assert!(!needs_it("overlay", json!({"Backing Filesystem": "extfs"})));
        assert!(!needs_it("vfs", Value::Null));
    }
}
