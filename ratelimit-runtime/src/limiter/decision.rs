//! The answer to a direct call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::RateLimiter;
use crate::http::{NO_REQUEST, Protocol, settlement};
use crate::limit::Limit;
use crate::observe;
use crate::reservation::{
    Amendments, Claim, CounterCharge, Denial, Engine, Fate, LimitStatus, Reservation,
};

/// What [`check`](crate::RateLimiter::check) or [`peek`](crate::RateLimiter::peek) found.
///
/// Of several limits it describes the one with the longest wait, or else the least room. For a
/// `concurrent` limit, an allowed check holds its slot until this is dropped. Dropping it keeps an
/// estimate that was not settled.
#[must_use = "a refusal stops nothing unless you act on it"]
pub struct Decision {
    /// `None` if the client is not limited.
    pub(crate) status: Option<LimitStatus>,
    pub(super) denial: Option<Denial>,
    /// Only if there are slots or estimates.
    pub(super) open: Option<Box<OpenCharge>>,
}

pub(super) struct OpenCharge {
    engine: Arc<Engine>,
    reservation: Mutex<Reservation>,
    has_estimate: bool,
    /// Of the check, whether or not they have charged it.
    limits: SmallVec<[Limit; 2]>,
}

impl OpenCharge {
    async fn amend(&self, amend: impl FnOnce(&mut Reservation, &Engine) -> Amendments) {
        let amendments = amend(&mut self.reservation.lock(), &self.engine);
        let confirmed = amendments.confirm(&self.engine).await;
        self.reservation.lock().update(confirmed);
    }
}

impl Drop for OpenCharge {
    fn drop(&mut self) {
        self.reservation.get_mut().close(&self.engine);
    }
}

impl Decision {
    pub(super) const UNLIMITED: Self = Self { status: None, denial: None, open: None };

    pub(super) const UNAVAILABLE: Self =
        Self { status: None, denial: Some(Denial::Unavailable), open: None };

    #[inline]
    pub(super) fn new(
        charged: Result<Reservation, Denial>,
        engine: &Arc<Engine>,
        claims: &[Claim],
    ) -> Self {
        let mut reservation = match charged {
            Ok(reservation) => reservation,
            Err(denial) => return Self::refused(denial),
        };
        let status = LimitStatus::tightest(&reservation.statuses()).copied();
        let has_holds = reservation.charges().iter().any(CounterCharge::needs_ending);
        let has_estimate = claims.iter().any(|claim| claim.awaits.settlement);
        if !has_estimate {
            reservation.admit(engine);
        }
        let open = || {
            let limits = claims.iter().map(|claim| claim.limit).collect();
            let (engine, reservation) = (Arc::clone(engine), reservation.into());
            Box::new(OpenCharge { engine, reservation, has_estimate, limits })
        };
        Self { status, denial: None, open: (has_holds || has_estimate).then(open) }
    }

    pub(super) fn refused(denial: Denial) -> Self {
        let status = match &denial {
            Denial::Limited(statuses) => LimitStatus::tightest(statuses).copied(),
            Denial::Unavailable | Denial::Unidentified(_) => None,
        };
        Self { status, denial: Some(denial), open: None }
    }

    /// Whether to go ahead.
    #[must_use]
    pub fn is_allowed(&self) -> bool {
        self.denial.is_none()
    }

    /// Whether this is a refusal only because the store could not be asked.
    #[must_use]
    pub fn is_unavailable(&self) -> bool {
        matches!(self.denial, Some(Denial::Unavailable))
    }

    /// Whether the client is banned or paused.
    #[must_use]
    pub fn is_banned(&self) -> bool {
        self.status.is_some_and(|status| status.is_banned)
    }

    /// The units that the client has left. `u64::MAX` if nothing holds it back: the quota is
    /// unlimited, the limit is off or a shadow, or it is `"open"` during an outage.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        let unknown = if self.is_allowed() { u64::MAX } else { 0 };
        self.status.map_or(unknown, |status| status.remaining.get())
    }

    /// The count that applies to this client, or a token bucket's burst. This, [`used`](Self::used)
    /// and [`reset_after`](Self::reset_after) are `None` where [`remaining`](Self::remaining) is
    /// `u64::MAX`, and if the store could not be asked.
    #[must_use]
    pub fn limit(&self) -> Option<u64> {
        Some(self.status?.capacity.get())
    }

    /// The units that the client has in use, with those that this check took. Overage, a settlement or a
    /// lowered count can put it above the limit.
    #[must_use]
    pub fn used(&self) -> Option<u64> {
        Some(self.status?.used.get())
    }

    /// How long until more units are available, or on a refusal until enough are. For a calendar
    /// period or a quota with an end, that is when it ends.
    #[must_use]
    pub fn reset_after(&self) -> Option<Duration> {
        Some(self.status?.reset.into())
    }

    /// How long until the same call would pass. `None` if it is allowed, or can never fit.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.denial.as_ref()?.wait().map(Duration::from)
    }

    /// Corrects each [`estimate`](crate::Check::estimate) of the check up or down, as
    /// [`Charge::settle`](crate::Charge::settle) does. Only the first settlement of a limit counts.
    pub async fn settle(&self, actual: impl TryInto<u64>) {
        self.settle_where(actual, |charge| charge.awaits.settlement).await;
    }

    /// Corrects the estimate of one limit. One that was not part of the check is logged as a mistake.
    pub async fn settle_one(&self, limit: &Limit, actual: impl TryInto<u64>) {
        let is_it = |other: &Limit| other.name() == limit.name();
        if self.open.as_ref().is_some_and(|open| !open.limits.iter().any(is_it)) {
            observe::set_up_mistake(
                "`settle_one` was given a limit that is not part of this check, so the estimate stays",
            );
        }
        self.settle_where(actual, |charge| is_it(&charge.limit)).await;
    }

    /// Gives back what a check with an [`estimate`](crate::Check::estimate) took from all its limits.
    pub async fn refund(&self) {
        if let Some(open) = self.estimate() {
            open.amend(|reservation, engine| reservation.finish(engine, |_| Fate::Refunded)).await;
        }
    }

    async fn settle_where(
        &self,
        actual: impl TryInto<u64>,
        chosen: impl Fn(&CounterCharge) -> bool,
    ) {
        if let (Some(actual), Some(open)) = (settlement(actual), self.estimate()) {
            let settle = |reservation: &mut Reservation, engine: &Engine| {
                reservation.admit(engine);
                reservation.settle(engine, actual, chosen)
            };
            open.amend(settle).await;
        }
    }

    fn estimate(&self) -> Option<&OpenCharge> {
        let open = self.open.as_deref().filter(|open| open.has_estimate);
        if open.is_none() && self.is_allowed() && self.status.is_some() {
            observe::set_up_mistake(
                "a direct call's `cost` is final; use `estimate` in its place to settle or refund it",
            );
        }
        open
    }
}

impl RateLimiter {
    /// The 429 or 503 that the attribute would send, if `decision` is a refusal.
    #[must_use]
    pub fn response_for(&self, decision: &Decision) -> Option<Response> {
        Some(self.0.refuse(decision.denial.as_ref()?, &NO_REQUEST, &Protocol::Http).0)
    }
}

impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decision")
            .field("allowed", &self.is_allowed())
            .field("remaining", &self.remaining())
            .field("retry_after", &self.retry_after())
            .finish_non_exhaustive()
    }
}
