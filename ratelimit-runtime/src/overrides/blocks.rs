//! Clients that get a 403, as they are stored and as requests are checked against them.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Version;
use crate::digest::Digest;
use crate::identity::{Label, List, Part, Ranges, spell};
use crate::quantity::{Micros, Moment};

/// This is part of the stored format.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Blocked {
    Range(IpNet),
    Caller(String),
    Tenant(String),
    /// One client of one limit, of which only the hash is known.
    Counter(Digest),
}

/// This is part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredBlock {
    pub(crate) block: Blocked,
    pub(crate) note: Option<String>,
    /// On the store's clock in the document, and on ours in `ActiveBlocks`.
    pub(crate) until: Option<Moment>,
    #[serde(skip)]
    pub(crate) version: Version,
}

impl Blocked {
    /// A client's caller, address or tenant, or else its `counter`. `None` for everyone.
    pub(crate) fn of(label: &Label, counter: Digest) -> Option<Self> {
        let blocked = label.0.iter().map(|part| match part {
            Part::Caller(id) => (0, Self::Caller(id.to_string())),
            Part::Address(range) => (1, Self::Range(*range)),
            Part::Tenant(id) => (2, Self::Tenant(id.to_string())),
            Part::Text(_) | Part::Hidden(_) => (3, Self::Counter(counter)),
        });
        blocked.min_by_key(|(rank, _)| *rank).map(|(_, blocked)| blocked)
    }

    /// Its kind and its value.
    pub(crate) fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Range(range) => ("range", spell(*range)),
            Self::Caller(id) => ("caller", id.clone()),
            Self::Tenant(id) => ("tenant", id.clone()),
            Self::Counter(id) => ("counter", String::from(*id)),
        }
    }
}

impl StoredBlock {
    fn describe(&self, now: Moment) -> ActiveBlock {
        let (kind, value) = self.block.describe();
        let expires_in = self.until.map(|until| until.since(now).seconds_rounded_up());
        ActiveBlock { kind, value, note: self.note.clone(), expires_in, version: self.version }
    }

    pub(super) fn is_live(&self, now: Moment) -> bool {
        self.until.is_none_or(|until| until > now)
    }
}

/// A block that is in force. See [`RateLimiter::blocks`](crate::RateLimiter::blocks).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ActiveBlock {
    /// `range`, `caller`, `tenant`, or `counter` for a client that is known only by its hash.
    pub kind: &'static str,
    /// The range, id or hash.
    pub value: String,
    /// What the operator wrote.
    pub note: Option<String>,
    /// The seconds that it has left, if it expires.
    pub expires_in: Option<u64>,
    #[serde(skip)]
    pub(crate) version: Version,
}

#[derive(Default)]
pub(crate) struct ActiveBlocks {
    pub(super) entries: Vec<StoredBlock>,
    pub(crate) clients: List,
    pub(crate) counters: foldhash::HashSet<Digest>,
    /// When the first of them expires.
    pub(super) valid_until: Moment,
}

impl ActiveBlocks {
    pub(super) fn new(entries: impl IntoIterator<Item = StoredBlock>, now: Moment) -> Self {
        let mut active = Self { valid_until: now + Micros::MAX, ..Self::default() };
        let mut ranges = Vec::new();
        for entry in entries.into_iter().filter(|entry| entry.is_live(now)) {
            match entry.block.clone() {
                Blocked::Range(range) => ranges.push(range),
                Blocked::Caller(id) => active.clients.callers.extend([id]),
                Blocked::Tenant(id) => active.clients.tenants.extend([id]),
                Blocked::Counter(id) => active.counters.extend([id]),
            }
            active.valid_until = active.valid_until.min(entry.until.unwrap_or(active.valid_until));
            active.entries.push(entry);
        }
        active.clients.ranges = Ranges::new(&ranges);
        active
    }

    pub(super) fn list(
        &self,
        now: Moment,
        is_wanted: impl Fn(&Blocked) -> bool,
    ) -> Vec<ActiveBlock> {
        let live =
            self.entries.iter().filter(|entry| entry.is_live(now) && is_wanted(&entry.block));
        live.map(|entry| entry.describe(now)).collect()
    }
}
