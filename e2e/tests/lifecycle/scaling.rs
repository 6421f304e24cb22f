use anyhow::{Result, ensure};
use capstan_lab::scenario::writer::Writer;
use capstan_lab::scenario::{self, Shape};

use crate::{create, machine_names, scale, settle, timed};

#[test]
#[ignore = "needs the lab"]
fn one_replica_becomes_three_and_then_one() -> Result<()> {
    scenario::run("scaling", Shape::new(1, 0), |cluster| {
        create(cluster, Shape::new(1, 0))?;
        let first = machine_names(cluster)?;
        let writer = Writer::start(&cluster.kubeconfig()?)?;
        for replicas in [3, 1] {
            timed(&format!("Scaling to {replicas}"), || {
                scale(cluster, replicas)?;
                settle(cluster, Shape::new(replicas, 0))
            })?;
            cluster.require_etcd_voters(replicas)?;
        }
        writer.finish()?;
        ensure!(machine_names(cluster)? != first, "the oldest Machine, which led etcd, is the one that stayed");
        let parts = cluster.management.list("capstanconfigs,capstanmachines")?;
        ensure!(parts.len() == 2, "one Machine has {} configs and infrastructure machines", parts.len());
        Ok(())
    })
}
