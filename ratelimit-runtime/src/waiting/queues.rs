//! The direct calls that wait for a limit, in order of arrival.
//!
//! The first in a queue leads it: only that one asks the store, and it passes on what it learns.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::algorithm::CounterKey;
use crate::digest::Digest;
use crate::reservation::{Claim, Claims, Denial};

const SHARDS: u8 = 16;
/// What a waiter takes, with its future. `tests/memory_cap.rs` holds these to the truth.
const WAITER_BYTES: usize = 600;
/// What a queue and its leader take besides.
const QUEUE_BYTES: usize = 1100;

/// `G` is what a follower is granted.
pub(super) struct Queues<G> {
    shards: [Mutex<foldhash::HashMap<Digest, WaitQueue<G>>>; SHARDS as usize],
    waiters: Allowance,
    bytes: Allowance,
    /// Never used twice, since a waiter that has its answer may outlast its queue.
    next_number: AtomicU64,
}

struct Allowance(AtomicUsize);

impl Allowance {
    fn take(&self, amount: usize) -> bool {
        self.0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(amount))
            .is_ok()
    }

    fn give_back(&self, amount: usize) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }
}

pub(super) struct WaitQueue<G> {
    /// By their number. The leader is not among them.
    followers: BTreeMap<u64, Follower<G>>,
    by_deadline: BTreeSet<(Instant, u64)>,
    leader: u64,
    /// How many more calls like its own the last check had room for.
    pub(super) room: u64,
    /// While the leader sleeps: the soonest that it can go, and the counter whose signal wakes it.
    pub(super) blocked: Option<(Instant, CounterKey)>,
}

struct Follower<G> {
    call: Arc<Claims>,
    deadline: Instant,
    wakeup: oneshot::Sender<Wakeup<G>>,
    /// What it is to get when its turn comes.
    grant: Option<Box<G>>,
}

pub(super) enum Wakeup<G> {
    Lead,
    Granted(Box<G>),
    Dismissed(Arc<Denial>),
}

/// A waiter's place. Dropping it leaves the queue, and hands on the lead.
pub(super) struct Place<'a, G> {
    queues: &'a Queues<G>,
    id: Digest,
    pub(super) number: u64,
    bytes: usize,
    /// `None` if it leads from the start.
    pub(super) wakeup: Option<oneshot::Receiver<Wakeup<G>>>,
}

impl<G> Queues<G> {
    pub(super) fn new(max_waiting: usize, max_bytes: usize) -> Self {
        Self {
            shards: <_>::default(),
            waiters: Allowance(max_waiting.into()),
            bytes: Allowance(max_bytes.into()),
            next_number: 0.into(),
        }
    }

    /// `None` if too many are waiting. Like calls in a row come to share one `call`.
    pub(super) fn join(
        &self,
        id: Digest,
        call: &mut Arc<Claims>,
        deadline: Instant,
    ) -> Option<Place<'_, G>> {
        let mut shard = self.shard(id).lock();
        let entry = shard.entry(id);
        let of_callers: usize =
            call.iter().filter_map(|claim| Some(claim.entitlements.as_ref()?.bytes())).sum();
        let call_bytes =
            size_of::<Claims>() + (call.len() - 1) * 2 * size_of::<Claim>() + of_callers;
        let bytes = WAITER_BYTES
            + match &entry {
                Entry::Vacant(_) => QUEUE_BYTES + call_bytes,
                Entry::Occupied(queue) => match queue.get().followers.values().next_back() {
                    Some(last) if last.call == *call => {
                        *call = Arc::clone(&last.call);
                        0
                    }
                    _ => call_bytes,
                },
            };
        if !self.waiters.take(1) {
            return None;
        } else if !self.bytes.take(bytes) {
            self.waiters.give_back(1);
            return None;
        }

        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let mut place = Place { queues: self, id, number, bytes, wakeup: None };
        match entry {
            Entry::Vacant(vacant) => {
                let (followers, by_deadline) = <_>::default();
                vacant.insert(WaitQueue {
                    followers,
                    by_deadline,
                    leader: number,
                    room: 0,
                    blocked: None,
                });
                // The queue may outlast this waiter.
                place.bytes -= QUEUE_BYTES;
            }
            Entry::Occupied(queue) => {
                let queue = queue.into_mut();
                let (wakeup, receiver) = oneshot::channel();
                queue.followers.insert(
                    number,
                    Follower { call: Arc::clone(call), deadline, wakeup, grant: None },
                );
                queue.by_deadline.insert((deadline, number));
                place.wakeup = Some(receiver);
            }
        }
        Some(place)
    }

    /// Every waiter that has joined so far has a lower number.
    pub(super) fn numbers_so_far(&self) -> u64 {
        self.next_number.load(Ordering::Relaxed)
    }

    fn shard(&self, id: Digest) -> &Mutex<foldhash::HashMap<Digest, WaitQueue<G>>> {
        &self.shards[usize::from(id.bytes()[0] % SHARDS)]
    }
}

