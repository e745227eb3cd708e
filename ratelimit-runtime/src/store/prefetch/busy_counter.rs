//! One counter that this instance uses often, and its prefetch.

use std::sync::Arc;

use super::demand::{Demand, LEAST_REQUESTS, LONGEST};
use crate::algorithm::{Action, Algorithm, Op, Prefetch, Reading, Terms};
use crate::quantity::{Micros, Moment, Units};
use crate::store::fallback::Fallback;
use crate::store::interface::Store;
use crate::store::job::{Delivery, Reply};

/// Who hears of a prefetch.
pub(super) struct Stores {
    pub(super) shared: Arc<dyn Store>,
    pub(super) fallback: Arc<Fallback>,
}

/// What the store counts as used, and this instance has only prefetched. Ops reach the store in
/// order, so this is what the reading of an op that is sent at the same moment will include.
#[derive(Default)]
pub(crate) enum Unspent {
    #[default]
    Nothing,
    Known(Units),
    /// All that this renewal takes.
    Asked(Arc<Reply>),
}

impl Unspent {
    pub(in crate::store) fn leave_out_of(&self, reading: &mut Reading) {
        reading.used -= match self {
            Self::Nothing => Units::ZERO,
            Self::Known(units) => *units,
            Self::Asked(reply) => reply.last_reading().unwrap_or_default().prefetched(),
        };
    }
}

pub(super) struct BusyCounter {
    /// A prefetch serves only ops with this count and window.
    op: Op,
    demand: Demand,
    supply: Supply,
    /// What the store last told, and what this instance has done since. It leaves out what is unspent.
    used: Units,
    resets_at: Moment,
    /// Of the last charge that went to the store.
    round_trip: Micros,
    /// Nothing is asked for until then.
    paused_until: Moment,
}

enum Supply {
    Empty,
    Asked {
        reply: Arc<Reply>,
        sent: Moment,
        used_then: Units,
    },
    /// It cannot be spent from `ends` on.
    Spendable {
        prefetch: Prefetch,
        ends: Moment,
    },
}

impl BusyCounter {
    pub(super) fn new(op: &Op, now: Moment) -> Self {
        Self {
            op: op.costing(Units::ZERO).doing(Action::Charge),
            demand: Demand::new(&op.terms, now),
            supply: Supply::Empty,
            used: Units::ZERO,
            resets_at: now,
            round_trip: Micros::ZERO,
            paused_until: Moment::default(),
        }
    }

    /// Takes the cost of `op` from the prefetch. If it cannot, it may ask for a new one.
    pub(super) fn spend(&mut self, op: &Op, now: Moment, stores: &Stores) -> Option<Reading> {
        let Terms { cost, capacity, window, .. } = op.terms;
        if (capacity, window) != (self.op.terms.capacity, self.op.terms.window) {
            self.give_up(now, stores);
            if matches!(self.supply, Supply::Empty) {
                *self = Self { paused_until: self.paused_until, ..Self::new(op, now) };
            }
            return None;
        }
        self.receive();
        match &mut self.supply {
            Supply::Spendable { prefetch, ends } if *ends > now && prefetch.unspent >= cost => {
                prefetch.unspent -= cost;
                let taken = prefetch.receipt;
                self.used += cost;
                self.note_demand(&op.terms, now);
                Some(Reading { taken, ..self.reading(now) })
            }
            Supply::Asked { .. } => None,
            Supply::Spendable { .. } | Supply::Empty => {
                let wanted = self.wanted(cost, now);
                self.renew(wanted, now, stores);
                None
            }
        }
    }

    /// Applies a refund or a settlement to the prefetch. `None` leaves it to the store.
    pub(super) fn amend(&mut self, op: &Op, now: Moment, stores: &Stores) -> Option<Reading> {
        let terms = &op.terms;
        let receipt = match op.action {
            Action::Refund(receipt) | Action::Undo(receipt) => receipt,
            Action::Force => {
                let spent =
                    if terms.is_prefetchable() { self.spend(op, now, stores) } else { None };
                if spent.is_none() {
                    self.used += terms.cost;
                }
                return spent;
            }
            _ => return None,
        };
        self.used -= terms.cost;
        if terms.is_prefetchable() && !terms.is_estimate {
            self.demand.remove(terms.cost);
        }
        let Supply::Spendable { prefetch, .. } = &mut self.supply else { return None };
        // A charge in the store can have the same receipt, and the store must know all that is unspent.
        let is_its_own =
            prefetch.receipt == receipt && prefetch.unspent + terms.cost <= prefetch.taken;
        if !is_its_own || !terms.is_prefetchable() {
            return None;
        }
        prefetch.unspent += terms.cost;
        Some(self.reading(now))
    }

