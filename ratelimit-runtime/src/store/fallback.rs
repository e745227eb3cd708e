//! Stands in for the shared store during an outage, starting from what it last said.
//!
//! The counters outlive a recovery, so a store that comes and goes does not refill budgets.

use super::memory::{CLOCK_TOLERANCE, HeapSize, Row, Table, Weight};
use super::{Capacity, MemoryStore};
use crate::algorithm::{Action, Algorithm, Op, Reading, Readings};
use crate::quantity::{Micros, Moment, Units};

/// How many charges stand for the ones that the store holds.
const STAND_INS: u64 = 16;

struct LastSeen {
    used: Units,
    held: Units,
    /// When the oldest and the newest of it were charged. The rest is taken to lie evenly between.
    first: Moment,
    last: Moment,
    banned_until: Moment,
}

impl HeapSize for LastSeen {
    fn heap_bytes(&self) -> usize {
        0
    }
}

pub(super) struct Fallback {
    counters: MemoryStore,
    last_seen: Table<LastSeen>,
}

impl Fallback {
    pub(super) fn new(counters: Capacity, last_seen: Capacity) -> Self {
        Self {
            counters: MemoryStore::new(counters),
            last_seen: Table::new("last_heard", last_seen),
        }
    }

    /// The time on a clock that `set_time` does not move.
    pub(super) fn steady_time(&self) -> Moment {
        self.counters.clock.now()
    }

    pub(super) fn set_time(&self, time: Moment) {
        self.counters.set_time(time);
    }

    pub(super) fn now(&self) -> Moment {
        self.counters.now()
    }

    /// Notes what the shared store answered to a check, at a `steady_time`.
    pub(super) fn note(&self, check: &[Op], readings: &[Reading], heard: Moment) {
        let now = self.counters.corrected(heard);
        for (op, reading) in check.iter().zip(readings).filter(|(op, _)| !op.is_turn()) {
            let terms = &op.terms;
            let oldest = now + reading.reset.min(terms.window) - terms.window;
            let of_windows = |windows| Micros(terms.window.0.saturating_mul(windows));
            let (first, last, ends) = match terms.algorithm {
                // Nothing would tell us when the other instances' requests end.
                Algorithm::Concurrent => continue,
                _ if terms.period.end(now).is_some() => {
                    // A time that is in the store's period even if the two clocks differ a little.
                    let inside = now.min(now + reading.reset - CLOCK_TOLERANCE - CLOCK_TOLERANCE);
                    (inside, inside, now + reading.reset)
                }
                Algorithm::Sliding => (oldest, now, now + terms.window),
                Algorithm::Fixed => (oldest, oldest, oldest + terms.window),
                Algorithm::TokenBucket => {
                    (now, now, now + of_windows(reading.used.0.div_ceil(terms.count.0)))
                }
            };
            let Reading { used, held, .. } = *reading;
            let banned_until = now + reading.banned;
            let row = || Row {
                value: LastSeen { used, held, first, last, banned_until },
                ends: banned_until.max(ends),
                weight: Weight::of(terms, reading),
                budget: op.key.budget,
            };
            let mut shard = self.last_seen.lock(self.last_seen.shard_of(&op.key));
            if shard.change(op.key.id, now, |old| *old = row()).is_none() {
                shard.add(op.key.id, row(), now);
            }
        }
    }

    /// Follows a change that is on its way to the shared store, and may not get there for a while.
    pub(super) fn follow(&self, op: &Op) {
        let terms = &op.terms;
        if terms.algorithm == Algorithm::Concurrent {
            return;
        }
        let mut shard = self.last_seen.lock(self.last_seen.shard_of(&op.key));
        let now = self.now();
        let followed = shard.change(op.key.id, now, |row| {
            let seen = &mut row.value;
            if op.action == Action::Force {
                seen.used += terms.cost;
                if terms.at(now).algorithm != Algorithm::Fixed {
                    seen.last = now;
                    row.ends = row.ends.max(seen.last + terms.window);
                }
            }
            if op.is_refund() {
                seen.used -= terms.cost;
            }
            if let Action::Forgive(_) = op.action {
                seen.used = seen.held;
            }
            if terms.hold {
                seen.held -= terms.cost;
            }
        });
        if followed.is_none() {
            self.counters.with_counter(
                op,
                || self.now(),
                |counter, now| {
                    if op.action == Action::Force {
                        return counter.apply(op, now, false);
                    }
                    counter.apply_without_receipt(op, now);
                    counter.apply(&op.doing(Action::Peek), now, false)
                },
            );
        }
    }

    /// Follows a pause, an unban or a reset. Its terms may not be the client's, so the counter must
    /// not catch up under them.
    pub(super) fn operate(&self, op: &Op) {
        let mut shard = self.last_seen.lock(self.last_seen.shard_of(&op.key));
        let now = self.now();
        if op.action == Action::Reset {
            shard.remove(op.key.id, now);
        } else if op.action == Action::Unban {
            shard.change(op.key.id, now, |row| row.value.banned_until = Moment::default());
        }
        self.counters.run(&[*op]);
    }

    pub(super) fn run(&self, ops: &[Op]) -> Readings {
        for op in ops {
            // Held until the counter has caught up, so that a parallel check cannot get ahead.
            let mut shard = self.last_seen.lock(self.last_seen.shard_of(&op.key));
            if let Some(seen) = shard.remove(op.key.id, self.now()) {
                self.catch_up(op, &seen);
            }
        }
        self.counters.run(ops)
    }

    fn catch_up(&self, op: &Op, seen: &LastSeen) {
        let peek = op.doing(Action::Peek);
        let force = |units, hold| op.doing(Action::Force).costing(units).holding(hold);
        self.counters.with_counter(
            op,
            || self.now(),
            |counter, now| {
                if seen.banned_until > now {
                    counter.ban_until(seen.banned_until);
                }
                let missed = Units::MAX.min(seen.used - counter.apply(&peek, now, false).used);
                let held = seen.held.min(missed);
                let kept = (missed - held).0;
                let parts = kept.min(STAND_INS);
                for part in 0..parts {
                    let cost = Units(kept * (part + 1) / parts - kept * part / parts);
                    let date = seen.first + Micros(seen.last.since(seen.first).0 / parts * part);
                    counter.apply(&force(cost, false), date, false);
                }
                counter.apply(&force(held, true), seen.last, false);
                counter.apply(&peek, now, false)
            },
        );
    }
}
