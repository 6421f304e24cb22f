//! Debian 13 with its own Podman, under QEMU's emulation, on a link of the lab's network namespace.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::{Result, ensure};
use capstan_lab::command::{Run, tail};
use capstan_lab::lab::Lab;
use capstan_lab::tools::{self, Architecture, apt};
use capstan_lab::{cmd, images, progress};
use capstan_pki::{Authority, KeyAlgorithm};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Where the host's clusters go. The lab has a route to it.
pub const CLUSTER_RANGE: &str = "10.250.1.0/24";
const GATEWAY: &str = "10.250.0.1";
const ADDRESS: &str = "10.250.0.2";
const LINK: &str = "emulated";
const PACKAGES: &str =
    "btrfs-progs,crun,dbus,dmsetup,iproute2,linux-image-cloud-amd64,netavark,nftables,podman,socat,systemd-sysv,udev";
const KERNEL_ARGUMENTS: &str =
    "root=/dev/vda rw console=ttyS0 quiet mitigations=off net.ifnames=0 systemd.wants=lab.service";

pub struct Vm {
    lab: Lab,
    qemu: Child,
    folder: TempDir,
}

impl Vm {
    /// Powers on a host that has these images of the lab's.
    pub fn start(lab: &Lab, images: &[&str]) -> Result<Self> {
        ensure!(Architecture::of_this_machine()? == Architecture::Amd64, "this test needs an amd64 machine");
        apt::ensure(apt::VIRTUAL_MACHINE)?;
        apt::ensure(apt::DOWNLOADS)?;
        let system = tools::debian_root("an emulated host", PACKAGES)?;
        let folder = images::work_folder()?;
        write_certificates(folder.path())?;
        write_disks(&system, folder.path(), images)?;

        for step in [
            format!("tuntap add {LINK} mode tap"),
            format!("address add {GATEWAY}/30 dev {LINK}"),
            format!("link set {LINK} up"),
            format!("route add {CLUSTER_RANGE} via {ADDRESS}"),
        ] {
            lab.command("ip").args(step.split(' ')).run()?;
        }
        let mut qemu = lab.command("qemu-system-x86_64");
        // Programs use the vector instructions of a later processor, which are the slowest to emulate.
        qemu.args(["-accel", "tcg,thread=multi", "-cpu", "Westmere", "-smp", "2", "-m", "4096"]);
        qemu.args(["-nodefaults", "-display", "none", "-serial", "stdio", "-device", "virtio-rng-pci"]);
        qemu.args(["-nic", &format!("tap,ifname={LINK},script=no,downscript=no,model=virtio-net-pci")]);
        qemu.arg("-kernel").arg(system.join("vmlinuz"));
        qemu.arg("-initrd").arg(system.join("initrd.img"));
        qemu.args(["-append", KERNEL_ARGUMENTS]);
        for disk in ["root", "storage"] {
            qemu.args(["-drive", &format!("file={disk}.img,format=raw,if=virtio,cache=unsafe")]);
        }
        let console = File::create(folder.path().join("console"))?;
        qemu.current_dir(&folder).stdin(Stdio::null()).stdout(console.try_clone()?).stderr(console);
        Ok(Self { lab: lab.clone(), qemu: qemu.spawn()?, folder })
    }

    /// What its Podman says of itself and the host.
    pub fn info(&self) -> Result<Value> {
        let mut curl = self.lab.command("curl");
        curl.current_dir(&self.folder).args(["--silent", "--show-error", "--fail", "--max-time", "60"]);
        curl.args(["--cacert", "ca.crt", "--cert", "tls.crt", "--key", "tls.key"]);
        curl.arg(format!("{}/v4.0.0/libpod/info", url())).json()
    }

    pub fn credentials(&self, name: &str) -> Result<Value> {
        let mut data = json!({"url": url()});
        for file in ["ca.crt", "tls.crt", "tls.key"] {
            data[file] = fs::read_to_string(self.file(file))?.into();
        }
        Ok(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}))
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        let _ = self.qemu.kill().and_then(|()| self.qemu.wait());
        let _ = self.lab.command("ip").args(["link", "delete", LINK]).run();
        let console = fs::read(self.file("console")).unwrap_or_default();
        progress!("The host's console ended with:\n{}", tail(&String::from_utf8_lossy(&console), 15));
    }
}

fn url() -> String {
    format!("https://{ADDRESS}:8443")
}

fn write_certificates(folder: &Path) -> Result<()> {
    let algorithm = KeyAlgorithm::EcdsaP256;
    let now = Timestamp::now();
    let lifetime = SignedDuration::from_hours(12);
    let ca = capstan_pki::generate_ca("podman", algorithm, 1, now)?;
    let authority = Authority::load(&ca, now)?;
    let server = authority.issue_server("podman", &[ADDRESS], algorithm, lifetime, now)?;
    let client = authority.issue_client("capstan", &[], algorithm, lifetime, now)?;
    for (name, pair) in [("ca", &ca), ("server", &server), ("tls", &client)] {
        fs::write(folder.join(format!("{name}.crt")), &pair.cert)?;
        fs::write(folder.join(format!("{name}.key")), &pair.key)?;
    }
    Ok(())
}

fn write_disks(system: &Path, folder: &Path, images: &[&str]) -> Result<()> {
    let root = folder.join("root");
    cmd!("cp", "--archive", system, root).run()?;
    fs::create_dir(root.join("etc/lab"))?;
    for file in ["ca.crt", "server.crt", "server.key"] {
        fs::copy(folder.join(file), root.join("etc/lab").join(file))?;
    }
    let unit = include_str!("guest/lab.service").replace("@ADDRESS@", ADDRESS).replace("@GATEWAY@", GATEWAY);
    for (path, content) in [
        ("etc/lab/start", include_str!("guest/start")),
        ("etc/systemd/system/lab.service", &unit),
        ("etc/containers/storage.conf", include_str!("guest/storage.conf")),
        ("etc/containers/containers.conf", include_str!("guest/containers.conf")),
    ] {
        fs::write(root.join(path), content)?;
    }
    for image in images {
        images::copy_to_store(image, &root.join("var/lib/images"))?;
    }
    cmd!("mke2fs", "-q", "-t", "ext4", "-d", root, folder.join("root.img"), "6G").run()?;
    Ok(File::create(folder.join("storage.img"))?.set_len(8 << 30)?)
}
