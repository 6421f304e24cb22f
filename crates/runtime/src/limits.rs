//! How much an API server's answers may cost.

use std::error::Error;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Labels the metrics.
    pub target: &'static str,
    /// The wait for a reply to begin. It has as long again to end.
    pub patience: Duration,
    /// Of one reply or one event of a watch.
    pub bytes: usize,
    /// The JSON values in those. Two bytes can stand for a structure of two thousand.
    pub values: Option<usize>,
    /// How many objects a list asks for at a time, unless they prove too large.
    pub page: u32,
    /// The wait for all the pages of a list.
    pub list: Duration,
    /// How soon a watch is renewed, and so how long a silently dead one can go unnoticed.
    pub watch_seconds: u32,
}

pub const MANAGEMENT: Limits = Limits {
    target: "management",
    patience: Duration::from_secs(30),
    bytes: 64 << 20,
    values: None,
    page: 500,
    list: Duration::from_mins(30),
    watch_seconds: 50,
};

/// Its administrator decides what a workload cluster answers.
pub const WORKLOAD: Limits = Limits {
    target: "workload",
    patience: Duration::from_secs(10),
    bytes: 16 << 20,
    values: Some(200_000),
    page: 100,
    list: Duration::from_secs(60),
    watch_seconds: 30,
};

/// What one operator keeps of one workload cluster, in bytes.
pub const CACHE_SHARE: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Breach {
    #[error("no answer in {} s", .0.as_secs())]
    Silence(Duration),
    #[error("an answer exceeds the limit of {} s", .0.as_secs())]
    Time(Duration),
    #[error("an answer exceeds the limit of {} MiB", .0 >> 20)]
    Bytes(usize),
    #[error("an answer exceeds the limit of {0} values")]
    Values(usize),
    #[error("a list exceeds the limit of {} s", .0.as_secs())]
    ListTime(Duration),
    #[error("the cluster's objects exceed the limit of {} MiB", CACHE_SHARE >> 20)]
    Share,
}

impl Breach {
    pub fn behind(error: &(dyn Error + 'static)) -> Option<Self> {
        let mut causes = std::iter::successors(Some(error), |cause| (*cause).source());
        causes.find_map(|cause| cause.downcast_ref().copied())
    }
}

/// Whether an answer was refused for its size.
pub fn is_too_large(error: &kube::Error) -> bool {
    matches!(Breach::behind(error), Some(Breach::Bytes(_) | Breach::Values(_)))
}
