//! One change to the overrides or the blocks.

use serde::{Deserialize, Serialize};

use super::document::Entries;
use super::{StoredBlock, StoredOverride};
use crate::digest::Digest;
use crate::quantity::{Micros, Moment};

/// Differs whenever an entry does. It is the hash of the entry as it is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version(Digest);

impl Version {
    pub(super) fn of(json: &str) -> Self {
        Self(Digest::default().then("entry", json.as_bytes()))
    }
}

/// What an edit needs the entry to be that it replaces.
#[derive(Clone, Copy)]
#[cfg_attr(
    not(feature = "admin"),
    expect(dead_code, reason = "only the admin page expects anything")
)]
pub(crate) enum Expected {
    Anything,
    /// `None` is no entry.
    Only(Option<Version>),
}

impl Expected {
    pub(crate) fn admits(self, found: Option<Version>) -> bool {
        match self {
            Self::Anything => true,
            Self::Only(expected) => found == expected,
        }
    }
}

#[derive(Clone, Copy)]
#[cfg_attr(
    not(feature = "admin"),
    expect(dead_code, reason = "only the admin page reads versions")
)]
pub(crate) enum Edited {
    /// With the versions before and after.
    Done(Option<Version>, Option<Version>),
    /// Nothing has changed, since the entry has this version and not the expected one.
    Conflict(Option<Version>),
}

impl Edited {
    pub(crate) fn has_replaced_one(self) -> bool {
        matches!(self, Self::Done(Some(_), _))
    }
}

/// An override or a block.
pub(crate) trait Entry: Clone + Serialize {
    fn list(entries: &mut Entries) -> &mut Vec<Self>;

    fn version(&self) -> Version;

    fn ending(self, until: Option<Moment>) -> Self;
}

/// Replaces the entries that `is_replaced` picks, or without a `new` one removes them.
pub(crate) struct Edit<'a, E> {
    pub(crate) is_replaced: &'a (dyn Fn(&E) -> bool + Sync),
    /// With how long it lasts.
    pub(crate) new: Option<(&'a E, Option<Micros>)>,
    pub(crate) expected: Expected,
}

impl<E: Entry> Edit<'_, E> {
    /// `earlier` is what an earlier try came to, which the store may have taken after all.
    pub(super) fn apply(
        &self,
        entries: &mut Entries,
        now: Moment,
        earlier: Option<Edited>,
    ) -> Edited {
        let list = E::list(entries);
        let found = list.iter().find(|entry| (self.is_replaced)(entry)).map(E::version);
        if let Some(done @ Edited::Done(_, after)) = earlier
            && found == after
        {
            return done;
        }
        if !self.expected.admits(found) {
            return Edited::Conflict(found);
        }

        list.retain(|entry| !(self.is_replaced)(entry));
        let new =
            self.new.map(|(entry, lasts)| entry.clone().ending(lasts.map(|lasts| now + lasts)));
        let json = new.as_ref().and_then(|entry| serde_json::to_string(entry).ok());
        list.extend(new);
        Edited::Done(found, json.as_deref().map(Version::of))
    }
}

impl Entry for StoredOverride {
    fn list(entries: &mut Entries) -> &mut Vec<Self> {
        &mut entries.overrides
    }

    fn version(&self) -> Version {
        self.version
    }

    fn ending(self, until: Option<Moment>) -> Self {
        Self { until, ..self }
    }
}

impl Entry for StoredBlock {
    fn list(entries: &mut Entries) -> &mut Vec<Self> {
        &mut entries.blocks
    }

    fn version(&self) -> Version {
        self.version
    }

    fn ending(self, until: Option<Moment>) -> Self {
        Self { until, ..self }
    }
}
