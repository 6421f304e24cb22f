//! Images that go from the Podman host into a machine before it boots.

use super::Podman;
use super::client::escape;
use super::containers::{Container, File};
use crate::Result;

/// Podman unpacks the images' archive here, and the script packs it again for containerd.
const FOLDER: &str = "/var/lib/capstan/images";
const SCRIPT: &str = "/var/lib/capstan/images/.import";
/// cloud-init's last stage runs kubeadm.
const DROP_IN: &str = "/etc/systemd/system/cloud-final.service.d/capstan-images.conf";

impl Podman {
    /// The images pass through the operator as a stream.
    pub(super) async fn preload(&self, container: &Container, images: &[String]) -> Result<()> {
        if images.is_empty() {
            return Ok(());
        }
        let needs_containerd = "[Unit]\nWants=containerd.service\nAfter=containerd.service";
        let drop_in = format!("{needs_containerd}\n[Service]\nExecStartPre=/bin/sh {SCRIPT}\n");
        let files = [
            File { path: SCRIPT, mode: 0o644, content: include_bytes!("import-images.sh") },
            File { path: DROP_IN, mode: 0o644, content: drop_in.as_bytes() },
        ];
        self.upload(container, &files).await?;

        let references: String = images.iter().map(|image| format!("&references={}", escape(image))).collect();
        let export = format!("/images/export?format=docker-archive{references}");
        let import = format!("/containers/{}/archive?path={}&copyUIDGID=false", container.id, escape(FOLDER));
        self.client.relay(&export, &import).await
    }
}
