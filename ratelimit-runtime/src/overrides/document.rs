//! The overrides and blocks as they are stored. This is part of the stored format.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{Mode, StoredBlock, Version};
use crate::digest::Digest;
use crate::identity::StoredClient;
use crate::quantity::{Moment, Scale};
use crate::store::{Documents, Revision};

/// One override as it is stored. An unknown field may narrow it, so it must not apply without that.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredOverride {
    pub(crate) limit: String,
    pub(crate) client: Option<StoredClient>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) plan: Option<String>,
    pub(crate) count: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) scale: Option<Scale>,
    pub(crate) mode: Option<Mode>,
    /// On the store's clock in the document, and on ours in `Active`.
    pub(crate) until: Option<Moment>,
    /// Stored as an entry of its own, since an override with an unknown field would not apply in release 0.2.0.
    #[serde(skip)]
    pub(crate) client_name: Option<String>,
    #[serde(skip)]
    pub(crate) version: Version,
}

/// What to call the client of an override in the same document.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredName {
    name_of: StoredClient,
    name: String,
}

impl StoredOverride {
    pub(super) fn is_live(&self, now: Moment) -> bool {
        self.until.is_none_or(|until| until > now)
    }

    pub(crate) fn subject(&self) -> Subject<'_> {
        let plan = self.plan.as_deref().map(str::to_ascii_lowercase);
        Subject { limit: &self.limit, client: self.client, plan }
    }

    /// The number of the document that it belongs in.
    fn document(&self) -> usize {
        usize::from(self.plan.is_some() || self.scale.is_some())
    }
}

/// Whom an override is for. Each has one override at most.
#[derive(PartialEq, Eq)]
pub(crate) struct Subject<'a> {
    pub(crate) limit: &'a str,
    pub(crate) client: Option<StoredClient>,
    /// In lowercase.
    pub(crate) plan: Option<String>,
}

/// All that the documents say.
#[derive(Clone, Default)]
pub(crate) struct Entries {
    pub(super) overrides: Vec<StoredOverride>,
    pub(super) blocks: Vec<StoredBlock>,
}

/// This instance's copy of the store's documents.
#[derive(Default)]
pub(super) struct Copies(pub(super) Documents<DocumentCopy>);

impl Copies {
    pub(super) fn revisions(&self) -> Documents<Revision> {
        self.0.each_ref().map(|copy| copy.revision.clone())
    }

    pub(super) fn live_entries(&self, now: Moment) -> Entries {
        let overrides = self.0.iter().flat_map(|copy| &copy.entries.overrides);
        let blocks = self.0.iter().flat_map(|copy| &copy.entries.blocks);
        Entries {
            overrides: overrides.filter(|entry| entry.is_live(now)).cloned().collect(),
            blocks: blocks.filter(|entry| entry.is_live(now)).cloned().collect(),
        }
    }

    /// Whether the store has lost a version, or has an older one.
    pub(super) fn need_restoring(&self) -> bool {
        self.0.iter().any(|copy| !copy.is_stored && copy.order != Order::NONE)
    }

    /// The documents of the versions that this instance has.
    pub(super) fn restored(&self, now: Moment) -> Documents<Vec<u8>> {
        self.write(&self.live_entries(now), self.0.each_ref().map(|copy| copy.order))
    }

    /// The documents of a new version.
    pub(super) fn edited(&self, entries: &Entries, now: Moment) -> Documents<Vec<u8>> {
        let [first, second] = &self.0;
        self.write(entries, [first.order.max(second.order).next(now); 2])
    }

    fn write(&self, entries: &Entries, orders: Documents<Order>) -> Documents<Vec<u8>> {
        let overrides = |document| {
            let own = entries.overrides.iter().filter(move |entry| entry.document() == document);
            let name = |entry: &StoredOverride| {
                to_raw_value(&StoredName {
                    name_of: entry.client?,
                    name: entry.client_name.clone()?,
                })
                .ok()
            };
            own.clone().flat_map(to_raw_value).chain(own.filter_map(name))
        };
        let [first, second] = &self.0;
        let blocks = entries.blocks.iter().flat_map(to_raw_value);
        [first.write(overrides(0), orders[0]), second.write(overrides(1).chain(blocks), orders[1])]
    }
}

/// Tells which of two versions is the newer: the store's time when it was made, or later.
///
/// A revision has it after a letter that is no hexadecimal digit. Release 0.2.0 writes only such
/// digits, so its revisions have no order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Order(u64);

impl Order {
    /// Nothing has ever been set.
    const NONE: Self = Self(0);

    fn of(revision: &Revision) -> Option<Self> {
        let digits = revision.0.strip_prefix(b"v")?.get(..16)?;
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().map(Self)
    }

    fn next(self, now: Moment) -> Self {
        Self(now.0.max(self.0.saturating_add(1)))
    }

    fn revision(self, json: &[u8]) -> String {
        format!("v{:016x}{:.15}", self.0, String::from(Digest::default().then("entries", json)))
    }
}

#[derive(Default)]
pub(super) struct DocumentCopy {
    /// Of what the store has.
    revision: Revision,
    /// That is intact, and is this version.
    is_stored: bool,
    order: Order,
    entries: Entries,
    /// Entries from a later release. They are skipped, and written back as they are.
    unknown: Vec<Box<RawValue>>,
}

impl DocumentCopy {
    /// Takes over the entries of `document`, if it is intact and no older. One without an order is
    /// taken for the newest.
    pub(super) fn read(&mut self, document: &[u8], now: Moment) {
        self.revision = Revision::of(document);
        let json = document.get(Revision::LENGTH..).unwrap_or_default();
        let order = Order::of(&self.revision).unwrap_or(self.order.next(now));
        let entries = serde_json::from_slice::<Vec<Box<RawValue>>>(json);
        let entries = entries.ok().filter(|_| order >= self.order);
        self.is_stored = entries.is_some();
        let Some(entries) = entries else { return };
        self.order = order;
        self.entries = Entries::default();
        self.unknown.clear();
        let mut names = HashMap::new();
        for entry in entries {
            let version = Version::of(entry.get());
            if let Ok(change) = serde_json::from_str::<StoredOverride>(entry.get()) {
                self.entries.overrides.push(StoredOverride { version, ..change });
            } else if let Ok(block) = serde_json::from_str::<StoredBlock>(entry.get()) {
                self.entries.blocks.push(StoredBlock { version, ..block });
            } else if let Ok(StoredName { name_of, name }) = serde_json::from_str(entry.get()) {
                names.insert(name_of, name);
            } else {
                self.unknown.push(entry);
            }
        }
        for entry in &mut self.entries.overrides {
            entry.client_name = entry.client.and_then(|client| names.get(&client).cloned());
        }
    }

    /// A revision, then `entries` and the unknown ones as JSON.
    fn write(&self, entries: impl Iterator<Item = Box<RawValue>>, order: Order) -> Vec<u8> {
        let all: Vec<_> = entries.chain(self.unknown.iter().cloned()).collect();
        let json = serde_json::to_vec(&all).unwrap_or_default();
        [order.revision(&json).into_bytes(), json].concat()
    }
}
