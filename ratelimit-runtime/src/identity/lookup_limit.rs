//! Bounds the API key lookups that one address can cause, without holding up any other.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Client;
use crate::algorithm::{Action, CounterKey, Op, Terms, Verdict};
use crate::digest::Digest;
use crate::quantity::{Micros, Units};
use crate::store::{Capacity, MemoryStore};

/// Of lookups that find no caller, and of those that fail, each.
const ALLOWED: Units = Units(30);
const AT_ONCE: u64 = 16;

/// A lookup that counts against its address.
#[derive(Clone, Copy)]
pub(super) enum Miss {
    Unknown,
    /// These must neither flood a sick database, nor make good keys wait a minute afterwards.
    Failed,
}

/// The address has had too many such misses, and may try again after this long.
pub(super) struct Exhausted(pub(super) Miss, pub(super) Micros);

pub(super) struct LookupLimit {
    misses: MemoryStore,
    /// Only of the addresses that have a lookup running or waiting.
    queues: Mutex<foldhash::HashMap<Client, Weak<LookupQueue>>>,
}

/// The lookups of one address.
pub(super) struct LookupQueue {
    address: Client,
    limit: Arc<LookupLimit>,
    /// Held by the first in line.
    pub(super) head: tokio::sync::Mutex<()>,
    running: watch::Sender<u64>,
}

/// The right to run one lookup.
pub(super) struct Turn(Arc<LookupQueue>);

impl LookupLimit {
    pub(super) fn new(capacity: Capacity) -> Arc<Self> {
        Arc::new(Self { misses: MemoryStore::new(capacity), queues: Mutex::default() })
    }

    pub(super) fn queue(self: &Arc<Self>, address: Client) -> Arc<LookupQueue> {
        let mut queues = self.queues.lock();
        let known = queues.entry(address).or_default();
        known.upgrade().unwrap_or_else(|| {
            let (limit, running) = (Arc::clone(self), watch::Sender::new(0));
            let queue = Arc::new(LookupQueue { address, limit, head: ().into(), running });
            *known = Arc::downgrade(&queue);
            queue
        })
    }
}

impl LookupQueue {
    /// For the first in line. Waits until there is room for one more lookup even if all that are
    /// running turn out to be misses, so that those neither overshoot the limit nor use it up.
    pub(super) async fn turn(self: &Arc<Self>) -> Result<Turn, Exhausted> {
        let mut changes = self.running.subscribe();
        loop {
            let running = *changes.borrow_and_update();
            let missed = self.count(Miss::Unknown)?.max(self.count(Miss::Failed)?);
            if running < AT_ONCE && missed + Units(running) < ALLOWED {
                self.running.send_modify(|running| *running += 1);
                return Ok(Turn(Arc::clone(self)));
            }
            // The sender is our own, so this cannot fail.
            let _ = changes.changed().await;
        }
    }

    fn count(&self, miss: Miss) -> Result<Units, Exhausted> {
        let reading = self.limit.misses.run(&[self.op(miss, Action::Peek)])[0];
        match reading.verdict {
            Verdict::Wait(wait) => Err(Exhausted(miss, wait)),
            _ => Ok(reading.used),
        }
    }

    fn op(&self, miss: Miss, action: Action) -> Op {
        let (name, seconds) = match miss {
            Miss::Unknown => ("unknown", 60),
            Miss::Failed => ("failed", 5),
        };
        let key = CounterKey::new(Digest::default().then(name, &[]), None, self.address.0);
        Op { key, terms: Terms::sliding(ALLOWED, Micros(seconds * Micros::SECOND.0)), action }
    }
}

impl Turn {
    pub(super) fn note(&self, miss: Miss) {
        self.0.limit.misses.run(&[self.0.op(miss, Action::Force)]);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.running.send_modify(|running| *running -= 1);
    }
}

impl Drop for LookupQueue {
    fn drop(&mut self) {
        // A new queue may have taken this one's place already.
        if let Entry::Occupied(known) = self.limit.queues.lock().entry(self.address)
            && known.get().strong_count() == 0
        {
            known.remove();
        }
    }
}