    /// Takes note of a charge that the store has made. Its reading leaves out what is unspent.
    pub(super) fn note_charge(
        &mut self,
        terms: &Terms,
        reading: &Reading,
        round_trip: Micros,
        now: Moment,
    ) {
        self.receive();
        self.round_trip = round_trip;
        if terms.is_prefetchable() {
            self.note_demand(terms, now);
        }
        self.used = match self.supply {
            Supply::Empty => reading.used,
            // The renewal was sent later, and will tell.
            Supply::Asked { .. } => return,
            Supply::Spendable { .. } => self.used.max(reading.used),
        };
        self.resets_at = now + reading.reset;
    }

    /// Takes note of what an estimate has come to.
    pub(super) fn note_kept(&mut self, units: Units, now: Moment) {
        self.demand.add(units, now);
    }

    /// Returns the prefetch now, and asks for no other for a while.
    pub(super) fn give_up(&mut self, now: Moment, stores: &Stores) {
        self.paused_until = now + LONGEST;
        self.receive();
        if matches!(self.supply, Supply::Spendable { .. }) {
            self.renew(None, now, stores);
        }
    }

    /// Returns a prefetch that has ended. Tells when to look again, if the counter is still busy.
    pub(super) fn tidy(&mut self, now: Moment, stores: &Stores) -> Option<Micros> {
        // The next request would return it at no cost, so that gets a moment to come.
        let moment = Micros(self.demand.span.0 / 2);
        self.receive();
        match self.supply {
            Supply::Spendable { ends, .. } if now < ends + moment => {
                return Some((ends + moment).since(now));
            }
            Supply::Spendable { .. } => self.renew(None, now, stores),
            Supply::Empty if self.demand.is_over(now) => return None,
            Supply::Empty | Supply::Asked { .. } => {}
        }
        Some(moment)
    }

    pub(super) fn unspent(&self) -> Unspent {
        match &self.supply {
            Supply::Empty => Unspent::Nothing,
            Supply::Asked { reply, .. } => Unspent::Asked(Arc::clone(reply)),
            Supply::Spendable { prefetch, .. } => Unspent::Known(prefetch.unspent),
        }
    }

    /// An estimate counts once it is settled.
    fn note_demand(&mut self, terms: &Terms, now: Moment) {
        self.demand.add(if terms.is_estimate { Units::ZERO } else { terms.cost }, now);
    }

    fn reading(&self, now: Moment) -> Reading {
        Reading { used: self.used, reset: self.resets_at.since(now), ..<_>::default() }
    }

    /// How much to ask for. The store has the last word, but this spares it most futile asking.
    fn wanted(&mut self, cost: Units, now: Moment) -> Option<Units> {
        self.demand.add(Units::ZERO, now);
        let wanted = self.demand.expected();
        let of_use = self.op.terms.prefetch_size(wanted, self.used).min(self.demand.lately());
        let is_worth_it = of_use.0 >= cost.0 * u64::from(LEAST_REQUESTS);
        let comes_in_time = self.round_trip + self.round_trip <= self.demand.span;
        (is_worth_it && comes_in_time && now >= self.paused_until).then_some(wanted)
    }

    /// Returns the rest of any prefetch, and asks for the next in the same step.
    fn renew(&mut self, wanted: Option<Units>, now: Moment, stores: &Stores) {
        let old = match std::mem::replace(&mut self.supply, Supply::Empty) {
            Supply::Spendable { prefetch, .. } => {
                stores.fallback.note(&[self.op], &[self.reading(now)], now);
                prefetch
            }
            _ if wanted.is_none() => return,
            _ => Prefetch::default(),
        };
        let renewal = self.op.costing(wanted.unwrap_or_default()).doing(Action::Renew(old));
        let reply = stores.shared.submit(&[renewal], Delivery::Owed);
        if wanted.is_some() {
            self.supply = Supply::Asked { reply: Arc::new(reply), sent: now, used_then: self.used };
        }
    }

    /// Reads the store's answer, if it has come.
    fn receive(&mut self) {
        let Supply::Asked { ref reply, sent, used_then } = self.supply else { return };
        if reply.is_under_way() {
            return;
        }
        let answer = reply.last_reading();
        self.supply = Supply::Empty;
        let Some(reading) = answer else { return };
        let taken = reading.prefetched();
        self.used = reading.used - taken + self.used - used_then;
        self.resets_at = sent + reading.reset;
        let Some(receipt) = reading.receipt() else { return };
        // The store took the units after `sent`, so they last at least this long from then.
        let until_expiry = receipt.expiry.since(receipt.charged);
        let lasts = match self.op.terms.algorithm {
            Algorithm::Fixed => until_expiry,
            _ => until_expiry - self.op.terms.window,
        };
        // One that was given up while it was under way is only returned.
        let ends = if self.paused_until > sent { sent } else { sent + lasts.min(self.demand.span) };
        self.supply =
            Supply::Spendable { prefetch: Prefetch { receipt, taken, unspent: taken }, ends };
    }
}
