//! What is remembered between passes. It only saves work, so a restart may lose it.

use std::time::{Duration, Instant};

use capstan_runtime::Key;
use jiff::Timestamp;

use super::certificates::Readings;
use super::content::Comparison;
use super::pacing::Held;
use super::restore::Verification;
use super::secrets::Checked;
use super::upkeep::Versions;
use super::{snapshots, space};
use crate::plan::Step;
use crate::workload::etcd::{Connections, Credential};

const SHORTEST_POLL: Duration = Duration::from_secs(2);
const LONGEST_POLL: Duration = Duration::from_secs(60);
const FAILURE_HOLD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Memory {
    pub cluster: Option<Key>,
    pub credential: Option<Credential>,
    /// Kept only while machines come and go, when passes follow one another closely.
    pub etcd_connections: Connections,
    pub certificates: Option<Checked>,
    /// When the certificate in this version of the kubeconfig Secret is to be renewed.
    pub kubeconfig: Option<(Option<String>, Timestamp)>,
    /// The generation of the control plane and the versions of each replica's objects, when last they agreed.
    pub in_step: Vec<Versions>,
    pub addons: Option<AddonCheck>,
    /// The generation of the control plane that `kubeadm-config` was last found to follow.
    pub followed_generation: Option<i64>,
    pub certificate_readings: Readings,
    pub content: Option<Comparison>,
    pub held: Held,
    pub snapshots: snapshots::State,
    pub space: space::State,
    pub verification: Verification,
    /// Since when the workload cluster has been out of sight.
    lost_at: Option<Timestamp>,
    last_step: Option<Step>,
    polling_since: Option<Instant>,
    failure: Option<(String, Instant)>,
}

/// The last look at kube-proxy and CoreDNS.
pub struct AddonCheck {
    /// The control plane's generation, and its two annotations that skip an add-on.
    pub inputs: (Option<i64>, [bool; 2]),
    pub at: Instant,
    pub refusal: Option<String>,
}

impl Memory {
    pub fn reached_workload(&mut self) {
        self.lost_at = None;
    }

    /// When the workload cluster went out of sight: its watches saw it until they failed, which starts a pass.
    pub fn lost_workload(&mut self, now: Timestamp) -> Timestamp {
        *self.lost_at.get_or_insert(now)
    }

    /// Notes how a pass ended, and says whether that is news.
    pub fn ended_with(&mut self, step: &Step) -> bool {
        self.last_step.replace(step.clone()).as_ref() != Some(step)
    }

    /// How soon to look again at something that has no watch: soon at first, then less often while it stays stuck.
    pub fn poll_delay(&mut self) -> Duration {
        (self.polling_since.get_or_insert_with(Instant::now).elapsed() / 20).clamp(SHORTEST_POLL, LONGEST_POLL)
    }

    pub fn reset_polling(&mut self) {
        self.polling_since = None;
    }

    /// The failure to show in status. Writing status starts another pass, so a text that differed at every try would
    /// defeat the back-off.
    pub fn steady_failure(&mut self, failure: Option<String>) -> Option<String> {
        let held = self.failure.take().filter(|(_, since)| since.elapsed() < FAILURE_HOLD);
        self.failure = failure.map(|text| held.unwrap_or((text, Instant::now())));
        self.failure.as_ref().map(|(text, _)| text.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_keeps_its_first_text_until_it_ends() {
        let mut memory = Memory::default();
        let mut shown = |text: Option<&str>| memory.steady_failure(text.map(str::to_owned));
        assert_eq!(shown(Some("port 1")).as_deref(), Some("port 1"));
        assert_eq!(shown(Some("port 2")).as_deref(), Some("port 1"));
        assert_eq!(shown(None), None);
        assert_eq!(shown(Some("port 3")).as_deref(), Some("port 3"));
    }

    #[test]
    fn the_workload_was_last_seen_when_its_watches_failed() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut memory = Memory::default();
        assert_eq!(memory.lost_workload(at(1)), at(1));
        memory.reached_workload();
        assert_eq!([memory.lost_workload(at(500)), memory.lost_workload(at(600))], [at(500); 2]);
    }
}
