//! An operation on one counter, and its result.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::turn::MARK_LASTS;
use super::{Algorithm, CounterKey, Terms, Thresholds, Ticket, TurnStep};
use crate::digest::Digest;
use crate::quantity::{Micros, Moment, Units};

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
    /// Adds a cost that was taken during an outage, and returns at this time. Only for a log.
    Backfill(Moment),
    /// Gives back the cost of a charge, and ends its hold if it has one.
    Refund(Receipt),
    /// As `Refund`, for a charge that should not have been made. Unless that was a hold, it lifts a
    /// ban that began since.
    Undo(Receipt),
    /// Ends the hold of a charge, which is then final.
    Keep(Receipt),
    /// Forgets the final charges that are no newer than this one. Holds and a ban stay.
    Forgive(Receipt),
    /// Refuses the client for this long, as a ban does.
    Pause(Micros),
    /// Ends a ban, and leaves the usage.
    Unban,
    /// Forgets the client.
    Reset,
    /// Ends one prefetch, and takes up to the cost as the next if the counter has room to spare. The
    /// reading's `prefetched` tells how much that was. Only a shared store gives any.
    Renew(Prefetch),
    /// As `Peek`, but the reading's `prefetched` tells the units that may soon be returned.
    /// No more are prefetched for a while.
    PeekPrefetched,
    /// Marks the thresholds that final usage has reached as told. The reading has that usage, and
    /// `Reading::newly_told` says which they are.
    Tell,
    /// On the mark beside a counter. In a check it comes before all charges.
    Turn(TurnStep, Ticket),
}

impl Action {
    /// Whether it asks if the cost fits.
    pub(crate) fn is_judged(self) -> bool {
        matches!(self, Self::Peek | Self::Test | Self::Charge)
    }
}

/// What a counter needs to find a charge again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Receipt {
    pub(crate) charged: Moment,
    /// When the units come back by themselves.
    pub(crate) expiry: Moment,
}

/// Units that an instance has taken in advance. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Prefetch {
    pub(crate) receipt: Receipt,
    pub(crate) taken: Units,
    pub(crate) unspent: Units,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Op {
    pub(crate) key: CounterKey,
    pub(crate) terms: Terms,
    pub(crate) action: Action,
}

/// Covers what tells the ops on one counter apart in practice.
impl Hash for Op {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.key.id, self.terms.cost, self.terms.capacity).hash(state);
    }
}

impl Op {
    /// An op on the mark beside this counter.
    pub(crate) fn turn(counter: CounterKey, step: TurnStep, ticket: Ticket) -> Self {
        let key = CounterKey { id: counter.id ^ Digest::ONE, ..counter };
        Self {
            key,
            terms: Terms::sliding(Units::ONE, MARK_LASTS),
            action: Action::Turn(step, ticket),
        }
    }

    pub(crate) fn is_turn(&self) -> bool {
        matches!(self.action, Action::Turn(..))
    }

    pub(crate) fn doing(self, action: Action) -> Self {
        Self { action, ..self }
    }

    pub(crate) fn costing(self, cost: Units) -> Self {
        Self { terms: Terms { cost, ..self.terms }, ..self }
    }

    pub(crate) fn holding(self, hold: bool) -> Self {
        Self { terms: Terms { hold, ..self.terms }, ..self }
    }

    pub(crate) fn is_refund(&self) -> bool {
        matches!(self.action, Action::Refund(_) | Action::Undo(_))
    }

    /// Whether a cost that did not fit may do so afterwards.
    pub(crate) fn makes_room(&self) -> bool {
        self.is_refund()
            || matches!(self.action, Action::Forgive(_) | Action::Unban | Action::Reset)
    }

    /// Whether the op needs the counter's list of holds, low-water marks or earlier bans. In Redis
    /// those are in a second key. Other ops make do with the total of the holds.
    pub(crate) fn needs_details(&self) -> bool {
        self.terms.hold
            || self.terms.ban.grows()
            || self.terms.thresholds.is_set()
            || matches!(self.action, Action::Reset | Action::Forgive(_))
            || self.is_refund() && self.terms.algorithm == Algorithm::TokenBucket
    }

    /// Whether the op can bring final usage to a threshold, or change the count that those go by.
    #[inline]
    pub(crate) fn follows_thresholds(&self) -> bool {
        use Action::{Backfill, Charge, Force, Keep, Tell, Test};
        self.terms.thresholds.is_set()
            && matches!(self.action, Test | Charge | Force | Backfill(_) | Keep(_) | Tell)
    }

    /// Whether the op needs the counter's third key. That has what was told if the limit has thresholds, and
    /// otherwise its prefetches.
    #[cfg(feature = "redis")]
    pub(crate) fn needs_third_key(&self) -> bool {
        self.follows_thresholds()
            || matches!(self.action, Action::Renew(_) | Action::PeekPrefetched | Action::Reset)
    }

    /// Whether `reading` holds back the whole check.
    pub(crate) fn is_blocked_by(&self, reading: &Reading) -> bool {
        reading.verdict != Verdict::Fits && !self.terms.shadow
    }
}

/// Ops that a store applies as one, with nothing between them.
pub(crate) type Ops = SmallVec<[Op; 1]>;
/// One for each op.
pub(crate) type Readings = SmallVec<[Reading; 1]>;

/// The ops in the order in which a store applies them, each with whether its reading counts.
///
/// Charges after the first are tested beforehand. Every refusal is then known before anything is
/// taken, which makes a check all or nothing at no cost to a check of one op.
pub(crate) fn steps(ops: &[Op]) -> impl Iterator<Item = (&Op, Action, bool)> {
    let later_charges = ops.iter().skip(1).filter(|op| op.action == Action::Charge);
    let tests = later_charges.map(|op| (op, Action::Test, false));
    tests.chain(ops.iter().map(|op| (op, op.action, true)))
}

pub(crate) fn is_refused(ops: &[Op], readings: &[Reading]) -> bool {
    ops.iter().zip(readings).any(|(op, reading)| op.is_blocked_by(reading))
}

/// The ops that undo whatever `ops` took.
pub(crate) fn reversals(ops: &[Op], readings: &[Reading]) -> impl Iterator<Item = Op> {
    let receipts = readings.iter().map(Reading::receipt);
    ops.iter().zip(receipts).filter_map(|(op, receipt)| Some(op.doing(Action::Undo(receipt?))))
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
    /// How much of that is in holds.
    pub(crate) held: Units,
    /// The time until the next unit returns.
    pub(crate) reset: Micros,
    /// What is left of a ban. Only a peek, a test or a charge tells it.
    pub(crate) banned: Micros,
    /// The default if the op took nothing.
    pub(crate) taken: Receipt,
    /// Final usage has reached a threshold, and `Action::Tell` must follow.
    pub(crate) has_untold_threshold: bool,
}

impl Reading {
    /// What `Action::Renew` took, or what `Action::PeekPrefetched` found. It comes in place of `held`.
    pub(crate) fn prefetched(&self) -> Units {
        self.held
    }

    /// The percentages that `Action::Tell` has marked. They come in place of `held`.
    pub(crate) fn newly_told(&self, thresholds: Thresholds) -> impl Iterator<Item = u8> + use<> {
        let [.., told, reached] = self.held.0.to_be_bytes();
        thresholds.percents().filter(move |&percent| percent > told && percent <= reached)
    }

    /// `None` if the op took nothing.
    pub(crate) fn receipt(&self) -> Option<Receipt> {
        (self.taken != Receipt::default()).then_some(self.taken)
    }
}
