//! One rate budget for each account, shared by all of its clusters and controllers in this process.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use capstan_client::Backoff;
use parking_lot::Mutex;
use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep_until, timeout};

use crate::{Error, ErrorKind, Pace, Result};

/// A longer wait would hold a worker that another account could use.
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// The part of the budget that only deletions may spend.
const RESERVED: f64 = 0.2;
const LOCKOUT: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(300));
/// A refusal comes sooner than this, so a cloud that is merely slow holds nobody for long.
const TRIAL: Duration = Duration::from_secs(3);

tokio::task_local! {
    static URGENT: ();
}

/// Lets the calls of `deletion` use the reserved part of the budget, so that failing creations cannot starve them.
pub async fn urgently<T>(deletion: impl Future<Output = T>) -> T {
    URGENT.scope((), deletion).await
}

/// In any span of time, at most `burst` calls and that span's share of `per_hour` go out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub per_hour: u32,
    pub burst: u32,
}

pub struct Budget {
    ledger: Mutex<Ledger>,
    trial: tokio::sync::Mutex<()>,
}

struct Ledger {
    rate: Rate,
    common: Lane,
    reserve: Lane,
    paused_until: Instant,
    rejection: Option<Rejection>,
    /// The cloud took the credentials when it last answered.
    is_proven: bool,
}

/// Clouds lock an account out after a few failed logins, so a refusal is remembered for a while.
struct Rejection {
    error: Error,
    until: Instant,
    earlier_refusals: u32,
}

/// A token bucket that counts in time: it is full again at `refilled_at`.
struct Lane {
    share: f64,
    refilled_at: Instant,
}

impl Lane {
    fn cost(&self, rate: Rate) -> Duration {
        Duration::from_secs(3600).div_f64(f64::from(rate.per_hour.max(1)) * self.share)
    }

    fn next_turn(&self, rate: Rate, now: Instant) -> Instant {
        let credit = self.cost(rate).mul_f64((f64::from(rate.burst) * self.share - 1.0).max(0.0));
        now + self.refilled_at.duration_since(now).saturating_sub(credit)
    }
}

impl Budget {
    /// The budget of the account that `identity` stands for. The rate given last applies.
    pub fn of(identity: String, rate: Rate) -> Arc<Self> {
        static ACCOUNTS: LazyLock<Mutex<HashMap<String, Arc<Budget>>>> = LazyLock::new(Mutex::default);
        let (mut accounts, now) = (ACCOUNTS.lock(), Instant::now());
        accounts.retain(|_, budget| Arc::strong_count(budget) > 1 || budget.ledger.lock().matters_after(now));
        let budget = accounts.entry(identity).or_insert_with(|| {
            let lane = |share| Lane { share, refilled_at: now };
            let (common, reserve) = (lane(1.0 - RESERVED), lane(RESERVED));
            let ledger = Ledger { rate, common, reserve, paused_until: now, rejection: None, is_proven: false };
            Arc::new(Self { ledger: Mutex::new(ledger), trial: tokio::sync::Mutex::default() })
        });
        budget.ledger.lock().rate = rate;
        budget.clone()
    }

    /// Until the cloud has taken the credentials, calls go one at a time: a few wrong ones at once lock an account.
    pub async fn sole_trial(&self) -> Option<MutexGuard<'_, ()>> {
        let is_proven = || self.ledger.lock().is_proven;
        if is_proven() {
            return None;
        }
        timeout(TRIAL, self.trial.lock()).await.ok().filter(|_| !is_proven())
    }

    /// Waits for a turn to make one call.
    pub async fn take(&self) -> Result<()> {
        let turn = self.ledger.lock().book(URGENT.try_with(|()| ()).is_ok(), Instant::now())?;
        sleep_until(turn).await;
        Ok(())
    }

    /// The cloud has asked for a rest.
    pub fn pause(&self, span: Duration) {
        let mut ledger = self.ledger.lock();
        ledger.paused_until = ledger.paused_until.max(Instant::now() + span.min(Duration::from_secs(3600)));
    }

    /// The cloud says that only so many calls are left, as other programs share the account.
    pub fn limit_to(&self, remaining: u32) {
        let mut ledger = self.ledger.lock();
        let burst = f64::from(ledger.rate.burst);
        let spent = (burst - f64::from(remaining)).clamp(0.0, burst * (1.0 - RESERVED));
        let refilled_at = Instant::now() + ledger.common.cost(ledger.rate).mul_f64(spent);
        ledger.common.refilled_at = ledger.common.refilled_at.max(refilled_at);
    }

    /// Records whether the cloud took the credentials.
    pub fn record_login(&self, refusal: Option<&Error>) {
        let mut ledger = self.ledger.lock();
        let now = Instant::now();
        ledger.is_proven = refusal.is_none();
        let earlier_refusals = match &ledger.rejection {
            Some(last) if last.until > now && refusal.is_some() => return,
            Some(last) => last.earlier_refusals.saturating_add(1),
            None => 0,
        };
        let until = now + LOCKOUT.after(earlier_refusals);
        ledger.rejection = refusal.map(|error| Rejection { error: error.clone(), until, earlier_refusals });
    }

    /// The more clusters share an account, the less often each of them looks.
    pub fn pace(self: &Arc<Self>) -> Pace {
        let clusters = Arc::strong_count(self).saturating_sub(1) as f64;
        let seconds = (20.0 * clusters).max(90.0) * 3600.0 / f64::from(self.ledger.lock().rate.per_hour.max(1));
        let bounded = |seconds: f64, least| Duration::from_secs_f64(seconds.clamp(least, 3600.0));
        Pace { instances: bounded(seconds, 5.0), repair: bounded(10.0 * seconds, 10.0) }
    }
}

