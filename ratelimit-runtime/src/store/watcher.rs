//! A way to hear of readings that come after their request has ended.

use std::sync::Arc;

use crate::algorithm::Reading;

pub(crate) trait Watcher: Send + Sync {
    /// Only for readings of the store itself, and not of the fallback. It may run on the store's own thread.
    fn note(self: Arc<Self>, reading: &Reading);

    /// The memory that keeping it takes.
    fn bytes(&self) -> usize;
}
