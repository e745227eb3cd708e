//! Gives each call an identity in Redis, so that it is applied once whatever befalls its reply.
//!
//! A call that changes anything leaves its id and its reply in a key, its record. If the reply is
//! lost, an inquiry reads it from there, or else marks the call as void so that it can be sent anew.

use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use super::script::KeyName;
use crate::algorithm::{Action, Algorithm, CounterKey, Op, Tag};
use crate::quantity::Micros;

/// One server holds a handful of records for each instance.
pub(super) const LONGEST_TTL: Duration = Duration::from_secs(24 * 60 * 60);
/// A sharded one holds up to one for each tag.
pub(super) const LONGEST_SHARDED_TTL: Duration = Duration::from_secs(10 * 60);

/// How many of one node's records are remembered, to be deleted at a clean end. Only a sharded
/// server has more, and there they soon expire.
const MAX_WRITTEN: usize = 8192;

/// Where a record is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RecordKey {
    pub(super) tag: Tag,
    session: u64,
    number: u32,
    /// The call's first key, if a proxy has picked the shard by that.
    pub(super) beside: Option<CounterKey>,
}

impl RecordKey {
    pub(super) fn key(&self) -> KeyName<'static> {
        KeyName::Record(self.tag, self.session, self.number)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Record {
    pub(super) place: RecordKey,
    pub(super) call_id: [u8; 8],
    /// After this long it may be gone, although what the call changed still matters.
    pub(super) longest_ttl: Duration,
}

impl Record {
    /// A record need not outlast what `op` does to its counter.
    pub(super) fn ttl_for(&self, op: &Op) -> Micros {
        let longest = Micros::from(self.longest_ttl);
        let terms = &op.terms;
        let windows = match terms.algorithm {
            // A settlement that was sent again would count anew, however late.
            Algorithm::Sliding | Algorithm::Fixed | Algorithm::TokenBucket
                if matches!(op.action, Action::Force | Action::Backfill(_)) =>
            {
                return longest;
            }
            _ if terms.has_end() => return longest,
            Algorithm::TokenBucket => (terms.capacity + terms.cost).0.div_ceil(terms.count.0),
            _ => 1,
        };
        let usage = Micros(terms.window.0.saturating_mul(windows.max(1)));
        longest.min(usage + terms.ban.longest())
    }
}

/// Hands out the records of one node. A key is used again once its call has been answered.
#[derive(Default)]
pub(super) struct Records {
    session: u64,
    calls: u64,
    in_use: foldhash::HashMap<Tag, Numbers>,
    /// Of the calls that have been answered.
    written: foldhash::HashSet<RecordKey>,
}

#[derive(Default)]
struct Numbers {
    issued: u32,
    returned: Vec<u32>,
}

impl Records {
    /// No key from before this is handed out again.
    pub(super) fn start_session(&mut self) {
        self.session = RandomState::new().hash_one(());
        self.in_use.clear();
    }

    /// The records that nothing needs any more.
    pub(super) fn take_written(&mut self) -> foldhash::HashSet<RecordKey> {
        self.start_session();
        std::mem::take(&mut self.written)
    }

    pub(super) fn take(
        &mut self,
        tag: Tag,
        beside: Option<CounterKey>,
        longest_ttl: Duration,
    ) -> Record {
        let numbers = self.in_use.entry(tag).or_default();
        let number = numbers.returned.pop().unwrap_or_else(|| {
            numbers.issued += 1;
            numbers.issued
        });
        self.calls += 1;
        let place = RecordKey { tag, session: self.session, number, beside };
        Record { place, call_id: self.calls.to_be_bytes(), longest_ttl }
    }

    pub(super) fn give_back(&mut self, place: RecordKey) {
        if self.written.len() < MAX_WRITTEN {
            self.written.insert(place);
        }
        if place.session == self.session
            && let Entry::Occupied(mut numbers) = self.in_use.entry(place.tag)
        {
            if numbers.get().returned.len() + 1 == numbers.get().issued as usize {
                numbers.remove();
            } else {
                numbers.get_mut().returned.push(place.number);
            }
        }
    }
}
