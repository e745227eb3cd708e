//! A direct call that waits for its limits.
//!
//! Very many can wait, so what each keeps meanwhile is small, and the rest is boxed while it is in use.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::leader::{Grant, Leader};
use super::queues::{Queues, Wakeup};
use crate::digest::Digest;
use crate::quantity::Micros;
use crate::reservation::{Call, Denial, Engine, Reservation};

/// How long past its deadline a waiter stays in a queue that the limit is not holding up.
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// How many leaders may ask the store at once. More would crowd out the checks of requests.
const MAX_ASKING: usize = 1024;

pub(crate) struct Waiters {
    pub(super) queues: Queues<Grant>,
    pub(super) asking: Semaphore,
    /// Random, so that the ids of this instance's waiters are not another's.
    pub(super) first_id: u64,
}

impl Waiters {
    pub(crate) fn new(max_waiting: usize, max_bytes: usize) -> Self {
        Self {
            queues: Queues::new(max_waiting, max_bytes),
            asking: Semaphore::new(MAX_ASKING),
            first_id: RandomState::new().hash_one(()) >> 12,
        }
    }
}

impl Engine {
    /// Charges `call` once it fits and all earlier waiters for the same counters have had their turn.
    pub(crate) async fn wait_for(
        self: &Arc<Self>,
        waiters: &Waiters,
        call: &mut Arc<Call>,
        patience: Micros,
    ) -> Result<Reservation, Denial> {
        if !self.may_have_to_wait(call) {
            return Box::pin(async {
                let reservation = Reservation::default();
                let mut claims = self.claims_of_a_waiter(call);
                reservation.charge(self, &mut claims, call.context()).await.map(|()| reservation)
            })
            .await;
        }
        let arrival = Instant::now();
        let deadline = arrival + patience.into();
        let Some(mut place) = waiters.queues.join(self.queue_id(call), call, deadline) else {
            return Err(self.refuse_waiter(call, Denial::Unavailable));
        };
        if let Some(wakeup) = place.wakeup.take() {
            // Only an answer that the store gives from now on may refuse this call.
            if let Some(Some((until, counter))) = place.with_queue(|queue| queue.blocked)
                && until > deadline
            {
                self.store.wakeups.send(&counter);
            }
            match timeout_at(deadline + GRACE, wakeup).await {
                Ok(Ok(Wakeup::Lead)) => {}
                Ok(Ok(Wakeup::Granted(grant))) => return Ok(grant.accept()),
                Ok(Ok(Wakeup::Dismissed(denial))) => {
                    return Err(self.refuse_waiter(call, (*denial).clone()));
                }
                _ => return Err(self.refuse_waiter(call, Denial::Unavailable)),
            }
        }
        let answer =
            Box::pin(Leader::new(self, waiters, &place, call, arrival, deadline).lead()).await;
        answer.map_err(|denial| self.refuse_waiter(call, denial))
    }

    fn may_have_to_wait(&self, call: &Call) -> bool {
        let claims = self.claims(&call.wants);
        let never_fits = claims.iter().any(|claim| claim.op.terms.cost > claim.op.terms.capacity);
        !(claims.is_empty() || never_fits) || !self.background.is_ready()
    }

    fn queue_id(&self, call: &Call) -> Digest {
        let counters = call.wants.iter().map(|want| self.counter(&want.ask));
        counters.reduce(|id, next| id.then("and", &next.bytes())).unwrap_or_default()
    }

    fn refuse_waiter(&self, call: &Call, denial: Denial) -> Denial {
        self.report_denial(&self.claims_of_a_waiter(call), &denial, call.context());
        denial
    }
}
