//! A count that is chosen at run time.

use crate::quantity::Units;

/// Replaces a limit's declared count for one request: see the `quota` option of
/// [`rate_limit`](crate::rate_limit). The window and the algorithm stay as declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// `None` is unlimited.
    pub(crate) count: Option<Units>,
    pub(crate) burst: Option<Units>,
}

impl Quota {
    /// So many units per window. 0 refuses everything; a count above 10^12 is taken as 10^12.
    #[must_use]
    pub const fn new(count: u64) -> Self {
        Self { count: Some(at_most_max(count)), burst: None }
    }

    /// No limit. The store is not asked, and nothing is counted.
    #[must_use]
    pub const fn unlimited() -> Self {
        Self { count: None, burst: None }
    }

    /// A token bucket's capacity. Without this, the declared `burst` scales with the count.
    #[must_use]
    pub const fn burst(self, burst: u64) -> Self {
        Self { burst: Some(at_most_max(burst)), ..self }
    }
}

const fn at_most_max(count: u64) -> Units {
    if count > Units::MAX_COUNT.0 { Units::MAX_COUNT } else { Units(count) }
}
