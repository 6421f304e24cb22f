//! An account's log of calls, and the faults that a test has set for them.

use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Read,
    /// Makes an instance.
    CreateInstance,
    /// Makes any other item of the inventory, be it a resource, a link or a rule.
    Create,
    /// Any other write, such as tagging or starting.
    Change,
    Delete,
}

impl Kind {
    pub fn is_create(self) -> bool {
        matches!(self, Self::Create | Self::CreateInstance)
    }

    pub fn is_write(self) -> bool {
        self != Self::Read
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    /// The API's name for the operation, with no IDs in it: `CreateVms`, or `POST /servers`.
    pub name: String,
    pub kind: Kind,
    pub time: Instant,
    /// Nothing until it has been carried out or refused. A reply that was lost or held has one too.
    pub status: Option<u16>,
    pub fault: Option<Fault>,
    pub request: http::Request<Bytes>,
    /// Empty if the reply was a stream.
    pub reply: Bytes,
}

/// The calls that a fault strikes. Counts start at 1, when the fault is set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum When {
    Always,
    Kind(Kind),
    Named(String),
    NthCreate(usize),
    NthWrite(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call has no effect, and gets an error in the cloud's own format.
    Refuse(Refusal),
    /// The call has no effect and no reply. Its connection closes when the faults are cleared.
    Hang,
    /// The call is carried out, and its connection closes in place of the reply.
    LoseReply,
    /// The call is carried out, and the reply waits until the faults are cleared.
    HoldReply,
    /// The call is carried out, and one reply in three has a part of its JSON replaced.
    Garble { seed: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// 401.
    Unauthorized,
    /// The credentials are good, and may not do this.
    Denied,
    /// 429.
    Throttled,
    /// 500.
    Internal,
    /// The cloud's way to say that a quota is used up.
    Quota,
}

#[derive(Default)]
pub struct Calls {
    state: Mutex<State>,
    cleared: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    log: Vec<Call>,
    rules: Vec<Rule>,
    starts_are_held: bool,
}

struct Rule {
    when: When,
    fault: Fault,
    /// How many calls of the kind that it counts have come.
    seen: usize,
}

impl Rule {
    fn strikes(&mut self, name: &str, kind: Kind) -> bool {
        let (counts, nth) = match &self.when {
            When::Always => return true,
            When::Kind(wanted) => return kind == *wanted,
            When::Named(wanted) => return name == wanted,
            When::NthCreate(nth) => (kind.is_create(), *nth),
            When::NthWrite(nth) => (kind.is_write(), *nth),
        };
        self.seen += usize::from(counts);
        counts && self.seen == nth
    }
}

impl Calls {
    /// Every call so far, oldest first.
    pub fn log(&self) -> Vec<Call> {
        self.state.lock().log.clone()
    }

    pub fn count(&self, matches: impl Fn(&Call) -> bool) -> usize {
        self.state.lock().log.iter().filter(|call| matches(call)).count()
    }

    /// Sets a fault until [`Self::clear`]. Where several strike one call, the oldest wins.
    pub fn inject(&self, when: When, fault: Fault) {
        self.state.lock().rules.push(Rule { when, fault, seen: 0 });
    }

    pub fn revoke_credentials(&self) {
        self.inject(When::Always, Fault::Refuse(Refusal::Unauthorized));
    }

    pub fn fail_instance_creation(&self) {
        self.inject(When::Kind(Kind::CreateInstance), Fault::Refuse(Refusal::Quota));
    }

    /// Keeps new instances in their starting state until [`Self::clear`].
    pub fn hold_starts(&self) {
        self.state.lock().starts_are_held = true;
    }

    /// A simulator asks this before it lets an instance run.
    pub fn starts_are_held(&self) -> bool {
        self.state.lock().starts_are_held
    }

    /// Ends every fault, and lets held replies and instances go.
    pub fn clear(&self) {
        let mut state = self.state.lock();
        state.rules.clear();
        state.starts_are_held = false;
        self.cleared.send_replace(());
    }

    pub(crate) fn begin(&self, name: String, kind: Kind, request: http::Request<Bytes>) -> Ticket {
        let mut state = self.state.lock();
        // Every rule must count the call, whichever strikes it.
        let faults: Vec<_> =
            state.rules.iter_mut().filter_map(|rule| rule.strikes(&name, kind).then_some(rule.fault)).collect();
        let fault = faults.first().copied();
        state.log.push(Call { name, kind, time: Instant::now(), status: None, fault, request, reply: Bytes::new() });
        Ticket { index: state.log.len() - 1, fault, cleared: self.cleared.subscribe() }
    }

    pub(crate) fn finish(&self, ticket: &Ticket, status: u16, reply: Bytes) {
        if let Some(call) = self.state.lock().log.get_mut(ticket.index) {
            (call.status, call.reply) = (Some(status), reply);
        }
    }
}

/// A call in progress.
pub(crate) struct Ticket {
    pub index: usize,
    pub fault: Option<Fault>,
    cleared: watch::Receiver<()>,
}

impl Ticket {
    pub async fn until_cleared(&mut self) {
        let _ = self.cleared.changed().await;
    }
}
