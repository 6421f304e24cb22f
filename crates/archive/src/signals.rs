//! The small objects by which a restore and its first machine talk. Each machine has keys of its own, so none can read
//! what was meant for another.

use std::time::Duration;

use anyhow::{Result, ensure};
use capstan_client::within;
use capstan_planner::restore::{Report, SIGNAL_LIFETIME};
use capstan_store::is_absent;
use http::Method;

use crate::Archive;
use crate::layout::RESTORES;

/// A pass waits for these calls.
const DEADLINE: Duration = Duration::from_secs(15);

impl Archive {
    pub async fn report_link(&self, machine: &str) -> Result<String> {
        self.bucket.link(Method::PUT, &self.signal(machine, "report"), SIGNAL_LIFETIME.unsigned_abs()).await
    }

    pub async fn start_link(&self, machine: &str) -> Result<String> {
        self.bucket.link(Method::GET, &self.signal(machine, "start"), SIGNAL_LIFETIME.unsigned_abs()).await
    }

    pub async fn report(&self, machine: &str, sha256: &str) -> Result<Report> {
        match within(DEADLINE, self.bucket.read(&self.signal(machine, "report"))).await {
            Err(error) if is_absent(&error) => Ok(Report::Silent),
            read => read.map(|(text, age)| Report::parse(&text, age, sha256)),
        }
    }

    /// The checksum keeps a machine from taking any other answer, such as a proxy's page, for the word.
    pub async fn give_word(&self, machine: &str, sha256: &str) -> Result<()> {
        within(DEADLINE, self.bucket.write(&self.signal(machine, "start"), format!("start {sha256}"))).await
    }

    /// Finds out whether the store takes a signal and gives it back.
    pub async fn try_signal(&self) -> Result<()> {
        let name = format!("trial-{:08x}", rand::random::<u32>());
        let key = self.signal(&name, "start");
        self.bucket.write(&key, name.clone()).await?;
        let read = self.bucket.read(&key).await;
        self.remove_signals(&name).await;
        ensure!(read?.0 == name, "the store gave back something else");
        Ok(())
    }

    /// One that stays, as under Object Lock, does no harm.
    pub async fn remove_signals(&self, machine: &str) {
        for kind in ["report", "start"] {
            self.try_to_remove(&self.signal(machine, kind)).await;
        }
    }

    pub(crate) async fn try_to_remove(&self, key: &str) {
        if let Err(error) = within(DEADLINE, self.bucket.delete(key)).await {
            tracing::debug!("a restore's object stays in the store: {error:#}");
        }
    }

    fn signal(&self, machine: &str, kind: &str) -> String {
        format!("{}{RESTORES}{machine}.{kind}", self.owner.folder())
    }
}
