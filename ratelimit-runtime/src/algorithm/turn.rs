//! Lets calls that wait for one counter take turns, across instances and across stacks.
//!
//! The oldest waiter leaves a mark in a key beside the counter, and younger ones yield to it. Calls
//! that do not wait ignore it.

use super::{Reading, Verdict};
use crate::quantity::{Micros, Moment, Units};

/// A mark lapses after this long unless it is renewed, so a waiter that has died holds nobody up.
pub(crate) const MARK_LASTS: Micros = Micros(2 * Micros::SECOND.0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TurnStep {
    /// Is refused if an older waiter has the mark. It renews the waiter's own, and then tells one unit as used.
    Ask,
    /// Takes the mark, unless an older waiter has it.
    Mark,
    Unmark,
}

/// One waiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ticket {
    /// Below 2^53.
    pub(crate) id: u64,
    /// The store works out the arrival from this, since the instances' clocks may differ.
    pub(crate) waited: Micros,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    id: u64,
    arrival: Moment,
    pub(super) lapses: Moment,
}

impl Mark {
    pub(super) fn apply(&mut self, step: TurnStep, ticket: Ticket, now: Moment) -> Reading {
        let own = Self { id: ticket.id, arrival: now - ticket.waited, lapses: now + MARK_LASTS };
        let is_set = self.lapses > now;
        let is_own = is_set && self.id == own.id;
        if is_set && !is_own && (self.arrival, self.id) < (own.arrival, own.id) {
            return Reading {
                verdict: Verdict::Wait(self.lapses.since(now)),
                ..Reading::default()
            };
        }
        match (step, is_own) {
            (TurnStep::Mark, _) | (TurnStep::Ask, true) => *self = own,
            (TurnStep::Unmark, true) => *self = Self::default(),
            _ => {}
        }
        Reading { used: Units(is_own.into()), ..Reading::default() }
    }
}
