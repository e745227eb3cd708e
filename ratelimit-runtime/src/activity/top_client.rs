//! The clients with the most requests or refusals, as the app sees them.

use std::cmp::Reverse;

use super::Report;
use super::report::{ReportedClient, TOP};
#[cfg(feature = "admin")]
use crate::identity::StoredClient;
use crate::identity::{Key, Part, ToKey};
use crate::overrides::Blocked;

/// One of the clients with the most requests or refusals of late. See
/// [`RateLimiter::most_refused`](crate::RateLimiter::most_refused).
///
/// It is [`ToKey`], so it names its client to `reset` or an override even if part of that is hashed.
/// [`Block::client`](crate::Block::client) blocks it.
#[derive(Clone)]
pub struct TopClient {
    row: ReportedClient,
    text: String,
}

impl TopClient {
    /// The client, as [`Event::client`](crate::Event::client) tells it.
    #[must_use]
    pub fn client(&self) -> &str {
        &self.text
    }

    /// The name of the limit that counted it.
    #[must_use]
    pub fn limit(&self) -> &str {
        &self.row.limit
    }

    /// How many of its requests the limit let through.
    #[must_use]
    pub fn allowed(&self) -> u64 {
        self.row.requests.saturating_sub(self.row.refused)
    }

    /// How many it refused.
    #[must_use]
    pub fn refused(&self) -> u64 {
        self.row.refused
    }

    #[cfg(feature = "admin")]
    pub(crate) fn hash(&self) -> StoredClient {
        self.row.client
    }

    /// Its caller, address or tenant, or else this client of this limit. `None` for everyone.
    pub(crate) fn blocked(&self) -> Option<Blocked> {
        let blocked = self.row.label.0.iter().map(|part| match part {
            Part::Caller(id) => (0, Blocked::Caller(id.to_string())),
            Part::Address(range) => (1, Blocked::Range(*range)),
            Part::Tenant(id) => (2, Blocked::Tenant(id.to_string())),
            Part::Text(_) | Part::Hidden => (3, Blocked::Counter(self.row.counter)),
        });
        blocked.min_by_key(|(rank, _)| *rank).map(|(_, blocked)| blocked)
    }
}

impl ToKey for TopClient {
    fn to_key(&self) -> Key {
        Key::of_stored(self.row.client)
    }
}

/// Leaves out the client.
impl std::fmt::Debug for TopClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TopClient")
            .field("limit", &self.limit())
            .field("allowed", &self.allowed())
            .field("refused", &self.refused())
            .finish_non_exhaustive()
    }
}

impl Report {
    pub(crate) fn most_refused(&self) -> Vec<TopClient> {
        self.top(|row| row.refused)
    }

    pub(crate) fn busiest(&self) -> Vec<TopClient> {
        self.top(|row| row.requests)
    }

    fn top(&self, count: fn(&ReportedClient) -> u64) -> Vec<TopClient> {
        let mut rows: Vec<&ReportedClient> =
            self.clients.iter().filter(|row| count(row) > 0).collect();
        rows.sort_by_key(|row| (Reverse(count(row)), row.counter));
        let client =
            |row: &ReportedClient| TopClient { text: row.label.text(row.client), row: row.clone() };
        rows.into_iter().take(TOP).map(client).collect()
    }
}
