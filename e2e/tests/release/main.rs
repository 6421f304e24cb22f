//! The images of an optimised release, for each architecture.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod image;

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use capstan_lab::command::Run;
use capstan_lab::release::{self, Stamp};
use capstan_lab::tools::{self, Architecture, IN_IMAGES, Profile};
use capstan_lab::{cmd, images, netns, progress, wait};
use serde_json::json;

use self::image::Unpacked;

const API_SERVER: &str = "api.capstan.test";

#[test]
#[ignore = "needs the lab"]
fn each_program_starts_alone_in_its_image_on_each_architecture() -> Result<()> {
    netns::require_isolated()?;
    let built = images::work_folder()?;
    release::write(built.path(), Profile::Release, &Stamp::default())?;
    release::write_ccm(built.path(), Profile::Release, &Stamp::default())?;
    let _dns = name_server(built.path())?;

    for name in IN_IMAGES {
        for architecture in Architecture::ALL {
            progress!("{name} on {}", architecture.name());
            let image = Unpacked::new(&built.path().join(format!("images/{name}.tar")), architecture)?;
            assert_eq!(image.name, format!("localhost/{name}:{}", release::VERSION));
            assert_eq!(image.files, ["etc/ssl/certs/ca-certificates.crt", "manager", &format!("usr/bin/{name}")]);
            let version = image.command()?.arg("--version").text()?;
            assert_eq!(version.trim(), format!("{name} {}", &release::VERSION[1..]));
            require_call_by_name(&image, name)?;
        }
    }
    Ok(())
}

/// A static program can lose name resolution, and a cross-compiled one its cryptography.
fn require_call_by_name(image: &Unpacked, name: &str) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let server = format!("https://{API_SERVER}:{}", listener.local_addr()?.port());
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": server}}],
        "users": [{"name": "it", "user": {}}],
    });
    image.write("kubeconfig", &kubeconfig.to_string())?;
    image.write("etc/resolv.conf", "nameserver 127.0.0.1\n")?;

    let mut command = image.command()?;
    if name == "capstan-ccm" {
        image.write("credentials/token", "none")?;
        image.write("credentials/url", &server)?;
        image.write("config.yaml", "{clusterID: it, hetzner: {}}")?;
        command.args(["--config=/config.yaml", "--credentials-dir=/credentials"]);
    }
    let _program = Running(command.env("KUBECONFIG", "/kubeconfig").spawn()?);
    let (connection, _) = wait::until("a call to the API server", 60, || listener.accept().context("there is none"))?;
    let mut hello = [0; 4096];
    let length = connection.peek(&mut hello)?;
    assert!(String::from_utf8_lossy(&hello[..length]).contains(API_SERVER), "it sent no TLS greeting");
    Ok(())
}

fn name_server(folder: &Path) -> Result<Running> {
    let corefile = folder.join("Corefile");
    fs::write(&corefile, format!(".:53 {{\n hosts /dev/null {{\n 127.0.0.1 {API_SERVER}\n }}\n}}\n"))?;
    Ok(Running(cmd!(tools::coredns(tools::NEW_KUBERNETES)?, "-conf", corefile).stdout(Stdio::null()).spawn()?))
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
