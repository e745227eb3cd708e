//! The busy counters of one limiter.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;

use super::Unspent;
use super::busy_counter::{BusyCounter, Stores};
use super::demand::Sightings;
use crate::algorithm::{CounterKey, Op, Reading};
use crate::digest::Digest;
use crate::quantity::{Micros, Moment, Units};
use crate::store::fallback::Fallback;
use crate::store::interface::Store;

const SHARDS: usize = 128;
/// With its task, and its share of a hash table that may be more than half empty.
const COUNTER_BYTES: usize = size_of::<BusyCounter>() + 480;

pub(crate) struct Prefetcher {
    stores: Stores,
    shards: Box<[Mutex<Shard>]>,
    /// For each shard.
    max_counters: usize,
    runtime: Handle,
}

#[repr(align(64))]
struct Shard {
    counters: foldhash::HashMap<Digest, Box<BusyCounter>>,
    sightings: Sightings,
}

impl Prefetcher {
    /// It uses up to `bytes` of memory, and returns ended prefetches on the store's `runtime`.
    pub(in crate::store) fn start(
        shared: &Arc<dyn Store>,
        fallback: &Arc<Fallback>,
        runtime: &Handle,
        bytes: usize,
    ) -> Arc<Self> {
        // A twentieth is for the sightings.
        let empty_shard = |_| {
            Shard { counters: <_>::default(), sightings: Sightings::new(bytes / SHARDS / 20) }
                .into()
        };
        let prefetcher = Arc::new(Self {
            stores: Stores { shared: Arc::clone(shared), fallback: Arc::clone(fallback) },
            shards: (0..SHARDS).map(empty_shard).collect(),
            max_counters: (bytes / SHARDS * 19 / 20 / COUNTER_BYTES).max(1),
            runtime: runtime.clone(),
        });
        let weak = Arc::downgrade(&prefetcher);
        shared.before_flush(Box::new(move || {
            if let Some(prefetcher) = weak.upgrade() {
                prefetcher.give_up_all();
            }
        }));
        prefetcher
    }

    /// Takes the cost of a charge from a prefetch. `None` leaves it to the store.
    #[inline]
    pub(in crate::store) fn spend(&self, op: &Op, now: Moment) -> Option<Reading> {
        if !op.terms.is_prefetchable() {
            return None;
        }
        self.shard(&op.key).counters.get_mut(&op.key.id)?.spend(op, now, &self.stores)
    }

    /// Applies a refund or a settlement to a prefetch. `None` leaves it to the store.
    pub(in crate::store) fn amend(&self, op: &Op) -> Option<Reading> {
        if !op.terms.allows_prefetch {
            return None;
        }
        self.shard(&op.key).counters.get_mut(&op.key.id)?.amend(op, self.now(), &self.stores)
    }

    /// Takes note of the store's answer to a charge, from which the unspent units have been left out.
    pub(in crate::store) fn note(
        self: &Arc<Self>,
        op: &Op,
        reading: &Reading,
        round_trip: Micros,
        asked: Moment,
    ) {
        if !op.terms.allows_prefetch || reading.receipt().is_none() {
            return;
        }
        let Shard { counters, sightings } = &mut *self.shard(&op.key);
        let has_room = counters.len() < self.max_counters;
        let counter = match counters.entry(op.key.id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new)
                if op.terms.is_prefetchable() && sightings.count(op, asked) && has_room =>
            {
                self.runtime.spawn(Arc::clone(self).keep_tidy(op.key));
                new.insert(Box::new(BusyCounter::new(op, self.now())))
            }
            Entry::Vacant(_) => return,
        };
        counter.note_charge(&op.terms, reading, round_trip, self.now());
    }

    /// Takes note of what the estimate of `op` has come to.
    pub(in crate::store) fn note_kept(&self, op: &Op, units: Units) {
        if op.terms.is_prefetchable()
            && let Some(counter) = self.shard(&op.key).counters.get_mut(&op.key.id)
        {
            counter.note_kept(units, self.now());
        }
    }

    pub(in crate::store) fn unspent(&self, key: &CounterKey) -> Unspent {
        self.shard(key).counters.get(&key.id).map(|counter| counter.unspent()).unwrap_or_default()
    }

    /// Returns a counter's prefetch, ahead of any op that is submitted later.
    pub(in crate::store) fn give_up(&self, key: &CounterKey) {
        if let Some(counter) = self.shard(key).counters.get_mut(&key.id) {
            counter.give_up(self.now(), &self.stores);
        }
    }

    fn give_up_all(&self) {
        let now = self.now();
        for shard in &self.shards {
            for counter in shard.lock().counters.values_mut() {
                counter.give_up(now, &self.stores);
            }
        }
    }

    /// Ends when the counter is no longer busy.
    async fn keep_tidy(self: Arc<Self>, key: CounterKey) {
        while let Some(pause) = self.tidy(&key) {
            tokio::time::sleep(pause.into()).await;
        }
    }

    fn tidy(&self, key: &CounterKey) -> Option<Micros> {
        let counters = &mut self.shard(key).counters;
        let pause = counters.get_mut(&key.id)?.tidy(self.now(), &self.stores);
        if pause.is_none() {
            counters.remove(&key.id);
        }
        pause
    }

    fn now(&self) -> Moment {
        self.stores.shared.steady_time()
    }

    fn shard(&self, key: &CounterKey) -> MutexGuard<'_, Shard> {
        self.shards[key.stripe(SHARDS)].lock()
    }
}
