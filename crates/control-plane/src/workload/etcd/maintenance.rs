//! The calls that can take minutes.

use std::time::Duration;

use anyhow::{Context, Result};
use etcd_client::{AlarmAction, AlarmOptions, AlarmType, CompactionOptions, GetOptions, SnapshotStreaming};
use futures::Stream;

use super::{CHANGE_DEADLINE, Session, explain};
use crate::workload::within;

const LONGEST_SILENCE: Duration = Duration::from_secs(60);

impl Session {
    /// One member's data, with every write that was acknowledged before this call.
    pub async fn snapshot(&mut self, member: &str) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        // The pass's connections may have died while the job waited for its turn.
        self.connections.clear();
        self.statuses(&[member.to_owned()].into()).await;
        let mut etcd = self.connection(member)?;
        let begin = async {
            // A linearizable read makes a follower catch up.
            etcd.get("/", Some(GetOptions::new().with_count_only())).await.map_err(explain)?;
            etcd.snapshot().await.map_err(explain)
        };
        let next = |mut parts: SnapshotStreaming| async move {
            let part = within(LONGEST_SILENCE, async { parts.message().await.map_err(explain) }).await;
            Ok(part.context("etcd stopped sending")?.map(|part| (part.blob().to_vec(), parts)))
        };
        Ok(futures::stream::try_unfold(within(CHANGE_DEADLINE, begin).await.context("etcd refused")?, next))
    }

    /// Drops the history before `revision`. Afterwards each member's size in use is accurate.
    pub async fn compact(&self, revision: i64) -> Result<()> {
        for member in self.connections.keys() {
            let mut etcd = self.connection(member)?;
            match etcd.compact(revision, Some(CompactionOptions::new().with_physical())).await {
                Err(etcd_client::Error::GRpcStatus(status)) if status.message().contains("has been compacted") => {}
                outcome => outcome.map(drop).map_err(explain)?,
            }
            // Freed pages are counted two commits later, and with the alarm raised only a hash forces a commit.
            for _ in 0..2 {
                etcd.hash().await.map_err(explain)?;
            }
        }
        Ok(())
    }

    /// The member serves nothing meanwhile.
    pub async fn defragment(&self, member: &str) -> Result<()> {
        self.connection(member)?.defragment().await.map(drop).map_err(explain)
    }

    pub async fn clear_space_alarms(&self) -> Result<()> {
        let mut etcd = self.connection(self.connections.keys().next().context("no member answers")?)?;
        let raised = etcd.alarm(AlarmAction::Get, AlarmType::None, None).await.map_err(explain)?;
        for alarm in raised.alarms().iter().filter(|alarm| alarm.alarm() == AlarmType::Nospace) {
            let mut member = AlarmOptions::new();
            member.with_member(alarm.member_id());
            etcd.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(member)).await.map_err(explain)?;
        }
        Ok(())
    }
}
