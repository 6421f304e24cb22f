//! Closing a server's kept-alive connections without failing a request.
//!
//! Clients keep their connections for hours, and the API server's TLS hides where requests begin and end. But the
//! byte counts show who spoke last. Just after the server has answered is the safest time to close: nothing is
//! outstanding, and the next request is furthest off. Watches are closed too, and clients resume them.
//!
//! Even then a request can cross the closing. So connections that are not in use go first: a client would turn to
//! each of its spare ones in turn, and run that risk again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::haproxy::Admin;
use crate::Result;

/// Whatever is still open after this long is cut.
const DEADLINE: Duration = Duration::from_secs(15);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(3);
/// Long enough for an answer to be complete, and soon enough to come before the next request.
const JUST_ANSWERED: std::ops::Range<Duration> = Duration::from_millis(10)..Duration::from_millis(50);
/// After a slower answer, the next request of a client that keeps a pace is near.
const QUICK: Duration = Duration::from_millis(30);
/// From then on a slow answer will do, since the server may have no other.
const WAIT_FOR_QUICK: Duration = Duration::from_secs(4);
const IDLE: Duration = Duration::from_secs(2);
/// A client that spoke last and has waited this long only acknowledged something.
const UNANSWERED: Duration = Duration::from_secs(8);
/// Anything shorter is one of HTTP/2's own small frames.
const SMALLEST_ANSWER: u64 = 64;

