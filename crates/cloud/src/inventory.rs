//! A cluster's instances, listed once for every controller that wants them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::{Backend, Instance, Result};

/// A failure is shared for no longer than this.
const FAILURE_LIFETIME: Duration = Duration::from_secs(5);

pub struct Inventory {
    backend: Arc<dyn Backend>,
    last: Mutex<Option<Listing>>,
}

struct Listing {
    asked_at: Instant,
    answered_at: Instant,
    instances: Result<Arc<[Instance]>>,
}

impl Inventory {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, last: Mutex::default() }
    }

    /// A list that was asked for at most `age` ago. An instance that it lacks may still exist: it could be newer.
    pub async fn list(&self, age: Duration) -> Result<Arc<[Instance]>> {
        Ok(self.dated_list(age).await?.1)
    }

    /// As [`Self::list`], with the time at which the backend was asked.
    pub async fn dated_list(&self, age: Duration) -> Result<(Instant, Arc<[Instance]>)> {
        let wanted_at = Instant::now();
        let mut last = self.last.lock().await;
        let serves = |listing: &&Listing| match listing.instances {
            Ok(_) => listing.asked_at + age > wanted_at,
            Err(_) => listing.answered_at + age.min(FAILURE_LIFETIME) > wanted_at,
        };
        if let Some(listing) = last.as_ref().filter(serves) {
            return Ok((listing.asked_at, listing.instances.clone()?));
        }
        let asked_at = Instant::now();
        let instances = self.backend.instances().await.map(Arc::from);
        Ok((asked_at, last.insert(Listing { asked_at, answered_at: Instant::now(), instances }).instances.clone()?))
    }
}
