//! How `max_memory` is divided. What the shares leave over is for the allocator's own overhead.

use crate::store::{Capacity, LocalCapacity, Outbox};

#[derive(Clone, Copy)]
pub(super) struct MemoryCap {
    pub(super) bytes: usize,
    pub(super) clients: usize,
}

impl MemoryCap {
    pub(super) fn for_memory_store(self) -> Capacity {
        self.table(62)
    }

    pub(super) fn for_shared_store(self, prefetches: bool) -> (LocalCapacity, Outbox) {
        let local = LocalCapacity {
            counters: self.table(14),
            last_seen: self.table(20),
            backlog: self.table(8),
            refusal_bytes: self.percent(2),
            prefetch_bytes: prefetches.then_some(self.percent(4)),
        };
        (local, Outbox::new(self.percent(18)))
    }

    pub(super) fn for_verifier(self) -> usize {
        self.percent(10)
    }

    pub(super) fn for_waiters(self) -> usize {
        self.percent(24)
    }

    fn table(self, percent: usize) -> Capacity {
        Capacity { clients: self.clients, bytes: self.percent(percent) }
    }

    fn percent(self, percent: usize) -> usize {
        self.bytes / 100 * percent
    }
}
