//! A store for tests that fails on demand.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::document::Snapshot;
use super::health::Monitor;
use super::interface::Store;
use super::job::{Delivery, Job, Reply};
use super::{Exchange, Fault, Health, MemoryStore, Outbox};
use crate::algorithm::Op;
use crate::quantity::{Micros, Moment};

/// Starts and ends an outage of the store of
/// [`RateLimiter::with_fault_switch`](crate::RateLimiter::with_fault_switch).
#[derive(Clone, Debug, Default)]
pub struct FaultSwitch(Arc<AtomicBool>);

impl FaultSwitch {
    /// A switch whose store works.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// From now on the store cannot be reached.
    pub fn fail(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// The store is back, with the counts that it had.
    pub fn recover(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

pub(crate) struct SwitchedStore {
    switch: FaultSwitch,
    memory: MemoryStore,
    monitor: Monitor,
    outbox: Outbox,
    owed: Mutex<Vec<Job>>,
}

impl SwitchedStore {
    pub(crate) fn new(switch: FaultSwitch, memory: MemoryStore, outbox: Outbox) -> Self {
        Self { switch, memory, monitor: Monitor::new(), outbox, owed: Mutex::default() }
    }

    /// Whether the store works. If so, it has been given all that it is owed.
    fn reach(&self) -> bool {
        if !self.health().is_healthy() {
            return false;
        }
        // An answer may lead to further ops.
        let owed = std::mem::take(&mut *self.owed.lock());
        for job in owed {
            let readings = self.memory.run(&job.ops);
            for reversal in job.answer(readings, Micros::ZERO) {
                self.memory.run(&[reversal]);
            }
        }
        true
    }
}

impl Store for SwitchedStore {
    fn submit(&self, ops: &[Op], delivery: Delivery) -> Reply {
        if self.reach() {
            return self.memory.submit(ops, delivery);
        }
        let Some((job, reply)) = self.outbox.job(ops, delivery) else { return Reply::OVERLOAD };
        job.fail(Fault::Outage);
        if job.is_owed() {
            self.owed.lock().push(job);
        }
        reply
    }

    fn exchange(&self, exchange: Exchange) -> BoxFuture<'_, Result<Snapshot, Fault>> {
        if self.reach() {
            return self.memory.exchange(exchange);
        }
        Box::pin(std::future::ready(Err(Fault::Outage)))
    }

    fn health(&self) -> Health {
        self.monitor.update(|| {
            if self.switch.0.load(Ordering::Relaxed) {
                Health::Unavailable { cause: "the fault switch is on".into() }
            } else {
                Health::Healthy
            }
        });
        self.monitor.current()
    }

    fn steady_time(&self) -> Moment {
        self.memory.steady_time()
    }
}
