//! Counters in this process.

use std::sync::atomic::{AtomicI64, Ordering};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use super::table::Shard;
use super::{Capacity, HeapSize, Row, Table, Weight};
use crate::algorithm::{Action, Counter, Op, Reading, Readings, steps};
use crate::clock::Clock;
use crate::quantity::{Micros, Moment};
use crate::store::document::Snapshot;
use crate::store::interface::Store;
use crate::store::job::{Delivery, Reply};
use crate::store::{BAN_PAGES, Documents, Exchange, Fault, Health, PageSwap, Revision};

/// The clock is left alone while it is this close to the true time.
pub(crate) const CLOCK_TOLERANCE: Micros = Micros(5 * Micros::SECOND.0);

pub(crate) struct MemoryStore {
    pub(crate) clock: Clock,
    /// How far the true time is ahead of `clock`, in microseconds.
    correction: AtomicI64,
    counters: Table<Counter>,
    documents: Mutex<Documents<Vec<u8>>>,
    ban_pages: Mutex<[Vec<u8>; BAN_PAGES as usize]>,
}

impl Store for MemoryStore {
    fn submit(&self, ops: &[Op], _: Delivery) -> Reply {
        Reply::Ready(Ok(self.run(ops)))
    }

    fn exchange(&self, exchange: Exchange) -> BoxFuture<'_, Result<Snapshot, Fault>> {
        let values = match exchange {
            Exchange::Documents { known, replacements } => self.swap_documents(known, replacements),
            // No other instance shares this store, so there are no reports.
            Exchange::Publish(_) | Exchange::Gather => Vec::new(),
            Exchange::ReadBans => self.ban_pages.lock().iter().cloned().map(Some).collect(),
            Exchange::SwapBans(swaps) => {
                swaps.into_iter().map(|swap| self.swap_page(swap)).collect()
            }
        };
        Box::pin(std::future::ready(Ok(Snapshot { now: self.clock.now(), values })))
    }

    fn health(&self) -> Health {
        Health::Healthy
    }

    fn steady_time(&self) -> Moment {
        self.clock.now()
    }
}

impl HeapSize for Counter {
    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }
}

impl MemoryStore {
    pub(crate) fn new(capacity: Capacity) -> Self {
        let counters = Table::new("counters", capacity);
        Self {
            clock: Clock::new(),
            correction: 0.into(),
            counters,
            documents: Mutex::default(),
            ban_pages: Mutex::default(),
        }
    }

    fn swap_documents(
        &self,
        known: Documents<Revision>,
        replacements: Option<Documents<Vec<u8>>>,
    ) -> Vec<Option<Vec<u8>>> {
        let mut documents = self.documents.lock();
        if let Some(replacements) = replacements
            && documents.each_ref().map(|document| Revision::of(document)) == known
        {
            *documents = replacements;
        }
        let if_changed = |(document, known): (&Vec<u8>, Revision)| {
            (Revision::of(document) != known).then(|| document.clone())
        };
        documents.iter().zip(known).map(if_changed).collect()
    }

    fn swap_page(&self, swap: PageSwap) -> Option<Vec<u8>> {
        let page = &mut self.ban_pages.lock()[usize::from(swap.number)];
        if Revision::of(page) != swap.known {
            return Some(page.clone());
        }
        *page = swap.page;
        None
    }

    pub(crate) fn now(&self) -> Moment {
        self.corrected(self.clock.now())
    }

    /// The true time at a moment of `clock`.
    pub(crate) fn corrected(&self, moment: Moment) -> Moment {
        Moment(moment.0.saturating_add_signed(self.correction.load(Ordering::Relaxed)))
    }

    pub(crate) fn set_time(&self, time: Moment) {
        if time.0.abs_diff(self.now().0) > CLOCK_TOLERANCE.0 {
            let correction = time.0.wrapping_sub(self.clock.now().0).cast_signed();
            self.correction.store(correction, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(crate) fn run(&self, check: &[Op]) -> Readings {
        self.run_at(check, || self.now())
    }

    /// The clock is read under the locks, so that each counter sees time move forward.
    pub(crate) fn run_at(&self, check: &[Op], clock: impl FnOnce() -> Moment) -> Readings {
        if let [op] = check {
            return smallvec![self.with_counter(op, clock, |c, now| c.apply(op, now, false))];
        }
        // Locking in ascending order rules out a deadlock.
        let shard_of = |op: &Op| self.counters.shard_of(&op.key);
        let mut numbers: SmallVec<[usize; 4]> = check.iter().map(shard_of).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let mut shards: SmallVec<[_; 4]> = numbers.iter().map(|&n| self.counters.lock(n)).collect();

        let now = clock();
        let mut blocked = false;
        let mut readings = Readings::with_capacity(check.len());
        for (op, action, reported) in steps(check) {
            let shard = &mut shards[numbers.partition_point(|&number| number < shard_of(op))];
            let reading =
                update(shard, op, now, |counter| counter.apply(&op.doing(action), now, blocked));
            blocked |= op.is_blocked_by(&reading);
            readings.extend(reported.then_some(reading));
        }
        readings
    }

    /// Runs `change` on the counter of `op`, alone.
    pub(crate) fn with_counter(
        &self,
        op: &Op,
        clock: impl FnOnce() -> Moment,
        mut change: impl FnMut(&mut Counter, Moment) -> Reading,
    ) -> Reading {
        let mut shard = self.counters.lock(self.counters.shard_of(&op.key));
        let now = clock();
        update(&mut shard, op, now, |counter| change(counter, now))
    }
}

fn update(
    shard: &mut Shard<Counter>,
    op: &Op,
    now: Moment,
    mut change: impl FnMut(&mut Counter) -> Reading,
) -> Reading {
    let changed = shard.change(op.key.id, now, |row| {
        let reading = change(&mut row.value);
        row.ends = row.value.ends();
        row.weight = weight(row.weight, op, &reading);
        reading
    });
    changed.unwrap_or_else(|| {
        let mut counter = Counter::new(op.terms.algorithm);
        let reading = change(&mut counter);
        let ends = counter.ends();
        if ends > now {
            let weight = weight(Weight::default(), op, &reading);
            let row = Row { value: counter, ends, weight, budget: op.key.budget };
            shard.add(op.key.id, row, now);
        }
        reading
    })
}

fn weight(before: Weight, op: &Op, reading: &Reading) -> Weight {
    match op.action {
        Action::Peek => before,
        Action::Test | Action::Charge | Action::Reset => Weight::of(&op.terms, reading),
        Action::Pause(banned) => Weight::of(&op.terms, &Reading { banned, ..*reading }),
        // These readings do not tell of a ban.
        _ => before.max(Weight::of(&op.terms, reading)),
    }
}
