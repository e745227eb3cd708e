//! A store that other processes use too, behind what this instance can decide for itself:
//! remembered refusals, prefetched units, and the fallback for an outage.

use std::sync::Arc;

use smallvec::smallvec;

use super::backlog::Backlog;
use super::refusals::Refusals;
use crate::algorithm::{Op, Reading, Readings};
use crate::quantity::Moment;
use crate::store::Capacity;
use crate::store::fallback::Fallback;
use crate::store::interface::Store;
use crate::store::job::{Delivery, Reply};
use crate::store::prefetch::{Prefetcher, Shortages, Unspent};

/// The most that an instance keeps for a shared store.
#[derive(Clone, Copy)]
pub(crate) struct LocalCapacity {
    pub(crate) counters: Capacity,
    pub(crate) last_seen: Capacity,
    pub(crate) backlog: Capacity,
    pub(crate) refusal_bytes: usize,
    /// `None` turns prefetching off.
    pub(crate) prefetch_bytes: Option<usize>,
}

pub(crate) struct SharedStore {
    pub(super) inner: Arc<dyn Store>,
    pub(crate) refusals: Refusals,
    pub(crate) prefetcher: Option<Arc<Prefetcher>>,
    pub(super) shortages: Shortages,
    pub(crate) fallback: Arc<Fallback>,
    pub(crate) backlog: Arc<Backlog>,
}

impl SharedStore {
    pub(crate) fn new(inner: Arc<dyn Store>, capacity: LocalCapacity) -> Self {
        let fallback = Arc::new(Fallback::new(capacity.counters, capacity.last_seen));
        let start = |(runtime, bytes)| Prefetcher::start(&inner, &fallback, runtime, bytes);
        Self {
            refusals: Refusals::new(capacity.refusal_bytes),
            prefetcher: inner.runtime().zip(capacity.prefetch_bytes).map(start),
            shortages: Shortages::default(),
            backlog: Backlog::new(&inner, capacity.backlog),
            fallback,
            inner,
        }
    }

    /// Takes what it can of a check from prefetches. The other ops get a reading without a receipt,
    /// and if that would be all of them, there are no readings.
    #[inline]
    pub(super) fn spend(&self, check: &[Op], now: Moment) -> Readings {
        let mut readings = Readings::new();
        let Some(prefetcher) = &self.prefetcher else { return readings };
        if let [op] = check {
            return prefetcher.spend(op, now).map(|reading| [reading].into()).unwrap_or_default();
        }
        for (index, op) in check.iter().enumerate() {
            if let Some(reading) = prefetcher.spend(op, now) {
                readings.resize(check.len(), Reading::default());
                readings[index] = reading;
            }
        }
        readings
    }

    pub(crate) fn unspent(&self, op: &Op) -> Unspent {
        let prefetcher = self.prefetcher.as_ref().filter(|_| op.terms.allows_prefetch);
        prefetcher.map(|prefetcher| prefetcher.unspent(&op.key)).unwrap_or_default()
    }

    /// Sends ops that read or replace whole counters, once this instance has returned its prefetches.
    pub(crate) fn send_exact(&self, ops: &[Op]) -> Reply {
        if let Some(prefetcher) = &self.prefetcher {
            for op in ops {
                prefetcher.give_up(&op.key);
            }
        }
        self.inner.submit(ops, Delivery::Timely)
    }

    /// Changes one counter after the fact.
    pub(crate) fn amend(&self, ops: &[Op], delivery: Delivery) -> Reply {
        if let ([op], Some(prefetcher)) = (ops, &self.prefetcher)
            && let Some(reading) = prefetcher.amend(op)
        {
            return Reply::Ready(Ok(smallvec![reading]));
        }
        let reply = self.inner.submit(ops, delivery);
        for op in ops {
            self.follow(op);
        }
        reply
    }

    /// Brings what this instance knows into line with a change to the shared store.
    pub(crate) fn follow(&self, op: &Op) {
        self.fallback.follow(op);
        if op.makes_room() {
            self.refusals.forget(&op.key);
        }
    }
}
