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
use crate::reservation::{Claim, Claims, Denial, Engine, Reservation};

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
    /// Charges `claims` once it fits and all earlier waiters for the same counters have had their turn.
    pub(crate) async fn wait_for(
        self: &Arc<Self>,
        waiters: &Waiters,
        claims: &mut Arc<Claims>,
        patience: Micros,
    ) -> Result<Reservation, Denial> {
        if !self.may_have_to_wait(claims) {
            return Box::pin(async {
                let mut stage = Reservation::of(self, claims);
                stage.charge(self, None).await.map(|()| stage)
            })
            .await;
        }
        let arrival = Instant::now();
        let deadline = arrival + patience.into();
        let Some(mut place) = waiters.queues.join(queue_id(claims), claims, deadline) else {
            return Err(self.refuse_waiter(claims, Denial::Unavailable));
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
                    return Err(self.refuse_waiter(claims, (*denial).clone()));
                }
                _ => return Err(self.refuse_waiter(claims, Denial::Unavailable)),
            }
        }
        let answer =
            Box::pin(Leader::new(self, waiters, &place, claims, arrival, deadline).lead()).await;
        answer.map_err(|denial| self.refuse_waiter(claims, denial))
    }

    fn may_have_to_wait(&self, claims: &[Claim]) -> bool {
        let stage = Reservation::of(self, claims);
        let never_fits =
            stage.charges().iter().any(|charge| charge.op.terms.cost > charge.op.terms.capacity);
        !(stage.charges().is_empty() || never_fits) || !self.poller.is_ready()
    }

    fn refuse_waiter(&self, claims: &[Claim], denial: Denial) -> Denial {
        Reservation::of(self, claims).report_denial(self, &denial);
        denial
    }
}

fn queue_id(claims: &[Claim]) -> Digest {
    let counters = claims.iter().map(|claim| claim.limit.0.names().name_digest ^ claim.client.0);
    counters.reduce(|id, next| id.then("and", &next.bytes())).unwrap_or_default()
}
