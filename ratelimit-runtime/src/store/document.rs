//! What a store keeps besides its counters: the documents of overrides and blocks, the reports in
//! which instances tell each other of their traffic, and the list of bans.

use crate::quantity::{Micros, Moment};

pub(crate) const BAN_PAGES: u8 = 32;

/// Something for each of the two documents of format 1.
pub(crate) type Documents<T> = [T; 2];

/// A document's first bytes, which differ after every change. Empty if there is no document.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Revision(pub(crate) Vec<u8>);

impl Revision {
    pub(crate) const LENGTH: usize = 32;

    pub(crate) fn of(document: &[u8]) -> Self {
        Self(document.iter().copied().take(Self::LENGTH).collect())
    }
}

pub(crate) enum Exchange {
    /// Reads the documents, after replacing both if both are still at their `known` revisions.
    Documents {
        known: Documents<Revision>,
        replacements: Option<Documents<Vec<u8>>>,
    },
    /// Replaces an instance's report. Its first 16 bytes are the instance's id.
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "only Redis keeps reports"))]
    Publish(Vec<u8>),
    /// Reads the reports of all instances.
    Gather,
    /// Reads every page of the list of bans.
    ReadBans,
    SwapBans(Vec<PageSwap>),
}

/// Replaces a page of the list of bans, if that is still at the `known` revision. If not, it reads the page.
pub(crate) struct PageSwap {
    pub(crate) number: u8,
    pub(crate) known: Revision,
    pub(crate) page: Vec<u8>,
    #[cfg_attr(
        not(feature = "redis"),
        expect(dead_code, reason = "only Redis lets a page expire")
    )]
    pub(crate) lasts: Micros,
}

pub(crate) struct Snapshot {
    /// On the store's clock.
    pub(crate) now: Moment,
    /// What was read, with `None` for a document or page that was still at its known revision.
    pub(crate) values: Vec<Option<Vec<u8>>>,
}
