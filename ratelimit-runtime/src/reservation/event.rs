//! What the app's `on_decision` hook is told.

use std::cell::OnceCell;
use std::fmt;
use std::time::Duration;

use axum::http::request::Parts;

use super::LimitStatus;
use crate::algorithm::Verdict;
use crate::identity::{Label, StoredClient};
use crate::limit::Limit;
use crate::observe::Outcome;

pub(crate) type Hook = Box<dyn Fn(&Event) + Send + Sync>;

/// One limit's decision on one request or direct call. See
/// [`Builder::on_decision`](crate::Builder::on_decision).
pub struct Event<'a> {
    pub(super) limit: Limit,
    pub(super) outcome: Outcome,
    /// `None` if the store could not be asked.
    pub(super) status: Option<LimitStatus>,
    pub(super) request: Option<&'a Parts>,
    pub(super) label: &'a Label,
    pub(super) stored: StoredClient,
    pub(super) client: OnceCell<String>,
}

impl Event<'_> {
    /// The limit's [name](Limit::name).
    #[must_use]
    pub fn limit(&self) -> &'static str {
        self.limit.name()
    }

    /// What the limit decided.
    #[must_use]
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The client, such as `203.0.113.9`, a caller's id or `acme + 7`. A value from a header, a
    /// parameter or `key_by` shows as a short hash, unless its limit has `show_key`.
    #[must_use]
    pub fn client(&self) -> &str {
        self.client.get_or_init(|| self.label.text(self.stored))
    }

    /// The request's head. A direct call has none.
    #[must_use]
    pub fn request(&self) -> Option<&Parts> {
        self.request
    }

    /// The count that applies to this client, or a token bucket's burst. This and the figures below
    /// are `None` if the store could not be asked.
    #[must_use]
    pub fn count(&self) -> Option<u64> {
        Some(self.status?.capacity.get())
    }

    /// The units that the request took, or would have.
    #[must_use]
    pub fn cost(&self) -> Option<u64> {
        Some(self.status?.cost.get())
    }

    /// The units that the client has left.
    #[must_use]
    pub fn remaining(&self) -> Option<u64> {
        Some(self.status?.remaining.get())
    }

    /// How long a refused client must wait. `None` if it was not refused, or can never fit.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        let Verdict::Wait(wait) = self.status?.verdict else { return None };
        Some(wait.into())
    }
}

/// Leaves out the client and the request.
impl fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("limit", &self.limit())
            .field("outcome", &self.outcome)
            .field("remaining", &self.remaining())
            .finish_non_exhaustive()
    }
}
