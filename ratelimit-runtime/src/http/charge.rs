//! A handler's handle to what its request was charged.

use std::fmt;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::Response;

use super::Tracker;
use super::state::RequestState;
use crate::observe;
use crate::quantity::Units;

/// An extractor for work that outlasts its handler or is priced afterwards. It can move into a
/// stream, a task or `on_upgrade`, and holds the request's `concurrent` slots while it lives.
/// Dropping it keeps the estimate.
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
pub struct Charge {
    state: Option<Arc<RequestState>>,
    /// The one limit that it settles.
    name: Option<String>,
}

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
        Self { state: self.state.clone(), name: Some(limit.trim().to_owned()) }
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
        if let (Some(actual), Some(state)) = (settlement(actual), self.state) {
            state.settle(self.name.as_deref(), actual).await;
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
        let state = Tracker::of(parts)?.state.upgrade();
        Ok(Self { state: state.inspect(|state| state.lock().has_charge_handle = true), name: None })
    }
}

impl fmt::Debug for Charge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Charge").finish_non_exhaustive()
    }
}
