//! Limits without a request: the direct call.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Decision, RateLimiter};
use crate::http::Setup;
use crate::identity::ToKey;
use crate::limit::{Limit, Quota};
use crate::observe;
use crate::quantity::{Micros, Units};
use crate::reservation::{Claim, Claims, Engine, Reservation};

/// As many as a handler can have.
const MAX_LIMITS: usize = 32;

impl RateLimiter {
    /// Spends from one client's budget, for a WebSocket message or a job. Await it as it is, or
    /// set a cost, a quota, more limits or a wait first. [`Key`](crate::Key) says how to name the client.
    ///
    /// The options that look at a request or response (`skip_if`, `charge_on`, `reset_on`) and the allowlist
    /// and denylist do not apply.
    ///
    /// ```
    /// # use ratelimit_runtime::{Limit, RateLimiter, limit};
    /// static EMAILS: Limit = limit!(10, per = "1h");
    ///
    /// # #[tokio::main] async fn main() -> Result<(), ratelimit_runtime::Error> {
    /// let limiter = RateLimiter::in_memory().build()?;
    /// assert_eq!(limiter.check(&EMAILS, "ann").await.remaining(), 9);
    /// assert!(!limiter.check(&EMAILS, "ann").cost(10).await.is_allowed());
    /// # Ok(()) }
    /// ```
    pub fn check(&self, limit: &Limit, key: impl ToKey) -> Check<'_> {
        Check { limiter: self, claims: Claims::new(), patience: None }.and(limit, key)
    }
}

/// A direct check that is yet to be awaited. See [`RateLimiter::check`].
///
/// ```
/// # use ratelimit_runtime::{Limit, RateLimiter, limit};
/// static REQUESTS: Limit = limit!(500, per = "1m");
/// static TOKENS: Limit = limit!(30_000, per = "1m");
///
/// # #[tokio::main] async fn main() -> Result<(), ratelimit_runtime::Error> {
/// # let limiter = RateLimiter::in_memory().build()?;
/// let decision = limiter.check(&REQUESTS, "provider").and(&TOKENS, "provider").estimate(4000).await;
/// if decision.is_allowed() {
///     decision.settle(1234).await;
/// }
/// # Ok(()) }
/// ```
#[must_use = "a check does nothing until it is awaited"]
pub struct Check<'a> {
    limiter: &'a RateLimiter,
    claims: Claims,
    patience: Option<Micros>,
}

impl Check<'_> {
    /// Adds a limit, of which a check can have 32. It takes from all of them or from none.
    /// [`cost`](Self::cost), [`estimate`](Self::estimate) and [`quota`](Self::quota) apply to the
    /// limit that was named last.
    #[inline]
    pub fn and(mut self, limit: &Limit, key: impl ToKey) -> Self {
        let key = key.to_key();
        if key.check_via(*limit).is_err() {
            observe::set_up_mistake("`Key::via` names no alternative of the limit's `key`");
        }
        let Setup { limits, identities, .. } = &*self.limiter.0;
        if let Err(fix) = limits.meet(*limit) {
            observe::set_up_mistake(fix);
        }
        self.claims.push(Claim::direct(*limit, identities.of_key(*limit, &key), identities));
        self
    }

    /// The units to take, instead of the limit's `cost` or 1. A negative cost never fits.
    pub fn cost(self, cost: impl TryInto<u64>) -> Self {
        self.with_last(|claim| claim.cost = Some(Units::of_cost(cost)))
    }

    /// As [`cost`](Self::cost), for a price that is known only later. [`Decision::settle`] corrects
    /// it, and [`Decision::refund`] gives back all that the check took.
    pub fn estimate(self, cost: impl TryInto<u64>) -> Self {
        self.cost(cost).with_last(|claim| claim.awaits.settlement = true)
    }

    /// The count and period for this client, instead of the declared ones or its plan's. A quota that
    /// the limit cannot follow is logged as a mistake, and the check is then unavailable.
    pub fn quota(self, quota: Quota) -> Self {
        self.with_last(|claim| claim.quota = Some(quota))
    }

    /// Waits until the check is allowed, for outbound work. It is refused as soon as it is clear
    /// that this would take longer than `patience`. Waiting starts no ban.
    ///
    /// On each instance, the calls that wait for the same limits and clients are served in the order
    /// in which they were first polled, with one check in flight for them all. Those on other instances,
    /// or with other limits beside, take turns with them. Calls that do not wait are not held behind
    /// them. Dropping the future gives up its place, and costs nothing. Beyond
    /// [`max_waiting`](crate::Builder::max_waiting), a call is refused as unavailable.
    pub fn wait_up_to(self, patience: Duration) -> Self {
        Self { patience: Some(patience.into()), ..self }
    }

    fn with_last(mut self, change: impl FnOnce(&mut Claim)) -> Self {
        if let Some(last) = self.claims.last_mut() {
            change(last);
        }
        self
    }

    fn find_mistake(&self) -> Result<(), &'static str> {
        if self.claims.len() > MAX_LIMITS {
            return Err("a direct call has more than 32 limits; split it");
        }
        self.claims.iter().try_for_each(Claim::check_quota)
    }

    async fn attempt(self, engine: &Arc<Engine>) -> Decision {
        let waited = engine.poller.ready().await.unwrap_or_default();
        let mut stage = Reservation::of(engine, &self.claims);
        stage.waited = waited;
        let decided = stage.charge(engine, None).await;
        Decision::new(decided.map(|()| stage), engine, &self.claims)
    }
}

impl<'a> IntoFuture for Check<'a> {
    type Output = Decision;
    type IntoFuture = BoxFuture<'a, Decision>;

    fn into_future(mut self) -> Self::IntoFuture {
        if let Err(fix) = self.find_mistake() {
            observe::set_up_mistake(fix);
            return Box::pin(ready(Decision::UNAVAILABLE));
        }
        // `refund` can give back all of such a check, so no threshold may take any of it for final.
        if self.claims.iter().any(|claim| claim.awaits.settlement) {
            for claim in &mut self.claims {
                claim.awaits.stages = claim.limit.0.declared.notify_at.is_set();
            }
        }
        match (&self.limiter.0.engine, self.patience) {
            (None, _) => Box::pin(ready(Decision::UNLIMITED)),
            (Some(engine), None) => Box::pin(self.attempt(engine)),
            (Some(engine), Some(patience)) => {
                self.claims.iter_mut().for_each(|claim| claim.is_waiting = true);
                let (waiters, mut claims) = (&self.limiter.0.waiters, Arc::new(self.claims));
                Box::pin(async move {
                    let charged = engine.wait_for(waiters, &mut claims, patience).await;
                    Decision::new(charged, engine, &claims)
                })
            }
        }
    }
}

impl std::fmt::Debug for Check<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let limits: Vec<Limit> = self.claims.iter().map(|claim| claim.limit).collect();
        f.debug_struct("Check").field("limits", &limits).finish_non_exhaustive()
    }
}
