//! The store as the engine sees it, whether it is in this process or shared.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{BoxFuture, select, try_join_all};
use tokio::runtime::Handle;

use super::document::Snapshot;
use super::interface::Store;
use super::job::{Delivery, Reply};
use super::prefetch::Unspent;
use super::shared::{SharedCheck, SharedStore, answer_at_once, sleep};
use super::wakeups::Wakeups;
use super::{
    Capacity, CheckOptions, Exchange, Fault, Health, LocalCapacity, MemoryStore, Origin,
    Unanswered, Watcher,
};
use crate::algorithm::{Action, Op, Reading, Readings, Receipt};
use crate::quantity::{Micros, Moment, Units};

pub(crate) struct ResilientStore {
    inner: Arc<dyn Store>,
    pub(crate) wakeups: Wakeups,
    location: Location,
}

enum Location {
    /// The store is in this process, and cannot fail.
    Memory(Arc<MemoryStore>),
    Shared(Box<SharedStore>),
}

impl ResilientStore {
    pub(crate) fn in_memory(capacity: Capacity) -> Self {
        let memory = Arc::new(MemoryStore::new(capacity));
        Self { inner: memory.clone(), wakeups: Wakeups::new(), location: Location::Memory(memory) }
    }

    pub(crate) fn around(inner: impl Store + 'static, capacity: LocalCapacity) -> Self {
        let inner: Arc<dyn Store> = Arc::new(inner);
        let shared = SharedStore::new(Arc::clone(&inner), capacity);
        Self { inner, wakeups: Wakeups::new(), location: Location::Shared(Box::new(shared)) }
    }

    /// Charges all or nothing, if this process can decide that. If not, [`check`](Self::check) must
    /// follow at once.
    #[inline]
    pub(crate) fn answer_at_once(&self, check: &[Op]) -> Result<(Readings, Origin), Unanswered> {
        match &self.location {
            Location::Memory(memory) => Ok((memory.run(check), Origin::Memory)),
            Location::Shared(shared) => answer_at_once(shared, check),
        }
    }

    /// Charges all or nothing in the shared store, and adds the time that takes to `waited`.
    pub(crate) async fn check(
        &self,
        check: &[Op],
        unanswered: Unanswered,
        options: CheckOptions,
        waited: &mut Micros,
    ) -> Result<(Readings, Origin), Fault> {
        match &self.location {
            Location::Memory(memory) => Ok((memory.run(check), Origin::Memory)),
            Location::Shared(shared) => {
                SharedCheck::new(shared, unanswered, waited).run(check, options).await
            }
        }
    }

    /// Sets or removes a waiter's mark, in the store that `origin` names. It is not worth a second try.
    pub(crate) fn send_turn(&self, op: Op, origin: Origin) {
        match &self.location {
            Location::Shared(shared) if origin == Origin::Fallback => {
                drop(shared.fallback.run(&[op]));
            }
            _ => drop(self.inner.submit(&[op], Delivery::Timely)),
        }
    }

    /// Pauses, unbans or resets. The local counts change only if the store's have.
    pub(crate) async fn operate(&self, op: Op) -> Result<(), Fault> {
        self.send_exact(&[op]).await?;
        if let Location::Shared(shared) = &self.location {
            shared.fallback.operate(&op);
            if op.action == Action::Reset {
                shared.backlog.forget(&op.key);
            }
            shared.refusals.forget(&op.key);
        }
        self.wakeups.send(&op.key);
        Ok(())
    }

    /// Waits for `answers`, as long as a request that has `waited` so far may. Gives its new total.
    pub(crate) async fn wait_for(
        &self,
        answers: impl Future<Output = ()>,
        waited: Micros,
    ) -> Micros {
        let Some(runtime) = self.inner.runtime() else {
            answers.await;
            return waited;
        };
        let started = self.inner.steady_time();
        let left = Micros(4 * self.inner.deadline().0) - waited;
        select(pin!(answers), pin!(sleep(runtime, left.into()))).await;
        waited + self.inner.steady_time().since(started)
    }

    /// The store's own runtime, or else the caller's.
    pub(crate) fn background_runtime(&self) -> Option<Handle> {
        self.inner.runtime().cloned().or_else(|| Handle::try_current().ok())
    }

    /// The time on the store's clock, to within a few seconds.
    pub(crate) fn now(&self) -> Moment {
        match &self.location {
            Location::Memory(memory) => memory.now(),
            Location::Shared(shared) => shared.fallback.now(),
        }
    }

