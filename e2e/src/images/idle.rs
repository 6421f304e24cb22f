//! A machine for tests that need many and no Kubernetes. It ignores its user data, reports success and sleeps.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;

use super::{Archive, Image, scratch};

pub const NAME: &str = "localhost/capstan-idle-node:latest";
pub const INIT: &str = "#!/usr/bin/sh
mkdir -p /run/cluster-api /run/cloud-init
: >/run/cloud-init/instance-data.json
: >/run/cluster-api/bootstrap-success.complete
exec sleep infinity
";

pub fn build(work: &Path, archive: &mut Archive) -> Result<Image> {
    let root = work.join("idle");
    scratch::from_node_root(&root, &["/usr/bin/sh", "/usr/bin/mkdir", "/usr/bin/sleep", "/usr/bin/ip"])?;
    fs::create_dir_all(root.join("sbin"))?;
    fs::write(root.join("sbin/init"), INIT)?;
    fs::set_permissions(root.join("sbin/init"), Permissions::from_mode(0o755))?;
    Ok(Image::new(vec![archive.layer(&root)?]))
}
