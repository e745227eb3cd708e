//! An in-flight slot: a unit in a sliding log over the lease, renewed while its request lasts
//! and refunded when it ends. If the process dies, the unit simply expires.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::smallvec;
use tokio::task::AbortHandle;

use super::Engine;
use super::receipt::Receipt;
use crate::algorithm::{Action, Op};
use crate::quantity::Units;
use crate::store::Origin;

/// Dropping it frees the slot.
pub(super) struct Slot {
    lease: Arc<Lease>,
    renewals: AbortHandle,
}

struct Lease {
    engine: Arc<Engine>,
    charge: Op,
    state: Mutex<State>,
}

enum State {
    Held(Receipt),
    Renewing,
    Released,
}

impl Slot {
    pub(super) fn hold(engine: &Arc<Engine>, charge: Op, receipt: Receipt) -> Self {
        let state = Mutex::new(State::Held(receipt));
        let lease = Arc::new(Lease { engine: Arc::clone(engine), charge, state });
        let renewals = tokio::spawn(Arc::clone(&lease).keep_renewing()).abort_handle();
        Self { lease, renewals }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // A renewal that is under way must finish, and then frees the slot itself.
        if let State::Held(receipt) = self.lease.enter(State::Released) {
            self.renewals.abort();
            self.lease.give_back(receipt);
        }
    }
}

impl Lease {
    async fn keep_renewing(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from(self.charge.terms.window) / 3).await;
            let State::Held(old) = self.enter(State::Renewing) else { return };
            let Some(new) = Box::pin(self.renew(old)).await else { return };
            let mut state = self.state.lock();
            if let State::Released = *state {
                return self.give_back(new);
            }
            *state = State::Held(new);
        }
    }

    /// Always tries the shared store, so that slots taken during an outage move there afterwards.
    async fn renew(&self, mut old: Receipt) -> Option<Receipt> {
        let (store, force) = (&self.engine.store, self.charge.doing(Action::Force));
        let answer = if old.origin == Origin::Fallback {
            let answer = store.amend(smallvec![force], Origin::Shared).await;
            self.give_back(old);
            answer
        } else {
            store.amend(smallvec![old.refund(self.charge, Units::MAX), force], old.origin).await
        };
        Receipt::for_forced(self.charge.terms.cost, answer).map(|(receipt, _)| receipt)
    }

    fn give_back(&self, mut receipt: Receipt) {
        let refund = receipt.refund(self.charge, Units::MAX);
        drop(self.engine.store.amend(smallvec![refund], receipt.origin));
    }

    fn enter(&self, state: State) -> State {
        std::mem::replace(&mut self.state.lock(), state)
    }
}
