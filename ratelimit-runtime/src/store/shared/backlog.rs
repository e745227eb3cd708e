//! What this instance has admitted alone during an outage, until the shared store has it too.
//!
//! One part at a time is in the outbox, and its answer sends the next. So the first checks after an outage
//! wait behind very little, and an idle instance needs no timer.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use crate::algorithm::{Action, CounterKey, Op, Ops, Period, Reading, Receipt, Terms};
use crate::observe::Throttle;
use crate::quantity::{Moment, Units};
use crate::store::Watcher;
use crate::store::interface::Store;
use crate::store::job::Delivery;
use crate::store::memory::{Capacity, HeapSize, Row, Table, Weight};

/// The ops in one part. Redis gets through them in a few milliseconds.
const PART_SIZE: usize = 512;

pub(crate) struct Backlog {
    store: Weak<dyn Store>,
    usage: Table<OwedUsage>,
    is_sending: AtomicBool,
    /// How far the store's clock is ahead of the fallback's, in microseconds.
    skew: AtomicI64,
    overflows: Throttle,
}

/// Of one counter.
struct OwedUsage {
    key: CounterKey,
    terms: Terms,
    /// By when they return, on the store's clock.
    amounts: SmallVec<[(Moment, Units); 1]>,
    watcher: Option<Arc<dyn Watcher>>,
}

impl HeapSize for OwedUsage {
    fn heap_bytes(&self) -> usize {
        usize::from(self.amounts.spilled()) * self.amounts.capacity() * size_of::<(Moment, Units)>()
            + self.watcher.as_ref().map_or(0, |watcher| watcher.bytes())
    }
}

/// Each job of a part holds this. When the last has been answered, the next part is sent.
struct Part(Option<Arc<Backlog>>);

impl Drop for Part {
    fn drop(&mut self) {
        if let Some(backlog) = self.0.take() {
            backlog.send_parts();
        }
    }
}

impl Backlog {
    pub(super) fn new(store: &Arc<dyn Store>, capacity: Capacity) -> Arc<Self> {
        Arc::new(Self {
            store: Arc::downgrade(store),
            usage: Table::new("outage_usage", capacity),
            is_sending: false.into(),
            skew: 0.into(),
            overflows: Throttle::default(),
        })
    }

    /// Takes note of the same moment on both clocks.
    pub(crate) fn set_time(&self, of_store: Moment, of_fallback: Moment) {
        self.skew.store(of_store.0.wrapping_sub(of_fallback.0).cast_signed(), Ordering::Relaxed);
    }

    /// A `charge` that the fallback took with this `receipt`, and its expiry, as the store must see them.
    fn translate(&self, charge: &Op, receipt: Receipt) -> (Op, Moment) {
        // The end of a period is the same on every clock.
        let (period, expiry) = match charge.terms.period.end(receipt.charged) {
            Some(_) => (Period::Until(receipt.expiry, None), receipt.expiry),
            None => (
                Period::Variable { declared: charge.terms.window },
                self.on_stores_clock(receipt.expiry),
            ),
        };
        (Op { terms: Terms { period, hold: false, ..charge.terms }, ..*charge }, expiry)
    }

    /// Has the store take the cost of a final `charge`, once. `now` is on the fallback's clock.
    pub(crate) fn add(
        self: &Arc<Self>,
        charge: &Op,
        receipt: Receipt,
        watcher: Option<&Arc<dyn Watcher>>,
        now: Moment,
    ) {
        let (op, expiry) = self.translate(charge, receipt);
        let now = self.on_stores_clock(now);
        let add = |row: &mut Row<OwedUsage>| {
            row.value.add(&op, expiry, now);
            row.ends = row.ends.max(expiry);
            row.weight = row.value.weight();
        };
        let mut shard = self.usage.lock(self.usage.shard_of(&op.key));
        if shard.change(op.key.id, now, add).is_none() {
            let value = OwedUsage {
                key: op.key,
                terms: op.terms,
                amounts: SmallVec::new(),
                watcher: watcher.cloned(),
            };
            let mut row =
                Row { value, ends: expiry, weight: Weight::default(), budget: op.key.budget };
            add(&mut row);
            shard.add(op.key.id, row, now);
        }
        let dropped = std::mem::take(&mut shard.evicted);
        drop(shard);

        if dropped > 0 {
            self.report_overflow(dropped);
        }
        if !self.is_sending.swap(true, Ordering::SeqCst) {
            self.send_parts();
        }
    }