/// Returns once no connection to `servers` is left, or at the deadline. They must be getting no new ones.
pub async fn drain(admin: &mut Admin, servers: &[&str]) -> Result<()> {
    let started = Instant::now();
    let sessions = admin.ask(&["show sess".to_owned()]).await?.concat();
    let is_leaving = |row: &&str| field(row, "srv=").is_some_and(|server| servers.contains(&server));
    let ids = sessions.lines().filter(is_leaving).filter_map(|row| row.split_once(':'));
    let mut open: BTreeMap<&str, Option<Connection>> = ids.map(|(id, _)| (id, None)).collect();
    while !open.is_empty() && started.elapsed() < DEADLINE {
        let ids: Vec<_> = open.keys().copied().collect();
        // Timed from before the question, so that a slow reply never passes for a quiet connection.
        let asked = started.elapsed();
        let dumps = admin.ask(&ids.iter().map(|id| format!("show sess {id}")).collect::<Vec<_>>()).await?;
        let now = started.elapsed();
        let are_spares_left = open.values().any(|known| known.is_none_or(|it| it.last == LastToSpeak::Nobody));
        let mut closings = Vec::new();
        for (id, dump) in ids.into_iter().zip(dumps) {
            // An ID is a memory address, which a connection to another server may have by now.
            let (Some(known), Some(counts)) = (open.remove(id), counts(&dump, servers)) else { continue };
            let connection = known.unwrap_or(Connection::new(counts, now)).after(counts, now);
            if connection.may_close(asked, now, are_spares_left) {
                closings.push(format!("shutdown session {id}"));
            } else {
                open.insert(id, Some(connection));
            }
        }
        admin.ask(&closings).await?;
        tokio::time::sleep(SAMPLE_INTERVAL).await;
    }
    tracing::info!(?servers, seconds = started.elapsed().as_secs_f32(), still_busy = open.len(), "drained");
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Counts {
    from_client: u64,
    from_server: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LastToSpeak {
    /// Since the drain began.
    Nobody,
    Unknown,
    Client,
    Server,
}

#[derive(Clone, Copy)]
struct Connection {
    counts: Counts,
    last: LastToSpeak,
    quiet_since: Duration,
    /// How long the client last waited for an answer.
    waited: Duration,
}

impl Connection {
    fn new(counts: Counts, now: Duration) -> Self {
        Self { counts, last: LastToSpeak::Nobody, quiet_since: now, waited: Duration::ZERO }
    }

    fn after(self, counts: Counts, now: Duration) -> Self {
        let asked = counts.from_client > self.counts.from_client;
        let answered = counts.from_server >= self.counts.from_server.saturating_add(SMALLEST_ANSWER);
        let last = match (asked, answered) {
            (false, false) => return Self { counts, ..self },
            (true, false) => LastToSpeak::Client,
            // The answer that was awaited, and already the next request.
            (true, true) if self.last == LastToSpeak::Client => LastToSpeak::Unknown,
            (_, true) => LastToSpeak::Server,
        };
        let waited = match self.last {
            LastToSpeak::Client => now.saturating_sub(self.quiet_since),
            _ if asked => Duration::ZERO,
            _ => self.waited,
        };
        Self { counts, last, quiet_since: now, waited }
    }

    /// The counts were read at some time between `asked` and `now`.
    fn may_close(&self, asked: Duration, now: Duration, are_spares_left: bool) -> bool {
        self.is_idle(asked) || (!are_spares_left && self.was_just_answered(asked, now))
    }

    fn is_idle(&self, asked: Duration) -> bool {
        let patience = if self.last == LastToSpeak::Client { UNANSWERED } else { IDLE };
        asked.saturating_sub(self.quiet_since) >= patience
    }

    fn was_just_answered(&self, asked: Duration, now: Duration) -> bool {
        let is_soon_after = |time: Duration| JUST_ANSWERED.contains(&time.saturating_sub(self.quiet_since));
        let is_quick_enough = self.waited <= QUICK || now >= WAIT_FOR_QUICK;
        self.last == LastToSpeak::Server && is_quick_enough && is_soon_after(asked) && is_soon_after(now)
    }
}

/// From the output of `show sess ID`, if that connection leads to one of `servers`.
fn counts(dump: &str, servers: &[&str]) -> Option<Counts> {
    field(dump, "server=").filter(|server| servers.contains(server))?;
    let total = |channel| {
        let row = dump.lines().find(|row| row.trim_start().starts_with(channel))?;
        field(row, "total=")?.trim_end_matches(')').parse().ok()
    };
    Some(Counts { from_client: total("req=")?, from_server: total("res=")? })
}

fn field<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_whitespace().find_map(|word| word.strip_prefix(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When a connection is closed, in milliseconds, given `(time, bytes from client, bytes from server)`.
    fn closed_at(traffic: &[(u64, u64, u64)]) -> u64 {
        let mut connection = Connection::new(Counts { from_client: 0, from_server: 0 }, Duration::ZERO);
        let mut samples = (5..20_000).step_by(5);
        let closing = samples.find(|time| {
            let sent = || traffic.iter().filter(|(at, ..)| at <= time);
            let counts = Counts { from_client: sent().map(|t| t.1).sum(), from_server: sent().map(|t| t.2).sum() };
            let now = Duration::from_millis(*time);
            connection = connection.after(counts, now);
            connection.may_close(now, now, false)
        });
        closing.unwrap()
    }

    #[test]
    fn a_connection_is_closed_just_after_an_answer() {
        assert_eq!(closed_at(&[(100, 300, 0), (130, 0, 500)]), 140);
        assert_eq!(closed_at(&[(100, 300, 500)]), 110);
    }

    #[test]
    fn a_quick_answer_is_preferred_to_a_slow_one() {
        assert_eq!(closed_at(&[(100, 300, 0), (180, 0, 500), (200, 300, 0), (215, 0, 500)]), 225);
    }

    #[test]
    fn a_slow_request_is_waited_for() {
        assert_eq!(closed_at(&[(100, 300, 0), (4000, 0, 500)]), 4010);
    }

    #[test]
    fn a_window_update_is_no_answer() {
        assert_eq!(closed_at(&[(100, 300, 0), (105, 0, 35), (125, 0, 500)]), 135);
    }

    #[test]
    fn a_request_on_the_heels_of_an_answer_is_waited_for() {
        assert_eq!(closed_at(&[(100, 300, 0), (110, 300, 500), (400, 0, 500)]), 410);
    }

    #[test]
    fn a_silent_connection_does_not_hold_up_the_drain() {
        assert_eq!(closed_at(&[]), 2000);
        assert_eq!(closed_at(&[(100, 35, 0)]), 8100);
    }
}
