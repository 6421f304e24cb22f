//! Upstream's providers, as clusterctl repositories and images made from their source.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::Lab;
use crate::command::Run;
use crate::images::{self, Archive, Image};
use crate::tools::{self, CLUSTER_API_VERSION};
use crate::{cache, cmd, kubectl};

pub struct Upstream {
    /// Its flag in clusterctl.
    role: &'static str,
    name: &'static str,
    clusterctl_type: &'static str,
    /// Its folder in Cluster API's module.
    package: &'static str,
    pub image: &'static str,
}

pub const CORE: Upstream = Upstream {
    role: "core",
    name: "cluster-api",
    clusterctl_type: "CoreProvider",
    package: "core",
    image: "localhost/cluster-api-controller:lab",
};
pub const KUBEADM_BOOTSTRAP: Upstream = Upstream {
    role: "bootstrap",
    name: "kubeadm",
    clusterctl_type: "BootstrapProvider",
    package: "bootstrap/kubeadm",
    image: "localhost/kubeadm-bootstrap-controller:lab",
};
pub const KUBEADM_CONTROL_PLANE: Upstream = Upstream {
    role: "control-plane",
    name: "kubeadm",
    clusterctl_type: "ControlPlaneProvider",
    package: "controlplane/kubeadm",
    image: "localhost/kubeadm-control-plane-controller:lab",
};

impl Upstream {
    /// The flag that names it to `clusterctl init` and `clusterctl delete`.
    pub fn flag(&self) -> String {
        format!("--{}={}:{CLUSTER_API_VERSION}", self.role, self.name)
    }

    /// Writes its repository, and returns its entry in clusterctl's configuration.
    pub fn repository(&self, lab: &Lab) -> Result<Value> {
        let label = if self.role == CORE.role { self.name.to_owned() } else { format!("{}-{}", self.role, self.name) };
        let (source, folder) =
            (tools::cluster_api_source()?, lab.file("upstream").join(label).join(CLUSTER_API_VERSION));
        let tree = source.join(self.package).join("config/default");
        let mut components = String::new();
        for mut object in kubectl::parse(&cmd!(tools::kustomize()?, "build", tree).text()?)? {
            if let Some(container) = object.pointer_mut("/spec/template/spec/containers/0") {
                container["image"] = self.image.into();
                container["imagePullPolicy"] = "Never".into();
                // Upstream's one-second probe and lack of a request get it killed when nodes boot beside it.
                container["livenessProbe"]["timeoutSeconds"] = 10.into();
                container["readinessProbe"]["timeoutSeconds"] = 10.into();
                container["resources"] = json!({"requests": {"cpu": "100m"}});
            }
            // JSON is YAML that every parser reads alike.
            components += &format!("---\n{object}\n");
        }
        let file = folder.join(format!("{}-components.yaml", self.role));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("metadata.yaml"), fs::read(source.join("metadata.yaml"))?)?;
        fs::write(&file, components)?;
        Ok(json!({"name": self.name, "type": self.clusterctl_type, "url": file}))
    }
}

/// An archive of images, each of which runs one program as `/manager`.
pub fn image_archive(what: &str, programs: &[(&str, PathBuf)]) -> Result<PathBuf> {
    let image = |layers| Image::new(layers).entrypoint("/manager").thrifty_with_cores();
    let name = format!("management-images-{}", images::recipe(&format!("{programs:?} {:?}", image(Vec::new()))));
    let folder = cache::entry(&name, &format!("the images of {what}"), |folder| {
        let mut archive = Archive::new(folder)?;
        for (name, program) in programs {
            let root = tempfile::tempdir_in(folder)?;
            images::empty_root(root.path())?;
            images::place(program, root.path(), "/manager")?;
            let layer = archive.layer(root.path())?;
            archive.add(&image(vec![layer]), &[name])?;
        }
        archive.write(&folder.join("images.tar"))
    })?;
    Ok(folder.join("images.tar"))
}
