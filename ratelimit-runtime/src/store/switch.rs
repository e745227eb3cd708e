//! A store for tests that fails on demand.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::health::Monitor;
use super::{Backend, Exchange, Fault, Health, MemoryStore, Snapshot};
use crate::algorithm::{Op, Readings};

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

    pub(crate) fn backend(self, max_clients: usize) -> Backend {
        let store = MemoryStore::new(max_clients);
        Backend::Switched(Box::new(Switched { switch: self, store, monitor: Monitor::new() }))
    }
}

pub(crate) struct Switched {
    switch: FaultSwitch,
    store: MemoryStore,
    monitor: Monitor,
}

impl Switched {
    pub(super) fn run(&self, check: &[Op]) -> Result<Readings, Fault> {
        self.reach().map(|store| store.run(check))
    }

    pub(super) fn exchange(&self, exchange: Exchange) -> Result<Snapshot, Fault> {
        self.reach().map(|store| store.exchange(exchange))
    }

    pub(super) fn health(&self) -> Health {
        self.monitor.update(|| {
            if self.switch.0.load(Ordering::Relaxed) {
                Health::Unavailable { cause: "the fault switch is on".into() }
            } else {
                Health::Healthy
            }
        });
        self.monitor.current()
    }

    fn reach(&self) -> Result<&MemoryStore, Fault> {
        self.health().is_healthy().then_some(&self.store).ok_or(Fault::Outage)
    }
}
