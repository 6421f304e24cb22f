//! How soon an object is tried again after its backend has failed it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use capstan_client::Backoff;
use capstan_cloud::ErrorKind;
use capstan_runtime::Key;
use kube::Resource;
use parking_lot::Mutex;

use crate::problem::Reason;

const FIRST: Duration = Duration::from_secs(2);
// They grow slowly, so that a cause which is mended soon is noticed soon.
const CHEAP: Backoff = Backoff::new(FIRST, Duration::from_secs(15)).growing_by(1.5).jittered();
const COSTLY: Backoff = Backoff::new(FIRST, Duration::from_secs(300)).growing_by(1.5).jittered();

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

/// Each object's failures in a row since it was last edited.
#[derive(Default)]
pub struct Retries(Mutex<HashMap<Key, (Revision, u32)>>);

impl Retries {
    /// Counts a failure, and gives the pause that follows it.
    pub fn failed(&self, object: &impl Resource, reason: Reason) -> Duration {
        let mut all = self.0.lock();
        let key = Key::of(object);
        let revision = Revision::of(object);
        let earlier = all.get(&key).filter(|(of, _)| *of == revision).map_or(0, |(_, count)| *count);
        all.insert(key, (revision, earlier.saturating_add(1)));
        if is_cheap(reason) { CHEAP.after(earlier) } else { COSTLY.after(earlier) }
    }

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}

/// Whether another try costs the account nothing, or next to nothing.
fn is_cheap(reason: Reason) -> bool {
    let fails_early = matches!(
        reason,
        Reason::CredentialsNotFound | Reason::Backend(ErrorKind::InvalidCredentials | ErrorKind::UnusableUserData)
    );
    fails_early || reason.is_ordinary_wait()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::World;

    #[test]
    fn a_lasting_failure_is_tried_ever_less_often_until_the_object_is_edited() {
        let retries = Retries::default();
        let mut object = World::with("").infrastructure;
        let refused = Reason::Backend(ErrorKind::Refused);
        let waited: Duration = (0..28).map(|_| retries.failed(&object, refused)).sum();
        assert!(waited > Duration::from_secs(3600));
        assert!(retries.failed(&object, Reason::Backend(ErrorKind::Pending)) <= Duration::from_secs(15));
        object.metadata.annotations = Some([("try".into(), "again".into())].into());
        assert!(retries.failed(&object, refused) <= FIRST);
    }
}