impl Ledger {
    fn matters_after(&self, now: Instant) -> bool {
        self.common.refilled_at > now || self.rejection.as_ref().is_some_and(|rejection| rejection.until > now)
    }

    fn book(&mut self, urgent: bool, now: Instant) -> Result<Instant> {
        if let Some(rejection) = self.rejection.as_ref().filter(|rejection| rejection.until > now) {
            return Err(rejection.error.clone());
        }
        let (rate, start) = (self.rate, now.max(self.paused_until));
        let uses_reserve = urgent && self.reserve.next_turn(rate, start) < self.common.next_turn(rate, start);
        let lane = if uses_reserve { &mut self.reserve } else { &mut self.common };
        let turn = lane.next_turn(rate, start);
        if turn > now + LONGEST_WAIT {
            let problem = format!("the account's budget of {} calls an hour is spent for now", rate.per_hour);
            return Err(ErrorKind::Throttled.with(problem));
        }
        lane.refilled_at = lane.refilled_at.max(turn) + lane.cost(rate);
        Ok(turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: Rate = Rate { per_hour: 3600, burst: 100 };

    /// How many calls a caller who never rests gets in so many seconds.
    fn granted(budget: &Budget, urgent: bool, start: Instant, seconds: u64) -> usize {
        let end = start + Duration::from_secs(seconds);
        let turns = (0..=seconds).flat_map(|second| {
            std::iter::from_fn(move || budget.ledger.lock().book(urgent, start + Duration::from_secs(second)).ok())
        });
        turns.filter(|turn| *turn <= end).count()
    }

    #[test]
    fn deletions_have_a_fifth_that_nothing_else_can_spend() {
        let (budget, start) = (Budget::of("fifth".into(), RATE), Instant::now());
        assert_eq!(granted(&budget, false, start, 1000), 80 + 800);
        assert_eq!(granted(&budget, true, start, 100), 20 + 20);
    }

    #[test]
    fn clusters_of_one_account_share_its_budget_and_look_less_often() {
        let first = Budget::of("shared".into(), RATE);
        assert_eq!(first.pace().instances, Duration::from_secs(90));
        let others: Vec<_> = (0..9).map(|_| Budget::of("shared".into(), RATE)).collect();
        assert!(others.iter().all(|other| Arc::ptr_eq(other, &first)));
        assert_eq!(first.pace().instances, Duration::from_secs(200));
    }

    #[test]
    fn what_other_programs_spent_is_not_spent_again() {
        let budget = Budget::of("others".into(), RATE);
        budget.limit_to(30);
        assert_eq!(granted(&budget, false, Instant::now(), 0), 10);
    }

    #[test]
    fn refused_credentials_are_not_tried_again_at_once() {
        let (budget, refusal) = (Budget::of("refused".into(), RATE), ErrorKind::InvalidCredentials.with("no"));
        budget.record_login(Some(&refusal));
        let now = Instant::now();
        let until = budget.ledger.lock().rejection.as_ref().unwrap().until;
        assert_eq!(budget.ledger.lock().book(true, until - Duration::from_millis(1)), Err(refusal));
        assert!(budget.ledger.lock().book(true, now + Duration::from_secs(10)).is_ok());
    }
}
