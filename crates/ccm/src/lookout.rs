//! Decides when a lane needs a newer list of instances.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use capstan_client::Backoff;
use capstan_cloud::{Error, Instance, Pace, Result};
use tokio::time::Instant;

use crate::Cloud;

/// How often addresses are read again when nothing is going on.
const IDLE: Duration = Duration::from_secs(300);
const CLOSEST: Duration = Duration::from_secs(5);
/// However fast Nodes come, they cause no more than one list in this time.
const NEWS_GAP: Duration = Duration::from_secs(2);
const RETRIES: Backoff = Backoff::new(CLOSEST, Duration::from_secs(60));

/// A subject is any word for a fact about the cluster, such as that a Node exists or is unready.
pub type Subjects = BTreeSet<String>;

#[derive(Default)]
pub struct Lookout {
    listing: Option<Listing>,
    /// Since when each subject has been waiting for the cloud to change.
    unsettled: BTreeMap<String, Instant>,
    last_news: Option<Instant>,
    failure: Option<Failure>,
}

#[derive(Clone)]
pub struct Listing {
    pub instances: Arc<[Instance]>,
    pub at: Instant,
    /// These were true before the list was asked for. For any other, an instance may be missing or out of date.
    covers: Subjects,
}

struct Failure {
    error: Error,
    retry_at: Instant,
    earlier_failures: u32,
}

pub enum Look {
    Seen(Listing),
    NotBefore(Instant),
}

#[derive(Debug, PartialEq)]
enum ListingStep {
    Reuse,
    /// Another controller's list will do if it is no older.
    List {
        age: Duration,
    },
    Wait(Instant),
}

impl Lookout {
    /// A list that is newer than each of the `subjects`.
    pub async fn look(&mut self, cloud: &Cloud, subjects: Subjects, now: Instant) -> Result<Look> {
        if let Some(failure) = self.failure.as_ref().filter(|failure| now < failure.retry_at) {
            return Err(failure.error.clone());
        }
        let age = match (self.plan(&subjects, cloud.backend.pace(), now), &self.listing) {
            (ListingStep::Wait(until), _) => return Ok(Look::NotBefore(until)),
            (ListingStep::Reuse, Some(listing)) => return Ok(Look::Seen(listing.clone())),
            (ListingStep::Reuse, None) => Duration::ZERO,
            (ListingStep::List { age }, _) => age,
        };
        if age.is_zero() {
            self.last_news = Some(now);
        }
        // The inventory goes by the real clock, which `now` may be ahead of.
        match cloud.inventory.list(age.saturating_sub(now.duration_since(Instant::now()))).await {
            Ok(instances) => {
                self.failure = None;
                Ok(Look::Seen(self.listing.insert(Listing { instances, at: now, covers: subjects }).clone()))
            }
            Err(error) => {
                let earlier_failures = self.failure.as_ref().map_or(0, |last| last.earlier_failures.saturating_add(1));
                let retry_at = now + RETRIES.after(earlier_failures);
                self.failure = Some(Failure { error: error.clone(), retry_at, earlier_failures });
                Err(error)
            }
        }
    }

    /// Says what is waiting for the cloud to change, and returns when to look again.
    pub fn keep_watch(&mut self, unsettled: Subjects, pace: Pace, now: Instant) -> Instant {
        let since = |subject: String| {
            let since = self.unsettled.get(&subject).copied().unwrap_or(now);
            (subject, since)
        };
        self.unsettled = unsettled.into_iter().map(since).collect();
        self.listing.as_ref().map_or(now, |listing| listing.at + self.interval(listing, pace))
    }

    fn plan(&self, subjects: &Subjects, pace: Pace, now: Instant) -> ListingStep {
        let Some(listing) = self.listing.as_ref().filter(|listing| subjects.is_subset(&listing.covers)) else {
            let allowed = self.last_news.map(|last| last + NEWS_GAP).filter(|allowed| now < *allowed);
            return allowed.map_or(ListingStep::List { age: Duration::ZERO }, ListingStep::Wait);
        };
        let interval = self.interval(listing, pace);
        if now < listing.at + interval { ListingStep::Reuse } else { ListingStep::List { age: interval * 3 / 4 } }
    }

    /// The longer something has waited, the less likely its instance is to change just now.
    fn interval(&self, listing: &Listing, pace: Pace) -> Duration {
        match self.unsettled.values().max() {
            Some(newest) => (listing.at.duration_since(*newest) / 2).min(pace.instances).max(CLOSEST),
            None => IDLE.max(pace.instances),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACE: Pace = Pace { instances: Duration::from_secs(90), repair: Duration::from_secs(900) };

    fn subjects(words: &[&str]) -> Subjects {
        words.iter().map(ToString::to_string).collect()
    }

    fn listed(covers: &[&str], at: Instant) -> Option<Listing> {
        Some(Listing { instances: Arc::new([]), at, covers: subjects(covers) })
    }

    /// The seconds of an hour at which a list is asked for.
    fn lists(unsettled: &[&str]) -> Vec<u64> {
        let (mut lookout, start, mut lists) = (Lookout::default(), Instant::now(), Vec::new());
        for second in 0..3600 {
            let now = start + Duration::from_secs(second);
            if lookout.plan(&subjects(&["a"]), PACE, now) != ListingStep::Reuse {
                lookout.listing = listed(&["a"], now);
                lists.push(second);
            }
            lookout.keep_watch(subjects(unsettled), PACE, now);
        }
        lists
    }

    #[test]
    fn an_idle_cluster_is_listed_every_five_minutes() {
        assert_eq!(lists(&[]), Vec::from_iter((0..12).map(|count| count * 300)));
    }

    #[test]
    fn an_unsettled_node_is_watched_closely_and_then_at_the_backends_pace() {
        let lists = lists(&["a"]);
        assert_eq!(lists[..6], [0, 5, 10, 15, 23, 35]);
        assert_eq!(lists[lists.len() - 1] - lists[lists.len() - 2], 90);
    }

    #[test]
    fn a_new_node_needs_a_new_list_but_a_burst_shares_one() {
        let now = Instant::now();
        let mut lookout = Lookout { listing: listed(&["a"], now), ..Lookout::default() };
        assert_eq!(lookout.plan(&subjects(&[]), PACE, now), ListingStep::Reuse);
        assert_eq!(lookout.plan(&subjects(&["a", "b"]), PACE, now), ListingStep::List { age: Duration::ZERO });
        lookout.last_news = Some(now);
        assert_eq!(lookout.plan(&subjects(&["a", "b"]), PACE, now), ListingStep::Wait(now + NEWS_GAP));
    }
}
