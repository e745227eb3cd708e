//! A concurrent map of clients with caps that a flood of new clients cannot turn against us.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use parking_lot::{Mutex, MutexGuard};

use crate::algorithm::{BudgetTag, CounterKey, Reading, Terms, Verdict};
use crate::digest::Digest;
use crate::observe;
use crate::quantity::{Micros, Moment};

/// What a hash table of 4,096 buckets holds. A full shard wastes no room, and is swept in well
/// under a millisecond.
const SHARD_SIZE: usize = 3584;
/// Each takes memory from the start, so those of a very large table grow instead.
const MAX_SHARDS: usize = 4096;

/// How much it would matter to forget a client: the share of its budget that it has used, and
/// above all of those the refused and then the banned.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Weight(u32);

impl Weight {
    pub(crate) fn of(terms: &Terms, reading: &Reading) -> Self {
        const WHOLE: u32 = 1 << 20;
        let share = || reading.used.0 * u64::from(WHOLE) / terms.capacity.0.max(1);
        Self(match reading.verdict {
            _ if reading.banned > Micros::ZERO => WHOLE + 2,
            Verdict::Wait(_) => WHOLE + 1,
            _ if reading.used >= terms.capacity => WHOLE * u32::from(reading.used.0 > 0),
            _ => u32::try_from(share()).unwrap_or(WHOLE),
        })
    }
}

/// The most that a table may hold.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub(crate) clients: usize,
    pub(crate) bytes: usize,
}

pub(crate) trait HeapSize {
    /// The memory that the value owns outside its row.
    fn heap_bytes(&self) -> usize;
}

pub(crate) struct Row<V> {
    pub(crate) value: V,
    pub(crate) ends: Moment,
    pub(crate) weight: Weight,
    pub(crate) budget: BudgetTag,
}

/// What a shard can run short of.
#[derive(Clone, Copy)]
enum Resource {
    Rows,
    HeapBytes,
}

impl<V: HeapSize> Row<V> {
    fn takes(&self, resource: Resource) -> usize {
        match resource {
            Resource::Rows => 1,
            Resource::HeapBytes => self.value.heap_bytes(),
        }
    }
}

pub(crate) struct Table<V> {
    shards: Box<[Aligned<Mutex<Shard<V>>>]>,
    /// Random, so that nobody can aim clients at one shard.
    spreader: RandomState,
}

/// On cache lines of its own, so that a lock on one shard does not slow its neighbours.
#[repr(align(128))]
struct Aligned<T>(T);

pub(crate) struct Shard<V> {
    rows: HashMap<Digest, Row<V>, RandomState>,
    heap_bytes: usize,
    /// The allocator keeps small blocks that are freed, so the rows cannot grow into that room.
    peak_heap_bytes: usize,
    cap: Capacity,
    name: &'static str,
    /// How many live rows it has dropped, since its owner last reset this.
    pub(crate) evicted: usize,
}

impl<V: HeapSize> Table<V> {
    pub(crate) fn new(name: &'static str, cap: Capacity) -> Self {
        // A quarter of the bytes is left for what the values own.
        let clients = cap.clients.min(cap.bytes / 4 * 3 / Shard::<V>::ROW_BYTES).max(1);
        let count = clients.div_ceil(SHARD_SIZE).min(MAX_SHARDS);
        let cap = Capacity { clients: clients / count, bytes: cap.bytes / count };
        let shard = |_| {
            Aligned(Mutex::new(Shard {
                rows: HashMap::default(),
                heap_bytes: 0,
                peak_heap_bytes: 0,
                cap,
                name,
                evicted: 0,
            }))
        };
        Self { shards: (0..count).map(shard).collect(), spreader: RandomState::default() }
    }

    /// A client's counters share a shard, so that a stack of limits takes one lock.
    #[allow(clippy::cast_possible_truncation, reason = "the result is below the number of shards")]
    pub(crate) fn shard_of(&self, key: &CounterKey) -> usize {
        ((u128::from(self.spreader.hash_one(key.client())) * self.shards.len() as u128) >> 64)
            as usize
    }

    pub(crate) fn shards(&self) -> usize {
        self.shards.len()
    }

    pub(crate) fn lock(&self, shard: usize) -> MutexGuard<'_, Shard<V>> {
        self.shards[shard].0.lock()
    }
}

impl<V: HeapSize> Shard<V> {
    /// With the control byte and the spare buckets of a full hash table.
    const ROW_BYTES: usize = (size_of::<(Digest, Row<V>)>() + 1) * 8 / 7;

    /// `None` if the client has no row.
    pub(crate) fn change<T>(
        &mut self,
        id: Digest,
        now: Moment,
        change: impl FnOnce(&mut Row<V>) -> T,
    ) -> Option<T> {
        let row = self.rows.get_mut(&id)?;
        let before = row.value.heap_bytes();
        let result = change(row);
        let after = row.value.heap_bytes();
        if after != before {
            self.heap_bytes = self.heap_bytes - before + after;
            self.trim(now);
        }
        Some(result)
    }