    /// Takes back the cost of a `charge` that has been added.
    pub(crate) fn subtract(&self, charge: &Op, receipt: Receipt, now: Moment) {
        let (op, expiry) = self.translate(charge, receipt);
        let mut sent = op.terms.cost;
        let mut shard = self.usage.lock(self.usage.shard_of(&op.key));
        shard.change(op.key.id, self.on_stores_clock(now), |row| {
            if let Some((_, units)) = row.value.amount(expiry) {
                (*units, sent) = (*units - sent, sent - *units);
            }
        });
        drop(shard);
        if let Some(store) = self.store.upgrade().filter(|_| sent > Units::ZERO) {
            store.submit(
                &[op.costing(sent).doing(Action::Refund(Receipt { expiry, ..receipt }))],
                Delivery::Owed,
            );
        }
    }

    pub(crate) fn forget(&self, key: &CounterKey) {
        self.usage.lock(self.usage.shard_of(key)).remove(key.id, Moment::default());
    }

    /// Goes on for as long as the store answers at once.
    fn send_parts(self: &Arc<Self>) {
        let Some(store) = self.store.upgrade() else { return };
        loop {
            let mut counters = self.take_part();
            if counters.is_empty() {
                self.is_sending.store(false, Ordering::SeqCst);
                // Whoever has added something meanwhile has left the sending to this call.
                if self.is_empty() || self.is_sending.swap(true, Ordering::SeqCst) {
                    return;
                }
                counters = self.take_part();
            }
            let part = Arc::new(Part(Some(Arc::clone(self))));
            for usage in counters {
                let (ops, part) = (usage.ops(), Arc::clone(&part));
                if !ops.is_empty() {
                    store.submit(&ops, Delivery::OwedAndBounded).then(move |readings| {
                        if let Some((watcher, last)) = usage.watcher.zip(readings.last()) {
                            watcher.note(last);
                        }
                        drop(part);
                    });
                }
            }
            let Some(mut answered) = Arc::into_inner(part) else { return };
            answered.0 = None;
        }
    }

    fn take_part(&self) -> Vec<OwedUsage> {
        let (mut counters, mut room) = (Vec::new(), PART_SIZE);
        for shard in 0..self.usage.shards() {
            let taken = self.usage.lock(shard).take(room, |usage| usage.amounts.len());
            room = room.saturating_sub(taken.iter().map(|usage| usage.amounts.len()).sum());
            counters.extend(taken);
        }
        counters
    }

    fn is_empty(&self) -> bool {
        (0..self.usage.shards()).all(|shard| self.usage.lock(shard).is_empty())
    }

    fn on_stores_clock(&self, time: Moment) -> Moment {
        Moment(time.0.saturating_add_signed(self.skew.load(Ordering::Relaxed)))
    }

    fn report_overflow(&self, clients: usize) {
        if let Some(suppressed) = self.overflows.pass(()) {
            tracing::warn!(
                clients,
                suppressed,
                "too much usage from an outage is waiting for the store, so some is dropped; raise `max_memory`"
            );
        }
    }
}

impl OwedUsage {
    fn add(&mut self, op: &Op, expiry: Moment, now: Moment) {
        // A request from before a top-up may end after it, and must not bring a notice forward.
        if !op.terms.thresholds.is_set() || op.terms.included() >= self.terms.included() {
            self.terms = op.terms;
        }
        self.amounts.retain(|(expiry, _)| *expiry > now);
        match self.amount(expiry) {
            Some((latest, units)) => {
                (*latest, *units) = (expiry.max(*latest), Units::MAX.min(*units + op.terms.cost));
            }
            None => self.amounts.push((expiry, op.terms.cost)),
        }
    }

    /// As in a log, the units of one cell share an expiry, unless the count is small.
    fn amount(&mut self, expiry: Moment) -> Option<&mut (Moment, Units)> {
        let is_exact = self.terms.is_exact() || self.terms.has_end();
        let cell = if is_exact { 1 } else { self.terms.cell().0 };
        self.amounts.iter_mut().rfind(|(other, _)| other.0 / cell == expiry.0 / cell)
    }

    fn weight(&self) -> Weight {
        let used = self.amounts.iter().fold(Units::ZERO, |sum, (_, units)| sum + *units);
        Weight::of(&self.terms, &Reading { used: used.min(Units::MAX), ..Reading::default() })
    }

    fn ops(&self) -> Ops {
        let op = |&(expiry, cost): &(Moment, Units)| {
            let period =
                if self.terms.has_end() { Period::Until(expiry, None) } else { self.terms.period };
            Op {
                key: self.key,
                terms: Terms { period, cost, ..self.terms },
                action: Action::Backfill(expiry),
            }
        };
        self.amounts.iter().filter(|(_, units)| *units > Units::ZERO).map(op).collect()
    }
}