impl<G> Place<'_, G> {
    /// `None` if the queue has ended, which it does not while this leads it.
    pub(super) fn with_queue<T>(&self, work: impl FnOnce(&mut WaitQueue<G>) -> T) -> Option<T> {
        self.queues.shard(self.id).lock().get_mut(&self.id).map(work)
    }
}

impl<G> WaitQueue<G> {
    /// The numbers of the first followers, as far as they make the same call.
    pub(super) fn alike(&self, call: &Claims) -> impl Iterator<Item = u64> {
        let alike = self.followers.iter().take_while(move |(_, follower)| *follower.call == *call);
        alike.map(|(&number, _)| number)
    }

    /// Answers a follower once those before it have gone on, so that they also wake in order.
    pub(super) fn grant_in_turn(&mut self, number: u64, grant: G) {
        if let Some(follower) = self.followers.get_mut(&number) {
            self.by_deadline.remove(&(follower.deadline, number));
            follower.grant = Some(Box::new(grant));
        }
    }

    /// Refuses the followers that cannot wait until `time`, if they are among those that were here
    /// when the store was asked. Tells whether a later one cannot wait either.
    pub(super) fn dismiss(&mut self, time: Instant, numbers_then: u64, denial: &Denial) -> bool {
        let impatient = self.by_deadline.range(..(time, 0)).map(|&(_, number)| number);
        let (earlier, later): (Vec<u64>, Vec<u64>) =
            impatient.partition(|&number| number < numbers_then);
        let mut shared = None;
        for follower in earlier.into_iter().filter_map(|number| self.remove(number)) {
            let denial = shared.get_or_insert_with(|| Arc::new(denial.clone()));
            let _ = follower.wakeup.send(Wakeup::Dismissed(Arc::clone(denial)));
        }
        !later.is_empty()
    }

    /// `None` if it has left.
    fn remove(&mut self, number: u64) -> Option<Follower<G>> {
        let follower = self.followers.remove(&number)?;
        self.by_deadline.remove(&(follower.deadline, number));
        Some(follower)
    }
}

impl<G> Drop for Place<'_, G> {
    fn drop(&mut self) {
        self.queues.waiters.give_back(1);
        self.queues.bytes.give_back(self.bytes);
        let mut shard = self.queues.shard(self.id).lock();
        let Some(queue) = shard.get_mut(&self.id) else { return };
        if queue.leader != self.number {
            queue.remove(self.number);
        } else if let Some(&next) = queue.followers.keys().next() {
            // If that one is leaving too, it hands on the lead in its turn.
            queue.leader = next;
            queue.blocked = None;
            if let Some(Follower { wakeup, grant, .. }) = queue.remove(next) {
                let _ = wakeup.send(grant.map_or(Wakeup::Lead, Wakeup::Granted));
            }
        } else {
            shard.remove(&self.id);
            self.queues.bytes.give_back(QUEUE_BYTES);
        }
    }
}
