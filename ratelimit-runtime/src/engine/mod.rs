//! Decides on claims. The attribute, the layer and the direct call all come through here.

mod claim;
mod overrides;
mod receipt;
mod slot;
#[cfg(feature = "redis")]
mod upkeep;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;

pub(crate) use self::claim::{Ask, Claim, Claims, Standing};
pub use self::overrides::{ActiveOverride, Mode};
pub(crate) use self::overrides::{Entry, Overrides};
use crate::algorithm::{Check, Verdict};
use crate::limit::OnStoreError;
use crate::observe::{Observer, Outcome};
use crate::quantity::Micros;
use crate::store::{Fault, Leeway, Store};

pub(crate) struct Engine {
    pub(crate) store: Store,
    pub(crate) overrides: Overrides,
    on_store_error: OnStoreError,
    /// How long an in-flight slot outlasts its last renewal.
    lease: Micros,
    observer: Observer,
    #[cfg(feature = "redis")]
    upkeep: upkeep::Upkeep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Denial {
    Limited,
    Unavailable,
}

impl Engine {
    pub(crate) fn new(
        store: Store,
        overrides: Overrides,
        on_store_error: OnStoreError,
        lease: Micros,
    ) -> Arc<Self> {
        Arc::new(Self {
            #[cfg(feature = "redis")]
            upkeep: upkeep::Upkeep::new(&store),
            store,
            overrides,
            on_store_error,
            lease,
            observer: Observer::default(),
        })
    }

    /// Begins to connect, if the store needs it and there is a runtime.
    #[cfg_attr(not(feature = "redis"), allow(clippy::unused_self))]
    pub(crate) fn start(self: &Arc<Self>) {
        #[cfg(feature = "redis")]
        upkeep::start(self);
    }

    /// Waits for the first attempt to connect, so that even the first request sees the overrides.
    #[cfg_attr(not(feature = "redis"), allow(clippy::unused_async))]
    pub(crate) async fn ready(self: &Arc<Self>) {
        #[cfg(feature = "redis")]
        if !self.upkeep.is_ready() {
            Box::pin(upkeep::ready(self)).await;
        }
    }

    /// Charges all of `claims` or none, in one round trip.
    pub(crate) async fn decide(self: &Arc<Self>, claims: &mut Claims) -> Result<(), Denial> {
        if !claims.iter().any(Claim::needs_closing) {
            return self.decide_now(claims).await;
        }
        // A client that hangs up while the store is deciding must not strand its slot.
        let (engine, mut owned) = (Arc::clone(self), std::mem::take(claims));
        let outcome;
        (outcome, *claims) =
            Unstoppable(Some(Box::pin(
                async move { (engine.decide_now(&mut owned).await, owned) },
            )))
            .await;
        outcome
    }

    async fn decide_now(self: &Arc<Self>, claims: &mut Claims) -> Result<(), Denial> {
        if claims.is_empty() {
            return Ok(());
        }
        let enforced = claims.iter().filter(|claim| !claim.op.terms.shadow);
        let mode =
            |claim: &Claim| claim.limit.0.declared.on_store_error.unwrap_or(self.on_store_error);
        let strictest = enforced.map(mode).max();
        let leeway = Leeway {
            fall_back: strictest.unwrap_or_default() == OnStoreError::Local,
            remember: !claims.iter().any(|claim| claim.limit.0.is_refundable()),
        };
        let check: Check = claims.iter().map(|claim| claim.op).collect();
        let (readings, origin) = match self.store.check(&check, leeway).await {
            Ok(answer) => answer,
            Err(fault) => return self.without_store(claims, fault, strictest),
        };
        let refused = check.iter().zip(&readings).any(|(op, reading)| op.is_blocked_by(reading));
        for (claim, reading) in claims.iter_mut().zip(readings) {
            claim.reading = Some(reading);
            let outcome = match reading.verdict {
                Verdict::Fits if refused => continue,
                Verdict::Fits => {
                    self.hand_out(claim, reading.expiry, origin);
                    Outcome::Allowed
                }
                _ if claim.op.terms.shadow => Outcome::ShadowRefused,
                _ => Outcome::Refused,
            };
            self.observer.decision(claim.limit, outcome, Some(origin));
        }
        if refused { Err(Denial::Limited) } else { Ok(()) }
    }

    /// `strictest` is `None` if every claim is a shadow.
    fn without_store(
        &self,
        claims: &[Claim],
        fault: Fault,
        strictest: Option<OnStoreError>,
    ) -> Result<(), Denial> {
        let (outcome, result) = match (strictest, fault) {
            (None, _) | (Some(OnStoreError::Open), Fault::Outage) => (Outcome::Unchecked, Ok(())),
            _ => (Outcome::Unavailable, Err(Denial::Unavailable)),
        };
        for claim in claims {
            self.observer.decision(claim.limit, outcome, None);
        }
        result
    }
}

/// A future that goes on in a task of its own if it is dropped unfinished.
struct Unstoppable<T: Send + 'static>(Option<BoxFuture<'static, T>>);

impl<T: Send> Future for Unstoppable<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some(future) = &mut self.0 else { return Poll::Pending };
        let output = ready!(future.as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<T: Send> Drop for Unstoppable<T> {
    fn drop(&mut self) {
        if let Some(future) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(future);
        }
    }
}
