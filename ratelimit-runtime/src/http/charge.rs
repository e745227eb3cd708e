//! A handler's handle to what its request was charged.

use std::fmt;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::Response;

use super::Tracker;
use super::meter::Meter;
use crate::observe;
use crate::quantity::Units;
use crate::reservation::LimitStatus;

/// An extractor for work that outlasts its handler or is priced afterwards. It can move into a
/// stream, a task or `on_upgrade`, and holds the request's `concurrent` slots while it lives.
/// Dropping it settles what was [added](Self::add), or else keeps the estimate.
///
/// ```
/// use ratelimit_runtime::{Charge, rate_limit};
///
/// #[rate_limit(100_000, per = "1d", cost = 500)]
/// async fn summarise(charge: Charge, text: String) -> String {
///     let summary = text.to_uppercase();
///     charge.settle(summary.len()).await;
///     summary
/// }
/// ```
///
/// The default settles nothing. It is for calling a handler with [`unlimited!`](crate::unlimited).
#[derive(Default)]
pub struct Charge(Option<Arc<Meter>>);

impl Charge {
    /// The part of the charge that went to one limit, given by its `name` or its `headers`. Settling
    /// a limit that the request has not met is logged as a mistake.
    ///
    /// ```
    /// use ratelimit_runtime::{Charge, rate_limit};
    ///
    /// #[rate_limit(80_000, per = "1m", cost = 2000, name = "input")]
    /// #[rate_limit(20_000, per = "1m", cost = 4000, name = "output")]
    /// async fn complete(charge: Charge) {
    ///     charge.of("input").settle(1500).await;
    ///     charge.of("output").settle(320).await;
    /// }
    /// ```
    #[must_use]
    pub fn of(&self, limit: &str) -> Self {
        Self(self.0.as_ref().map(|meter| meter.part(limit.trim())))
    }

    /// Adds to a running total, which is [settled](Self::settle) when the last handle to it is dropped, also
    /// if the client hangs up. It only counts in memory, so a stream can call it for each token.
    ///
    /// If it is never called, the estimate stays. An explicit `settle` replaces the total.
    ///
    /// ```
    /// use axum::body::Body;
    /// use futures_util::{StreamExt, stream};
    /// use ratelimit_runtime::{Charge, rate_limit};
    ///
    /// #[rate_limit(100_000, per = "1d", cost = 4000)]
    /// async fn complete(charge: Charge) -> Body {
    ///     charge.add(0); // A client that leaves before the first token pays nothing.
    ///     Body::from_stream(stream::iter(["one ", "two"]).map(move |token| {
    ///         charge.add(1);
    ///         Ok::<_, std::convert::Infallible>(token)
    ///     }))
    /// }
    /// ```
    #[inline]
    pub fn add(&self, units: impl TryInto<u64>) {
        match (units.try_into(), &self.0) {
            (Ok(units), Some(meter)) => meter.add(Units::new(units)),
            (Ok(_), None) => {}
            (Err(_), _) => observe::set_up_mistake(
                "`add` was given an amount that is negative or beyond a `u64`, so nothing is added",
            ),
        }
    }

    /// What the client had left once this request was charged, of the tightest limit or of the one in
    /// [`of`](Self::of). `None` if no such limit holds the client back.
    #[must_use]
    pub fn remaining(&self) -> Option<u64> {
        let meter = self.0.as_ref()?;
        let statuses = meter.state.lock().reservation.statuses();
        let is_meant = |status: &&LimitStatus| {
            meter.name.as_ref().is_none_or(|name| status.limit.answers_to(name))
        };
        Some(LimitStatus::tightest(statuses.iter().filter(is_meant))?.remaining.get())
    }

    /// Corrects the request's cost up or down. Going up always succeeds, into debt if need be,
    /// and the extra counts from now.
    ///
    /// It corrects the handler's limits that have a `cost`, so that a limit on requests can stand
    /// beside one on tokens. If the handler has none, it corrects the nearest layer's limit that
    /// has a `cost`, and failing that, all of the handler's limits.
    ///
    /// A negative amount is logged as a mistake, and the estimate stays. Only the first settlement
    /// of each limit counts.
    pub async fn settle(self, actual: impl TryInto<u64>) {
        if let (Some(actual), Some(meter)) = (settlement(actual), self.0) {
            meter.state.settle(meter.name.as_deref(), actual).await;
        }
    }
}

/// `None`, and a log line, if the amount cannot be one.
pub(crate) fn settlement(actual: impl TryInto<u64>) -> Option<Units> {
    let actual = actual.try_into().ok();
    if actual.is_none() {
        observe::set_up_mistake(
            "`settle` was given an amount that is negative or beyond a `u64`, so the estimate stays",
        );
    }
    actual.map(Units::new)
}

impl<S: Sync> FromRequestParts<S> for Charge {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        Ok(Self(Tracker::of(parts)?.state.upgrade().as_ref().map(Meter::of)))
    }
}

impl fmt::Debug for Charge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Charge").finish_non_exhaustive()
    }
}
