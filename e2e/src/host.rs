//! What the machine must allow before nodes can run on it.

use std::fs;

use anyhow::{Context, Result, ensure};

const INOTIFY_LIMIT: &str = "/proc/sys/fs/inotify/max_user_instances";
/// A control-plane node holds 27, and a worker 14. All count against root's one limit.
const INOTIFY_FOR_A_NODE: usize = 30;
const INOTIFY_FOR_THE_HOST: usize = 32;
/// What Cluster API's book advises for its Docker provider.
const ADVISED_INOTIFY_LIMIT: usize = 8192;

/// Fails, saying what to change, unless this many nodes fit. The management cluster's is one of them.
pub fn require_room_for(nodes: usize) -> Result<()> {
    let limit = fs::read_to_string(INOTIFY_LIMIT).with_context(|| format!("cannot read {INOTIFY_LIMIT}"))?;
    require_inotify(limit.trim().parse()?, nodes)
}

/// Past the limit, systemd and the kubelet exit with no better word than "too many open files".
fn require_inotify(limit: usize, nodes: usize) -> Result<()> {
    let needed = INOTIFY_FOR_THE_HOST + nodes * INOTIFY_FOR_A_NODE;
    let advised = needed.max(ADVISED_INOTIFY_LIMIT);
    ensure!(
        needed <= limit,
        "{nodes} nodes need {needed} inotify instances, and this machine allows {limit}; \
         run `sudo sysctl fs.inotify.max_user_instances={advised}`"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_default_fits_the_smallest_demo_and_no_larger_one() {
        require_inotify(128, 3).unwrap();
        assert_eq!(
            require_inotify(128, 5).unwrap_err().to_string(),
            "5 nodes need 182 inotify instances, and this machine allows 128; \
             run `sudo sysctl fs.inotify.max_user_instances=8192`"
        );
    }

    #[test]
    fn the_advice_is_always_enough() {
        assert!(require_inotify(8192, 400).unwrap_err().to_string().ends_with("=12032`"));
    }
}
