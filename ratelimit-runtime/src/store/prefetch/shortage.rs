//! Tells a real refusal from one that is due to units that instances have prefetched.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;

use super::demand::span;
use crate::algorithm::{Op, Reading, Verdict};
use crate::digest::Digest;
use crate::quantity::{Micros, Moment, Units};
use crate::store::Fault;
use crate::store::interface::Store;

/// Whether `op` was refused, but perhaps only because of prefetched units.
pub(crate) fn is_doubtful(op: &Op, reading: &Reading) -> bool {
    op.terms.allows_prefetch
        && op.is_blocked_by(reading)
        && reading.verdict != Verdict::Never
        && reading.banned == Micros::ZERO
}

/// The counters for which this instance has doubtful refusals.
#[derive(Default)]
pub(crate) struct Shortages(Mutex<foldhash::HashMap<Digest, Shortage>>);

#[derive(Default)]
struct Shortage {
    doubts: usize,
    /// The costs of those that wait.
    wanted: Units,
    last_poll: Arc<LastPoll>,
}

/// When it was answered, and the answer to `Action::PeekPrefetched`. The lock is held while one is under way.
type LastPoll = tokio::sync::Mutex<Option<(Moment, Result<Reading, Fault>)>>;

/// One doubtful refusal.
pub(crate) struct Doubt<'a> {
    shortages: &'a Shortages,
    pub(in crate::store) op: &'a Op,
    last_poll: Arc<LastPoll>,
    seen: Reading,
    is_waiting: bool,
}

impl Shortages {
    pub(in crate::store) fn doubt<'a>(&'a self, op: &'a Op) -> Doubt<'a> {
        let mut shortages = self.0.lock();
        let shortage = shortages.entry(op.key.id).or_default();
        shortage.doubts += 1;
        let last_poll = Arc::clone(&shortage.last_poll);
        Doubt { shortages: self, op, last_poll, seen: Reading::default(), is_waiting: false }
    }
}

impl Doubt<'_> {
    /// The time between two polls.
    pub(in crate::store) fn interval(&self) -> Micros {
        Micros(span(&self.op.terms).0 / 10).max(Micros(1000))
    }

    /// Finds out how much is prefetched. It uses `poll` only if no other doubt has just done so.
    pub(in crate::store) async fn look(
        &mut self,
        store: &dyn Store,
        poll: impl Future<Output = Result<Reading, Fault>>,
    ) -> Result<(), Fault> {
        let mut last_poll = self.last_poll.lock().await;
        self.seen = match *last_poll {
            Some((heard, answer)) if store.steady_time() < heard + self.interval() => answer?,
            _ => {
                let answer = poll.await;
                *last_poll = Some((store.steady_time(), answer));
                answer?
            }
        };
        Ok(())
    }

    /// Begins to wait, if the prefetched units are enough for this and for all that wait already.
    pub(in crate::store) fn begin_to_wait(&mut self) -> bool {
        let mut shortages = self.shortages.0.lock();
        let wanted = &mut shortages.entry(self.op.key.id).or_default().wanted;
        self.is_waiting =
            self.fits(self.seen.used - self.seen.prefetched() + *wanted + self.op.terms.cost);
        if self.is_waiting {
            *wanted += self.op.terms.cost;
        }
        self.is_waiting
    }

    /// Whether all units are back. None are prefetched for a while, so a further refusal is real.
    pub(in crate::store) fn is_resolved(&self) -> bool {
        self.seen.prefetched() == Units::ZERO
    }

    /// Whether there is room for all that wait, or this cost can no longer hope for any.
    pub(in crate::store) fn is_worth_a_retry(&self) -> bool {
        let wanted = self.shortages.0.lock().entry(self.op.key.id).or_default().wanted;
        self.is_resolved()
            || self.fits(self.seen.used + wanted)
            || !self.fits(self.seen.used - self.seen.prefetched() + self.op.terms.cost)
    }

    fn fits(&self, units: Units) -> bool {
        units <= self.op.terms.capacity && self.seen.banned == Micros::ZERO
    }
}

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        let mut shortages = self.shortages.0.lock();
        let Entry::Occupied(mut shortage) = shortages.entry(self.op.key.id) else { return };
        shortage.get_mut().doubts -= 1;
        if shortage.get().doubts == 0 {
            shortage.remove();
        } else if self.is_waiting {
            shortage.get_mut().wanted -= self.op.terms.cost;
        }
    }
}
