//! What can be done to a counter, and what it answers.
//!
//! `counter`, `log` and `bucket` each exist in Rust, for the memory store, and in Lua, for
//! Redis. The twins use the same names, and `tests` holds both to one naive model.

mod bucket;
mod counter;
mod log;
#[cfg(all(test, feature = "redis"))]
mod tests;

use std::fmt;

use serde::Serialize;
use smallvec::SmallVec;

pub(crate) use self::counter::Counter;
use crate::digest::Digest;
use crate::quantity::{Micros, Moment, Units};

/// The script that Redis runs.
#[cfg(feature = "redis")]
pub(crate) const SCRIPT: &str = concat!(
    include_str!("log.lua"),
    include_str!("bucket.lua"),
    include_str!("ban.lua"),
    include_str!("counter.lua"),
);

/// How a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Algorithm {
    /// Never more than the count in any window.
    Sliding,
    /// A window opens with the first request, and the whole count returns when it ends.
    Fixed,
    /// A burst that refills at the count per window.
    TokenBucket,
    /// At most the count in flight.
    //
    // To a counter this is `Sliding` over a lease: a slot is a unit that is refunded when the
    // request ends, and charged afresh while it lasts.
    Concurrent,
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Names one client's counter in one budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CounterKey {
    pub(crate) id: Digest,
    /// Depends on the client alone, so that a client's counters share a Cluster slot.
    pub(crate) tag: Tag,
    /// The budget's name, if it was given one, for people who look into Redis.
    pub(crate) name: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tag(pub(crate) [u8; 2]);

#[cfg(feature = "redis")]
impl Tag {
    #[cfg(feature = "cluster")]
    pub(crate) const COUNT: usize = 1 << 16;

    pub(crate) fn index(self) -> usize {
        u16::from_be_bytes(self.0).into()
    }

    pub(crate) fn from_index(index: usize) -> Self {
        let [.., first, second] = index.to_be_bytes();
        Self([first, second])
    }
}

impl CounterKey {
    pub(crate) fn new(budget: Digest, name: Option<&'static str>, client: Digest) -> Self {
        let [first, second, ..] = client.bytes();
        Self { id: budget ^ client, tag: Tag([first, second]), name }
    }
}

impl std::hash::Hash for CounterKey {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// The limit as it applies to one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Terms {
    pub(crate) algorithm: Algorithm,
    pub(crate) window: Micros,
    /// Units per window. At least 1, since a bucket divides by it.
    pub(crate) count: Units,
    /// The most that can be in use at once: the burst of a bucket, else the count.
    pub(crate) capacity: Units,
    pub(crate) cost: Units,
    /// How long a refusal bans the client; zero for not at all.
    pub(crate) ban: Micros,
    /// A refusal does not hold back the other charges of its check.
    pub(crate) shadow: bool,
    /// The charge cannot start a ban until it is confirmed.
    pub(crate) provisional: bool,
}

impl Terms {
    /// One unit at a time from a sliding window.
    pub(crate) const fn sliding(count: Units, window: Micros) -> Self {
        Self {
            algorithm: Algorithm::Sliding,
            window,
            count,
            capacity: count,
            cost: Units::ONE,
            ban: Micros::ZERO,
            shadow: false,
            provisional: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    /// Tells whether the cost would fit.
    Peek,
    /// As `Peek`, but a refusal is real, and may start a ban.
    Test,
    /// As `Test`, and takes the cost if every charge of the check fits.
    Charge,
    /// Takes the cost, into debt if need be.
    Force,
    /// Gives back the cost of the charge that had this expiry.
    Refund(Moment),
    /// Notes that a provisional charge has its outcome.
    Confirm,
    /// Ends a ban, and leaves the usage.
    Unban,
    /// Forgets the client.
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Op {
    pub(crate) key: CounterKey,
    pub(crate) terms: Terms,
    pub(crate) action: Action,
}

impl Op {
    pub(crate) fn doing(self, action: Action) -> Self {
        Self { action, ..self }
    }

    pub(crate) fn costing(self, cost: Units) -> Self {
        Self { terms: Terms { cost, ..self.terms }, ..self }
    }

    /// Whether the reading of this op leaves out any ban that the counter has.
    pub(crate) fn overlooks_bans(&self) -> bool {
        matches!(self.action, Action::Force | Action::Refund(_) | Action::Confirm)
    }

    /// Whether `reading` holds back the whole check.
    pub(crate) fn is_blocked_by(&self, reading: &Reading) -> bool {
        reading.verdict != Verdict::Fits && !self.terms.shadow
    }
}

/// Ops that a store applies as one, with nothing between them.
pub(crate) type Check = SmallVec<[Op; 1]>;
/// One for each op of a check.
pub(crate) type Readings = SmallVec<[Reading; 1]>;

/// The ops in the order in which a store applies them, each with whether its reading counts.
///
/// Charges after the first are tested beforehand. Every refusal is then known before anything is
/// taken, which makes a check all or nothing at no cost to a check of one op.
pub(crate) fn steps(check: &[Op]) -> impl Iterator<Item = (&Op, Action, bool)> {
    let later_charges = check.iter().skip(1).filter(|op| op.action == Action::Charge);
    let tests = later_charges.map(|op| (op, Action::Test, false));
    tests.chain(check.iter().map(|op| (op, op.action, true)))
}

/// Ordered from the best answer to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    #[default]
    Fits,
    Wait(Micros),
    Never,
}

/// A counter after an op.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    pub(crate) verdict: Verdict,
    pub(crate) used: Units,
    /// The time until the next unit returns.
    pub(crate) reset: Micros,
    /// What is left of a ban.
    pub(crate) banned: Micros,
    /// When the units just taken will be back: the receipt that a refund needs.
    pub(crate) expiry: Moment,
}