    /// Adds a client that has no row. There is always room, at the expense of others.
    pub(crate) fn add(&mut self, id: Digest, row: Row<V>, now: Moment) {
        if self.rows.len() >= self.cap.clients.min(self.rows.capacity()) {
            self.sweep(Resource::Rows, now);
        }
        self.heap_bytes += row.value.heap_bytes();
        self.rows.insert(id, row);
        self.trim(now);
    }

    /// Gives the value, unless its row has ended.
    pub(crate) fn remove(&mut self, id: Digest, now: Moment) -> Option<V> {
        let row = self.rows.remove(&id)?;
        self.heap_bytes -= row.value.heap_bytes();
        (row.ends > now).then_some(row.value)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Takes out any rows, until their values `weigh` so much or none is left.
    pub(crate) fn take(&mut self, mut most: usize, weigh: impl Fn(&V) -> usize) -> Vec<V> {
        let mut taken = Vec::new();
        let mut rows = self.rows.extract_if(|_, _| true);
        while most > 0
            && let Some((_, row)) = rows.next()
        {
            self.heap_bytes -= row.value.heap_bytes();
            most = most.saturating_sub(weigh(&row.value));
            taken.push(row.value);
        }
        drop(rows);
        if self.rows.is_empty() {
            self.rows.shrink_to_fit();
        }
        taken
    }

    /// Forgets clients if the values have outgrown the cap in bytes.
    fn trim(&mut self, now: Moment) {
        self.peak_heap_bytes = self.peak_heap_bytes.max(self.heap_bytes);
        if self.heap_bytes > self.heap_cap() {
            self.sweep(Resource::HeapBytes, now);
        }
    }

    fn heap_cap(&self) -> usize {
        let rows = self.rows.capacity() * Self::ROW_BYTES;
        self.cap.bytes.saturating_sub(rows).clamp(self.cap.bytes / 4, self.cap.bytes / 3 * 2)
    }

    /// A hash table grows by doubling, and only if there is room for that.
    fn row_cap(&self) -> usize {
        let rows = self.rows.capacity();
        let can_double = 2 * rows * Self::ROW_BYTES + self.peak_heap_bytes <= self.cap.bytes;
        if can_double { self.cap.clients } else { self.cap.clients.min(rows) }
    }

    /// Leaves an eighth of what is short free, so that sweeping costs a constant amount for each change.
    fn sweep(&mut self, short: Resource, now: Moment) {
        let mut live: Vec<_> = self.rows.drain().filter(|(_, row)| row.ends > now).collect();
        let row_cap = self.row_cap();
        let cap = match short {
            Resource::Rows => row_cap,
            Resource::HeapBytes => self.heap_cap(),
        };
        let before = live.len();
        evict(&mut live, short, cap - cap.div_ceil(8));
        if live.len() < before {
            observe::store::evicted(self.name, before - live.len());
            self.evicted += before - live.len();
        }
        self.heap_bytes = live.iter().map(|(_, row)| row.value.heap_bytes()).sum();
        self.rows.reserve(row_cap.min(live.len() + live.len().div_ceil(7)));
        self.rows.extend(live);
    }
}

/// Removes rows until they take at `most` so much. Each is the lightest of the budget that takes
/// the most, so a flood on one limit costs another nothing within its share.
fn evict<V: HeapSize>(rows: &mut Vec<(Digest, Row<V>)>, resource: Resource, most: usize) {
    #[derive(Default)]
    struct Share {
        taken: usize,
        lightest_first: BinaryHeap<Reverse<(Weight, Moment, usize)>>,
    }

    let mut total: usize = rows.iter().map(|(_, row)| row.takes(resource)).sum();
    if total <= most {
        return;
    }
    let mut shares = HashMap::<BudgetTag, Share, RandomState>::default();
    for (index, (_, row)) in rows.iter().enumerate().filter(|(_, (_, row))| row.takes(resource) > 0)
    {
        let share = shares.entry(row.budget).or_default();
        share.taken += row.takes(resource);
        share.lightest_first.push(Reverse((row.weight, row.ends, index)));
    }
    let mut is_evicted = vec![false; rows.len()];
    while total > most
        && let Some(largest) = shares
            .values_mut()
            .max_by_key(|share| (share.taken, share.lightest_first.peek().copied()))
        && let Some(Reverse((_, _, index))) = largest.lightest_first.pop()
    {
        let freed = rows[index].1.takes(resource);
        largest.taken -= freed;
        total -= freed;
        is_evicted[index] = true;
    }
    let mut is_evicted = is_evicted.into_iter();
    rows.retain(|_| is_evicted.next() == Some(false));
}
