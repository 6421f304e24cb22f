//! SeaweedFS, serving S3 over TLS in the lab's network namespace.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use crate::command::Run;
use crate::kubectl::{items, text};
use crate::lab::{Lab, MANAGEMENT_NETWORK};
use crate::proxy::ADDRESS;
use crate::scenario::Cluster;
use crate::tools::apt;
use crate::{cache, tools, wait};
use anyhow::Result;
use capstan_pki::{Authority, KeyAlgorithm};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::firewall::rejecting;

pub const SECRET_KEY: &str = "lab-secret-key-0123456789";
const ACCESS_KEY: &str = "lab-access-key";
const OWNER: &str = "owner";
pub const PORT: u16 = 8333;
/// The test reads and damages objects through the store's own file interface, not through our client.
const FILES: &str = "http://127.0.0.1:8888/buckets/etcd";

pub struct Store {
    lab: Lab,
    process: Child,
    authority: String,
    folder: TempDir,
}

/// As a control plane names it.
pub fn settings() -> Value {
    json!({"bucket": "etcd", "prefix": "lab", "secretName": "store-credentials"})
}

impl Store {
    pub fn start(lab: &Lab) -> Result<Self> {
        apt::ensure(apt::DOWNLOADS)?;
        let (algorithm, now) = (KeyAlgorithm::EcdsaP256, Timestamp::now());
        let (ca, lifetime) = (capstan_pki::generate_ca("store", algorithm, 31, now)?, SignedDuration::from_hours(720));
        let server =
            Authority::load(&ca, now)?.issue_server("s3", &[&ADDRESS.to_string()], algorithm, lifetime, now)?;
        let keys = json!([{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]);
        let owners_keys = json!([{"accessKey": OWNER, "secretKey": SECRET_KEY}]);
        let users = json!({"identities": [
            {"name": "lab", "credentials": keys, "actions": ["Read", "Write", "List"]},
            {"name": OWNER, "credentials": owners_keys, "actions": ["Admin", "Read", "Write", "List"]},
        ]});

        let folder = tempfile::tempdir_in(lab.file(""))?;
        let mut weed = lab.command(tools::seaweedfs()?);
        weed.args(["server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=256"]);
        weed.args(["-volume.max=30", "-s3", &format!("-s3.ip.bind={ADDRESS}"), &format!("-s3.port={PORT}")]);
        for (flag, content) in [("config", &users.to_string()), ("cert.file", &server.cert), ("key.file", &server.key)]
        {
            fs::write(folder.path().join(flag), content)?;
            weed.arg(format!("-s3.{flag}={flag}"));
        }
        let log = File::create(lab.file("seaweedfs.log"))?;
        let process = weed.current_dir(&folder).stdout(log.try_clone()?).stderr(log).process_group(0).spawn()?;
        fs::write(folder.path().join("ca.crt"), &ca.cert)?;
        let store = Self { lab: lab.clone(), process, authority: ca.cert, folder };
        wait::until("the store to take a file", 120, || store.write("ready", b"yes"))?;
        Ok(store)
    }

    /// Until the lab goes down, which ends its process and removes its folder.
    pub fn leave_running(self) {
        std::mem::forget(self);
    }

    /// Adds snapshots to a manifest that is not applied yet.
    pub fn configure(&self, cluster: &mut Cluster) -> Result<()> {
        let store = settings();
        cluster.object("CapstanControlPlane")?["spec"]["capstan"] = json!({"etcd": {"snapshots": {"store": store}}});
        self.set_key(cluster, SECRET_KEY)
    }

    pub fn set_key(&self, cluster: &Cluster, secret_key: &str) -> Result<()> {
        let url = format!("https://{ADDRESS}:{PORT}");
        let data = json!({"url": url, "access-key": ACCESS_KEY, "secret-key": secret_key, "ca.crt": self.authority});
        let metadata = json!({"name": "store-credentials"});
        cluster
            .management
            .apply(&[json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})])
    }

    /// Lets a `capstan` command reach it with no Secret.
    pub fn give_access<'a>(&self, capstan: &'a mut Command) -> &'a mut Command {
        capstan.arg(format!("--store-url=https://{ADDRESS}:{PORT}"));
        capstan.arg("--store-ca").arg(self.folder.path().join("ca.crt"));
        capstan.env("AWS_ACCESS_KEY_ID", ACCESS_KEY).env("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    }

    /// Runs `work` while only the management cluster can reach the store.
    pub fn without_nodes(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        rejecting(&self.lab, "INPUT", &["!", "--source", MANAGEMENT_NETWORK, "--dport", &PORT.to_string()], work)
    }

    /// Sends an S3 request as the store's owner, signed by curl. Returns the reply's headers and body.
    pub fn as_owner(&self, method: &str, path: &str, headers: &[&str], body: &str) -> Result<String> {
        let mut curl = self.lab.command("curl");
        curl.args(["--silent", "--show-error", "--fail", "--include", "--max-time", "60", "--request", method]);
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &format!("{OWNER}:{SECRET_KEY}")]);
        curl.arg("--cacert").arg(self.folder.path().join("ca.crt"));
        curl.args(["--header", &format!("x-amz-content-sha256: {}", cache::sha256(body.as_bytes()))]);
        curl.args(headers.iter().flat_map(|header| ["--header", header]));
        if !body.is_empty() {
            curl.args(["--header", "Content-Type: application/xml", "--data-binary", body]);
        }
        curl.arg(format!("https://{ADDRESS}:{PORT}/{path}")).text()
    }

    pub fn read(&self, object: &str) -> Result<Vec<u8>> {
        let file = tempfile::NamedTempFile::new()?;
        self.curl(object).arg("--output").arg(file.path()).run()?;
        Ok(fs::read(file)?)
    }

    pub fn write(&self, object: &str, content: &[u8]) -> Result<()> {
        self.curl(object).args(["--form", "file=@-"]).feed(content).map(drop)
    }

    /// The objects beside this snapshot, its own among them.
    pub fn neighbours(&self, snapshot: &str) -> Result<Vec<String>> {
        self.objects(snapshot.rsplit_once('/').map_or("", |(folder, _)| folder))
    }

    /// Those in a folder and in all below it, in order.
    pub fn objects(&self, folder: &str) -> Result<Vec<String>> {
        const IS_FOLDER: u64 = 1 << 31;
        let path = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let listing = self.curl(&path).args(["--header", "Accept: application/json"]).json()?;
        let mut objects = Vec::new();
        for entry in items(&listing["Entries"]) {
            let name = text(&entry["FullPath"]).trim_start_matches("/buckets/etcd/lab/");
            match entry["Mode"].as_u64().unwrap_or_default() & IS_FOLDER {
                0 => objects.push(name.to_owned()),
                _ => objects.extend(self.objects(name)?),
            }
        }
        Ok(objects)
    }

    fn curl(&self, object: &str) -> Command {
        let mut curl = self.lab.command("curl");
        curl.args(["--silent", "--show-error", "--fail", "--max-time", "60"]).arg(format!("{FILES}/lab/{object}"));
        curl
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
