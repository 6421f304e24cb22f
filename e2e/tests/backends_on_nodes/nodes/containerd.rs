//! The routed flavors' edit of containerd's configuration, on the shapes that node images have.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{items, text};
use capstan_lab::scenario::Cluster;
use capstan_lab::{images, shipped, tools};
use serde_json::json;

pub const CONFIG: &str = "/etc/containerd/config.toml";
const SCRIPT: &str = "/etc/containerd/use-routed-network.sh";
pub const IN_A_CONTAINER: &str =
    "restrict_oom_score_adj = true\ndisable_hugetlb_controller = true\ndisable_apparmor = true";
pub const CONFIG_KINDS: [&str; 2] = ["CapstanControlPlane", "CapstanConfigTemplate"];

/// The tables of image-builder's `ansible/roles/containerd/templates/etc/containerd/config.toml`: none is `cni`.
const IMAGE_BUILDER_2: &str = r#"# Comments come first.
version = 2
imports = ["/etc/containerd/conf.d/*.toml"]
[plugins]
  [plugins."io.containerd.grpc.v1.cri"]
    sandbox_image = "localhost/pause:1"
  [plugins."io.containerd.grpc.v1.cri".registry]
    config_path = "/etc/containerd/certs.d"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
"#;
const IMAGE_BUILDER_3: &str = r#"version = 3
imports = ["/etc/containerd/conf.d/*.toml"]
[plugins]
  [plugins.'io.containerd.cri.v1.images'.pinned_images]
    sandbox = "localhost/pause:1"
  [plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc]
    runtime_type = 'io.containerd.runc.v2'
"#;

/// Gives the cluster's machines a configuration of image-builder's shape, with what a node in a container needs.
pub fn configure_as_image_builder(cluster: &mut Cluster) -> Result<()> {
    let pause = images::expected_name(tools::NEW_KUBERNETES, "pause")?;
    let content = IMAGE_BUILDER_2.replace("\"localhost/pause:1\"", &format!("{pause:?}\n{IN_A_CONTAINER}"));
    for kind in CONFIG_KINDS {
        let files = shipped::config_spec(cluster.object(kind)?).and_then(|spec| spec["files"].as_array_mut());
        files.with_context(|| format!("the {kind} has no files"))?.push(json!({"path": CONFIG, "content": content}));
    }
    Ok(())
}

/// The script, which every config that runs it must have alike.
fn shipped_script() -> Result<String> {
    let mut scripts = Vec::new();
    for (file, spec) in shipped::config_specs()? {
        let script = items(&spec["files"]).iter().find(|file| file["path"] == SCRIPT);
        let is_run = items(&spec["preKubeadmCommands"]).contains(&json!(format!("sh {SCRIPT}")));
        assert_eq!(script.is_some(), is_run, "{file}");
        assert!(is_run || !file.contains("-routed"), "{file} does not run the script");
        scripts.extend(script.map(|script| text(&script["content"]).to_owned()));
    }
    scripts.dedup();
    assert_eq!(scripts.len(), 1, "{scripts:#?}");
    Ok(scripts.remove(0))
}

/// The nodes' system, with this containerd and an `/etc/containerd` of its own.
struct System(tempfile::TempDir);

impl System {
    fn with(containerd: &Path) -> Result<Self> {
        let folder = images::work_folder()?;
        images::place(containerd, folder.path(), "/bin/containerd")?;
        fs::create_dir_all(folder.path().join("etc/conf.d"))?;
        fs::write(folder.path().join("script"), shipped_script()?)?;
        Ok(Self(folder))
    }

    fn write(&self, name: &str, content: &str) -> Result<()> {
        Ok(fs::write(self.0.path().join("etc").join(name), content)?)
    }

    fn run(&self, command: &str) -> Result<String> {
        let script = format!("mount --bind /tmp/etc /etc/containerd; PATH=/tmp/bin:$PATH; {command}");
        tools::in_node_root(self.0.path(), "sh")?.args(["-ec", &script]).text()
    }

    /// Requires that the template is all that the script changes in containerd's own reading, however often it runs.
    fn require_only_the_template_is_set(&self, config: &str) -> Result<()> {
        self.write("config.toml", config)?;
        let before = self.run("containerd config dump")?;
        let after = self.run("sh /tmp/script; sh /tmp/script; containerd config dump")?;
        let changed = after.lines().zip(before.lines()).filter(|(after, before)| after != before);
        let changed: Vec<_> = changed.map(|(after, _)| after.trim().replace('\'', "\"")).collect();
        assert_eq!(changed, [r#"conf_template = "/etc/containerd/routed.conflist.template""#], "{config}");
        Ok(())
    }
}

fn debians_containerd() -> Result<System> {
    System::with(&tools::node_root()?.join("usr/bin/containerd"))
}

#[test]
#[ignore = "needs the lab"]
fn containerd_1_gets_the_template_with_or_without_a_cni_table() -> Result<()> {
    let system = debians_containerd()?;
    let debians = fs::read_to_string(tools::node_root()?.join("etc/containerd/config.toml"))?;
    for config in [IMAGE_BUILDER_2, IMAGE_BUILDER_2.trim_end(), &debians, &system.run("containerd config default")?] {
        system.require_only_the_template_is_set(config)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn containerd_2_gets_the_template_in_each_version_of_its_configuration() -> Result<()> {
    let system = System::with(&tools::containerd_2()?)?;
    let with_table =
        format!("{IMAGE_BUILDER_3}  [plugins.'io.containerd.cri.v1.runtime'.cni]\n    conf_template = ''\n");
    for config in [IMAGE_BUILDER_2, IMAGE_BUILDER_3, &with_table, &system.run("containerd config default")?] {
        system.require_only_the_template_is_set(config)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn containerd_without_the_template_stops_the_boot_and_says_why() -> Result<()> {
    let system = debians_containerd()?;
    let failure = || format!("{:#}", system.run("sh /tmp/script").unwrap_err());
    assert!(failure().contains("must exist and say version = 2, 3 or 4"), "{}", failure());

    // Docker's package of containerd comes so.
    system.write("config.toml", "disabled_plugins = [\"cri\"]\n")?;
    assert!(failure().contains("must exist and say version = 2, 3 or 4"), "{}", failure());

    // Before containerd 2, an import replaces a plugin's whole section.
    system.write("config.toml", IMAGE_BUILDER_2)?;
    system.write("conf.d/own.toml", "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\"]\nenable_cdi = true\n")?;
    assert!(failure().contains("a file that it imports may override it"), "{}", failure());
    Ok(())
}
