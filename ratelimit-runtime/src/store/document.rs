//! The one document that a store keeps besides its counters. It holds the live overrides.

use crate::quantity::Moment;

/// The document's first bytes, which differ after every change. Empty if there is no document.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Revision(pub(crate) Vec<u8>);

impl Revision {
    pub(crate) const LENGTH: usize = 32;

    pub(crate) fn of(document: &[u8]) -> Self {
        Self(document.iter().copied().take(Self::LENGTH).collect())
    }
}

/// Reads the document, after replacing it if it is still at the `known` revision.
pub(crate) struct Exchange {
    pub(crate) known: Revision,
    pub(crate) replacement: Option<Vec<u8>>,
}

pub(crate) struct Snapshot {
    /// On the store's clock.
    pub(crate) now: Moment,
    /// `None` if it is still at the known revision.
    pub(crate) document: Option<Vec<u8>>,
}
