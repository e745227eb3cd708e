//! Stands in for the shared store during an outage, starting from what it last said.
//!
//! The counters outlive a recovery, so a store that comes and goes does not refill budgets.

use super::MemoryStore;
use super::table::{Row, Table, Weight};
use crate::algorithm::{Action, Algorithm, Op, Reading, Readings, Terms};
use crate::quantity::{Micros, Moment, Units};

/// How many charges stand for the ones that the store holds.
const STAND_INS: u64 = 16;

struct Heard {
    used: Units,
    /// When the oldest and the newest of it were charged. The rest is taken to lie evenly between.
    first: Moment,
    last: Moment,
    banned_until: Moment,
}

pub(super) struct Fallback {
    pub(super) counters: MemoryStore,
    heard: Table<Heard>,
}

impl Fallback {
    pub(super) fn new(max_clients: usize) -> Self {
        Self {
            counters: MemoryStore::new(max_clients),
            heard: Table::new("last_heard", max_clients),
        }
    }

    pub(super) fn note(&self, check: &[Op], readings: &[Reading], now: Moment) {
        for (op, reading) in check.iter().zip(readings) {
            let terms = &op.terms;
            let oldest = now + reading.reset.min(terms.window) - terms.window;
            let (first, last, windows) = match terms.algorithm {
                _ if op.action == Action::Peek => continue,
                // Nothing would tell us when the other instances' requests end.
                Algorithm::Concurrent => continue,
                Algorithm::Sliding => (oldest, now, 1),
                Algorithm::Fixed => (oldest, oldest, 1),
                Algorithm::TokenBucket => (now, now, reading.used.0.div_ceil(terms.count.0)),
            };
            let banned_until = now + reading.banned;
            let row = Row {
                value: Heard { used: reading.used, first, last, banned_until },
                ends: banned_until.max(last + Micros(terms.window.0.saturating_mul(windows))),
                weight: Weight::of(terms, reading),
            };
            let mut shard = self.heard.lock(self.heard.shard_of(op.key.id));
            match shard.rows.get_mut(&op.key.id) {
                Some(old) if op.overlooks_bans() && old.value.banned_until > now => {
                    old.value = Heard { banned_until: old.value.banned_until, ..row.value };
                }
                Some(old) => *old = row,
                None if row.ends > now => shard.add(op.key.id, row, now),
                None => {}
            }
        }
    }

    pub(super) fn run(&self, check: &[Op]) -> Readings {
        for op in check {
            // Held until the counter has caught up, so that a parallel check cannot get ahead.
            let mut shard = self.heard.lock(self.heard.shard_of(op.key.id));
            if let Some(row) = shard.rows.remove(&op.key.id) {
                self.catch_up(op, &row.value);
            }
        }
        self.counters.run(check)
    }

    fn catch_up(&self, op: &Op, heard: &Heard) {
        let clock = || self.counters.clock.now();
        self.counters.with_counter(op, clock, |counter, now| {
            let known = counter.apply(Action::Peek, &op.terms, now, false).used;
            if heard.banned_until > now {
                counter.ban_until(heard.banned_until);
            }
            let missed = Units::MAX.min(heard.used - known).0;
            let (parts, span) = (missed.min(STAND_INS), heard.last.since(heard.first).0);
            for part in 0..parts {
                let cost = Units(missed * (part + 1) / parts - missed * part / parts);
                let date = heard.first + Micros(span / parts * part);
                counter.apply(Action::Force, &Terms { cost, ..op.terms }, date, false);
            }
            counter.apply(Action::Peek, &op.terms, now, false)
        });
    }
}