    /// Takes note of the shared store's time, so that periods end by it during an outage too.
    pub(crate) fn set_time(&self, time: Moment) {
        if let Location::Shared(shared) = &self.location {
            shared.fallback.set_time(time);
            shared.backlog.set_time(time, shared.fallback.now());
        }
    }

    /// Sends an op that changes no usage to the store itself, and calls `sequel` whenever that has applied it.
    pub(crate) fn send_owed(&self, op: Op, sequel: impl FnOnce(&Reading) + Send + 'static) {
        self.inner.submit(&[op], Delivery::Owed).then(move |readings| sequel(&readings[0]));
    }

    /// Changes one counter after the fact, in the store that `origin` names.
    pub(super) fn amend(&self, ops: &[Op], origin: Origin) -> Reply {
        self.send(ops, origin, Delivery::Owed)
    }

    pub(super) fn send(&self, ops: &[Op], origin: Origin, delivery: Delivery) -> Reply {
        let reply = match &self.location {
            Location::Memory(memory) => memory.submit(ops, delivery),
            Location::Shared(shared) if origin == Origin::Fallback => {
                Reply::Ready(Ok(shared.fallback.run(ops)))
            }
            Location::Shared(shared) => shared.amend(ops, delivery),
        };
        if let Some(op) = ops.last().filter(|op| op.makes_room()) {
            self.wakeups.send(&op.key);
        }
        reply
    }

    /// Has the shared store take a final `charge` that the fallback has taken.
    pub(super) fn backfill(
        &self,
        charge: &Op,
        receipt: Receipt,
        watcher: Option<&Arc<dyn Watcher>>,
    ) {
        if let Location::Shared(shared) = &self.location {
            shared.backlog.add(charge, receipt, watcher, shared.fallback.now());
        }
    }

    /// Reverses `backfill`, for as much as `charge` costs.
    pub(super) fn cancel_backfill(&self, charge: &Op, receipt: Receipt) {
        if let Location::Shared(shared) = &self.location {
            shared.backlog.subtract(charge, receipt, shared.fallback.now());
        }
    }

    /// Brings what this instance knows into line with a change to the shared store.
    pub(super) fn follow(&self, op: &Op) {
        if let Location::Shared(shared) = &self.location {
            shared.follow(op);
        }
    }

    /// Takes note of what the estimate of `op` has come to, for the size of later prefetches.
    pub(crate) fn note_kept(&self, op: &Op, units: Units) {
        if let Location::Shared(shared) = &self.location
            && let Some(prefetcher) = &shared.prefetcher
        {
            prefetcher.note_kept(op, units);
        }
    }

    pub(super) fn unspent(&self, op: &Op) -> Unspent {
        match &self.location {
            Location::Shared(shared) => shared.unspent(op),
            Location::Memory(_) => Unspent::Nothing,
        }
    }

    /// Any number of peeks, in one round trip.
    pub(crate) async fn peek_all(&self, peeks: &[Op]) -> Result<Vec<Reading>, Fault> {
        /// As many as the limits of a handler, which fit one call to the store.
        const PEEKS_IN_A_CALL: usize = 32;
        let replies = peeks.chunks(PEEKS_IN_A_CALL).map(|peeks| self.send_exact(peeks));
        Ok(try_join_all(replies).await?.into_iter().flatten().collect())
    }

    /// Applies ops that read or replace whole counters. They are on their way when this returns.
    pub(crate) fn send_exact(&self, ops: &[Op]) -> Reply {
        match &self.location {
            Location::Memory(memory) => memory.submit(ops, Delivery::Timely),
            Location::Shared(shared) => shared.send_exact(ops),
        }
    }
}

/// Ops must go through the methods above, so only the rest of [`Store`] is offered.
impl ResilientStore {
    pub(crate) fn exchange(&self, exchange: Exchange) -> BoxFuture<'_, Result<Snapshot, Fault>> {
        self.inner.exchange(exchange)
    }

    pub(crate) fn health(&self) -> Health {
        self.inner.health()
    }

    pub(crate) fn steady_time(&self) -> Moment {
        self.inner.steady_time()
    }

    pub(crate) fn runtime(&self) -> Option<&Handle> {
        self.inner.runtime()
    }

    pub(crate) fn connect(&self) -> BoxFuture<'_, ()> {
        self.inner.connect()
    }

    pub(crate) fn deliveries(&self) -> Option<BoxFuture<'static, ()>> {
        self.inner.deliveries()
    }

    pub(crate) fn flush(&self) -> BoxFuture<'_, ()> {
        self.inner.flush()
    }

    pub(crate) fn close(&self) {
        self.inner.close();
    }
}
