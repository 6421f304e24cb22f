//! The cluster that a cache watches.

use kube::Client;
use tokio_util::sync::CancellationToken;

use super::Share;
use crate::limits::{self, Limits};
use crate::unreadable::Register;
use crate::{Events, Key, Metrics};

#[derive(Clone)]
pub struct Source {
    pub client: Client,
    pub events: Events,
    pub metrics: Metrics,
    pub stop: CancellationToken,
    pub side: Side,
}

#[derive(Clone)]
pub enum Side {
    Management { unreadable: Register },
    Workload { cluster: Key, share: Share },
}

impl Source {
    pub fn limits(&self) -> Limits {
        if self.is_workload() { limits::WORKLOAD } else { limits::MANAGEMENT }
    }

    pub fn is_workload(&self) -> bool {
        matches!(self.side, Side::Workload { .. })
    }
}
