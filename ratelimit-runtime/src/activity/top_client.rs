//! The clients with the most requests or refusals, as the app sees them.

use std::cmp::Reverse;

use super::report::{ReportedClient, TOP};
use super::{Answer, Counts, Report};
use crate::identity::{Key, ToKey};
#[cfg(feature = "admin")]
use crate::identity::{Label, StoredClient};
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
    fn of(row: &ReportedClient) -> Self {
        Self { text: row.label.text(row.client), row: row.clone() }
    }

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

    /// How many of its requests were within the limit.
    #[must_use]
    pub fn allowed(&self) -> u64 {
        self.row.counts()[Answer::Allowed]
    }

    /// How many the limit refused.
    #[must_use]
    pub fn refused(&self) -> u64 {
        self.row.counts()[Answer::Refused]
    }

    /// How many it let through only because it is a shadow.
    #[must_use]
    pub fn shadow_refused(&self) -> u64 {
        self.row.counts()[Answer::ShadowRefused]
    }

    /// How many got a 403, by a block or the denylist.
    #[must_use]
    pub fn blocked(&self) -> u64 {
        self.row.counts()[Answer::Blocked]
    }

    #[cfg(feature = "admin")]
    pub(crate) fn label(&self) -> &Label {
        &self.row.label
    }

    #[cfg(feature = "admin")]
    pub(crate) fn hash(&self) -> StoredClient {
        self.row.client
    }

    /// Its caller, address or tenant, or else this client of this limit. `None` for everyone.
    pub(crate) fn block(&self) -> Option<Blocked> {
        Blocked::of(&self.row.label, self.row.counter)
    }
}

impl ToKey for TopClient {
    fn to_key(&self) -> Key {
        Key::of_stored(self.row.client, Some(self.text.as_str().into()))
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
    /// Those of all lists.
    #[cfg(feature = "admin")]
    pub(crate) fn clients(&self) -> impl Iterator<Item = TopClient> {
        self.clients.iter().map(TopClient::of)
    }

    pub(crate) fn most_refused(&self) -> Vec<TopClient> {
        self.top(|counts| counts[Answer::Refused])
    }

    pub(crate) fn busiest(&self) -> Vec<TopClient> {
        self.top(Counts::total)
    }

    pub(crate) fn top(&self, count: fn(Counts) -> u64) -> Vec<TopClient> {
        let count = |row: &ReportedClient| count(row.counts());
        let mut rows: Vec<&ReportedClient> =
            self.clients.iter().filter(|row| count(row) > 0).collect();
        rows.sort_by_key(|row| (Reverse(count(row)), row.counter));

        rows.into_iter().take(TOP).map(TopClient::of).collect()
    }
}
