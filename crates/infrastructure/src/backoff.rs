//! How long an object rests after its backend has failed it.
//!
//! Writing the failure into a condition starts the next pass at once, and so does any neighbour's change. Without
//! this, objects that cannot succeed would spend their account's whole budget.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use capstan_runtime::Key;
use kube::Resource;
use parking_lot::Mutex;

use crate::problem::Problem;

const SHORTEST: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
const LONGEST_FAILURE: Duration = Duration::from_secs(300);

/// What users can change about an object. When they do, it is tried again at once.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    uid: Option<String>,
    /// A deletion raises it too.
    generation: Option<i64>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
}

impl Revision {
    pub fn of(object: &impl Resource) -> Self {
        let meta = object.meta();
        Self {
            uid: meta.uid.clone(),
            generation: meta.generation,
            labels: meta.labels.clone(),
            annotations: meta.annotations.clone(),
        }
    }
}

#[derive(Default)]
pub struct Backoff(Mutex<HashMap<Key, Rest>>);

struct Rest {
    revision: Revision,
    since: Instant,
    until: Instant,
}

impl Backoff {
    /// What is left of the object's rest.
    pub fn rest(&self, object: &impl Resource) -> Option<Duration> {
        let all = self.0.lock();
        let rest = all.get(&Key::of(object)).filter(|rest| rest.revision == Revision::of(object))?;
        rest.until.checked_duration_since(Instant::now())
    }

    /// Begins a rest, and says how long it is.
    pub fn failed(&self, object: &impl Resource, problem: &Problem) -> Duration {
        let (mut all, key, revision, now) = (self.0.lock(), Key::of(object), Revision::of(object), Instant::now());
        let since = all.get(&key).filter(|rest| rest.revision == revision).map_or(now, |rest| rest.since);
        let delay = delay(now - since, problem).mul_f64(rand::random_range(0.8..1.0));
        all.insert(key, Rest { revision, since, until: now + delay });
        delay
    }

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}

/// Half as long as the trouble has lasted, so a cause that is mended soon is noticed soon.
fn delay(lasted: Duration, problem: &Problem) -> Duration {
    // These tries cost the account nothing, or next to nothing.
    let is_cheap = matches!(problem.reason, "CredentialsNotFound" | "InvalidCredentials" | "BootstrapDataUnusable");
    (lasted / 2).clamp(SHORTEST, if is_cheap || problem.is_ordinary_wait() { LONGEST_WAIT } else { LONGEST_FAILURE })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::World;

    #[test]
    fn a_lasting_failure_is_tried_ever_less_often() {
        let failure = Problem::new("BackendError", "");
        let tries = std::iter::successors(Some(Duration::ZERO), |at| Some(*at + delay(*at, &failure)));
        assert_eq!(tries.take_while(|at| at.as_secs() < 3600).count(), 24);
        assert_eq!(delay(Duration::from_secs(3600), &Problem::new("WaitingForBackend", "")), LONGEST_WAIT);
    }

    #[test]
    fn an_edit_ends_the_rest() {
        let (backoff, mut object) = (Backoff::default(), World::with("").infrastructure);
        backoff.failed(&object, &Problem::new("BackendError", ""));
        assert!(backoff.0.lock().values_mut().all(|rest| {
            rest.until += LONGEST_FAILURE;
            rest.revision == Revision::of(&object)
        }));
        assert!(backoff.rest(&object).is_some());
        object.metadata.annotations = Some([("try".into(), "again".into())].into());
        assert_eq!(backoff.rest(&object), None);
    }
}
