//! Which primary has which keys.

use redis::ConnectionInfo;

/// There is at least one primary.
pub(super) struct Layout {
    pub(super) primaries: Vec<ConnectionInfo>,
    /// By tag, the index in `primaries`, or `None` if no node has the tag's slot. Empty if one
    /// node has everything.
    pub(super) owners: Vec<Option<u16>>,
}

impl Layout {
    pub(super) fn single(primary: ConnectionInfo) -> Self {
        Self { primaries: vec![primary], owners: Vec::new() }
    }
}
