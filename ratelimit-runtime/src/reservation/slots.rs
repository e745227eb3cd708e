//! In-flight slots. A slot is a hold in a sliding log over the lease: it is renewed while its
//! request lasts, and refunded when that ends. If the process dies, the slot simply lapses.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::algorithm::{Action, Op};
use crate::quantity::{Micros, Units};
use crate::store::{Debit, Origin, ResilientStore};

const SHARDS: u8 = 16;
const RENEWALS_PER_LEASE: u32 = 3;

/// All slots that this instance holds.
pub(crate) struct Slots {
    store: Arc<ResilientStore>,
    /// How long a slot outlasts its last renewal.
    pub(super) lease: Micros,
    shards: [Mutex<Shard>; SHARDS as usize],
    is_renewing: AtomicBool,
}

#[derive(Default)]
struct Shard {
    slots: foldhash::HashMap<u64, Slot>,
    last_number: u64,
}

pub(super) struct SlotId {
    shard: usize,
    number: u64,
}

/// During an outage a slot is in the fallback too, or there alone if it began then.
struct Slot {
    charge: Op,
    stored: Option<Debit>,
    local: Option<Debit>,
}

impl Slots {
    pub(crate) fn new(store: &Arc<ResilientStore>, lease: Micros) -> Arc<Self> {
        let store = Arc::clone(store);
        Arc::new(Self { store, lease, shards: <_>::default(), is_renewing: false.into() })
    }

    pub(super) fn hold(self: &Arc<Self>, charge: Op, debit: Debit) -> SlotId {
        let slot = match debit.origin() {
            Origin::Fallback => Slot { charge, stored: None, local: Some(debit) },
            _ => Slot { charge, stored: Some(debit), local: None },
        };
        if !self.is_renewing.load(Ordering::Relaxed) {
            self.start_renewing();
        }
        let index = charge.key.stripe(SHARDS.into());
        let mut shard = self.shards[index].lock();
        shard.last_number += 1;
        let number = shard.last_number;
        shard.slots.insert(number, slot);
        SlotId { shard: index, number }
    }

    pub(super) fn release(&self, id: &SlotId) {
        let Some(slot) = self.shards[id.shard].lock().slots.remove(&id.number) else { return };
        for mut debit in slot.stored.into_iter().chain(slot.local) {
            debit.refund(&self.store, slot.charge, Units::MAX, Action::Refund);
        }
    }

    fn start_renewing(self: &Arc<Self>) {
        if let Some(runtime) = self.store.background_runtime()
            && !self.is_renewing.swap(true, Ordering::Relaxed)
        {
            let interval = Duration::from(self.lease) / RENEWALS_PER_LEASE;
            runtime.spawn(Renewer(Arc::downgrade(self)).run(interval));
        }
    }

    fn renew(&self, shard: usize) {
        let mut shard = self.shards[shard].lock();
        let is_out = !shard.slots.is_empty() && self.store.health().is_outage();
        for slot in shard.slots.values_mut() {
            slot.renew(&self.store, is_out);
        }
        shard.slots.shrink_to_fit();
    }
}

impl Slot {
    fn renew(&mut self, store: &ResilientStore, is_out: bool) {
        let charge = self.charge;
        match &mut self.stored {
            Some(stored) => stored.renew(store, charge),
            None if is_out => {}
            None => self.stored = Some(Debit::force(store, charge, Origin::Shared).0),
        }
        match (&mut self.local, is_out) {
            (Some(local), true) => local.renew(store, charge),
            (None, true) => self.local = Some(Debit::force(store, charge, Origin::Fallback).0),
            (Some(local), false) => {
                local.refund(store, charge, Units::MAX, Action::Refund);
                self.local = None;
            }
            (None, false) => {}
        }
    }
}

struct Renewer(Weak<Slots>);

impl Renewer {
    /// One shard at a time, since all slots at once could fill the outbox.
    async fn run(self, interval: Duration) {
        let mut turns = tokio::time::interval(interval / u32::from(SHARDS));
        for shard in (0..SHARDS).cycle() {
            turns.tick().await;
            let Some(slots) = self.0.upgrade() else { return };
            slots.renew(shard.into());
        }
    }
}

/// A limiter may outlive the runtime that first used it. The next slot starts the work again.
impl Drop for Renewer {
    fn drop(&mut self) {
        if let Some(slots) = self.0.upgrade() {
            slots.is_renewing.store(false, Ordering::Relaxed);
        }
    }
}
