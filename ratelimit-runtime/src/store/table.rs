//! A concurrent map of clients with a cap that a flood of new clients cannot turn against us.

use std::collections::HashMap;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use parking_lot::{Mutex, MutexGuard};

use crate::algorithm::{Reading, Terms, Verdict};
use crate::digest::Digest;
use crate::observe;
use crate::quantity::{Micros, Moment};

/// What a hash table of 4,096 buckets holds. A full shard wastes no room, and is swept in well
/// under a millisecond.
const SHARD_SIZE: usize = 3584;

/// How much it would matter to forget a client: the share of its budget that it has used, and
/// above all of those the refused and then the banned.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Weight(u64);

impl Weight {
    pub(super) fn of(terms: &Terms, reading: &Reading) -> Self {
        const WHOLE: u64 = 1 << 20;
        Self(match reading.verdict {
            _ if reading.banned > Micros::ZERO => WHOLE + 2,
            Verdict::Wait(_) => WHOLE + 1,
            _ => reading.used.min(terms.capacity).0 * WHOLE / terms.capacity.0.max(1),
        })
    }
}

pub(super) struct Row<V> {
    pub(super) value: V,
    pub(super) ends: Moment,
    pub(super) weight: Weight,
}

pub(super) struct Table<V> {
    shards: Box<[Mutex<Shard<V>>]>,
    /// Random, so that nobody can aim clients at one shard.
    spreader: RandomState,
}

pub(super) struct Shard<V> {
    pub(super) rows: HashMap<Digest, Row<V>, RandomState>,
    cap: usize,
    name: &'static str,
}

impl<V> Table<V> {
    pub(super) fn new(name: &'static str, cap: usize) -> Self {
        let count = cap.div_ceil(SHARD_SIZE);
        let shard = |_| Mutex::new(Shard { rows: HashMap::default(), cap: cap / count, name });
        Self { shards: (0..count).map(shard).collect(), spreader: RandomState::default() }
    }

    #[allow(clippy::cast_possible_truncation, reason = "the result is below the number of shards")]
    pub(super) fn shard_of(&self, id: Digest) -> usize {
        ((u128::from(self.spreader.hash_one(id)) * self.shards.len() as u128) >> 64) as usize
    }

    pub(super) fn lock(&self, shard: usize) -> MutexGuard<'_, Shard<V>> {
        self.shards[shard].lock()
    }
}

impl<V> Shard<V> {
    /// Adds a client that has no row. There is always room, at the expense of others.
    pub(super) fn add(&mut self, id: Digest, row: Row<V>, now: Moment) {
        if self.rows.len() >= self.cap.min(self.rows.capacity()) {
            self.sweep(now);
        }
        self.rows.insert(id, row);
    }

    /// Leaves an eighth free, so that sweeping costs a constant amount for each added row.
    fn sweep(&mut self, now: Moment) {
        let mut live: Vec<_> = self.rows.drain().filter(|(_, row)| row.ends > now).collect();
        let keep = self.cap - self.cap.div_ceil(8);
        if live.len() > keep {
            live.select_nth_unstable_by_key(keep, |(_, row)| {
                std::cmp::Reverse((row.weight, row.ends))
            });
            observe::store::evicted(self.name, live.len() - keep);
            live.truncate(keep);
        }
        self.rows.reserve(self.cap.min(live.len() + live.len().div_ceil(7)));
        self.rows.extend(live);
    }
}
