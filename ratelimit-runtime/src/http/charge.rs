//! A handler's hold on what its request was charged.

use std::fmt;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::Response;

use super::visit::{Settling, Visit};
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
pub struct Charge(Arc<Visit>);

impl Charge {
    /// Corrects the request's cost up or down. Going up always succeeds, into debt if need be,
    /// and the extra counts from now.
    ///
    /// It corrects the handler's limits that have a `cost`, so that a limit on requests can stand
    /// beside one on tokens; if none has, it corrects them all. A negative amount counts as the
    /// largest. Only a request's first settlement counts.
    pub async fn settle(self, actual: impl TryInto<u64>) {
        let actual = Units::of_cost(actual);
        self.0.settle(actual).await;
    }
}

impl<S: Sync> FromRequestParts<S> for Charge {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        let visit = Visit::of(parts)?;
        let mut ledger = visit.ledger.lock();
        if ledger.settling == Settling::Impossible {
            ledger.settling = Settling::Possible;
        }
        ledger.mark_refundable(ledger.innermost);
        drop(ledger);
        Ok(Self(visit))
    }
}

impl fmt::Debug for Charge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Charge").finish_non_exhaustive()
    }
}
