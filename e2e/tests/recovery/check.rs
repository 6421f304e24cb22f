use anyhow::Result;
use capstan_lab::check::Report;
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::tools;

use crate::store::{SECRET_KEY, Store};

/// The store's Secret is in the management cluster, and not in the manifest.
fn check(cluster: &Cluster) -> Result<Report> {
    Report::of(&cluster.objects, cluster.lab.command(tools::workspace_binary("capstan")?))
}

#[test]
#[ignore = "needs the lab"]
fn capstan_check_finds_a_wrong_key_or_bucket_before_anything_is_made() -> Result<()> {
    scenario::run("check", Shape::new(1, 0), |cluster| {
        let store = Store::start(&cluster.lab)?;
        store.configure(cluster)?;
        let report = check(cluster)?;
        report.require_no_failure()?;
        assert!(report.topics("passed").contains(&"store"), "{report}");

        store.set_key(cluster, "another-secret-key")?;
        check(cluster)?.require_failure("store", "listing the bucket etcd")?;

        store.set_key(cluster, SECRET_KEY)?;
        let settings = &mut cluster.object("CapstanControlPlane")?["spec"]["capstan"]["etcd"]["snapshots"]["store"];
        settings["bucket"] = "missing".into();
        check(cluster)?.require_failure("store", "listing the bucket missing")
    })
}
