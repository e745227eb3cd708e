//! Units that a store has taken, and the ways to change that afterwards.
//!
//! Each change is on its way when its method returns, and arrives once, even after an outage.

use std::sync::Arc;

use super::job::{Answer, Delivery, Reply};
use super::prefetch::Unspent;
use super::{Origin, ResilientStore, Watcher};
use crate::algorithm::{Action, Algorithm, Op, Reading, Receipt};
use crate::quantity::Units;

/// Every method takes the `charge` that made the debit, for its key and terms.
pub(crate) struct Debit {
    /// What has not been given back.
    units: Units,
    /// The counter lists the units among its holds.
    is_held: bool,
    /// The fallback took the units, and the shared store is to get them too.
    is_backfilled: bool,
    origin: Origin,
    proof: Proof,
}

enum Proof {
    Receipt(Receipt),
    /// A forced charge, whose receipt will be in the last reading.
    Awaited(Box<Reply>),
}

/// A change that was sent. Awaiting it is optional.
pub(crate) struct Amendment {
    reply: Reply,
    /// What the store's reading will include of this instance's prefetch.
    unspent: Unspent,
    origin: Origin,
}

impl Amendment {
    fn new(store: &ResilientStore, op: &Op, origin: Origin, reply: Reply) -> Self {
        let unspent =
            if let Reply::Pending(_) = reply { store.unspent(op) } else { Unspent::Nothing };
        Self { reply, unspent, origin }
    }

    fn send(store: &ResilientStore, op: Op, origin: Origin) -> Self {
        Self::new(store, &op, origin, store.amend(&[op], origin))
    }

    /// Forgets the client's final charges from before the one with this receipt.
    pub(crate) fn forgiveness(
        store: &ResilientStore,
        charge: Op,
        receipt: Receipt,
        origin: Origin,
    ) -> Self {
        let op = charge.holding(false).doing(Action::Forgive(receipt));
        // Only a sliding log can tell later charges apart. Elsewhere, arriving late would forgive
        // those too, and it is safer not to arrive.
        let is_dated = op.terms.algorithm == Algorithm::Sliding && !op.terms.has_end();
        let delivery = if is_dated { Delivery::Owed } else { Delivery::Timely };
        Self::new(store, &op, origin, store.send(&[op], origin, delivery))
    }

    /// Shows `watcher` the counter as the change leaves it, however late that is.
    pub(crate) fn show(&self, watcher: &Arc<dyn Watcher>) {
        if self.origin != Origin::Fallback {
            let watcher = Arc::clone(watcher);
            self.reply.then(move |readings| watcher.note(&readings[0]));
        }
    }

    /// The counter as the change left it. `Err` gives the amendment back, if that is yet to come.
    pub(crate) fn now(self) -> Result<Option<Reading>, Self> {
        match self.reply.peek() {
            Some(answer) => Ok(self.reading(answer)),
            None => Err(self),
        }
    }

    /// The counter as the change left it. `None` if the store is out, and will get it later.
    pub(crate) async fn applied(mut self) -> Option<Reading> {
        let answer = (&mut self.reply).await;
        self.reading(answer)
    }

    fn reading(&self, answer: Answer) -> Option<Reading> {
        let mut reading = answer.ok()?.pop()?;
        self.unspent.leave_out_of(&mut reading);
        Some(reading)
    }
}

impl Debit {
    /// `None` if the charge took nothing.
    #[inline]
    pub(crate) fn of(charge: &Op, reading: &Reading, origin: Origin) -> Option<Self> {
        let proof = Proof::Receipt(reading.receipt()?);
        Some(Self {
            units: charge.terms.cost,
            is_held: charge.terms.hold,
            is_backfilled: false,
            origin,
            proof,
        })
    }

    /// Takes the cost of `charge`, into debt if need be.
    pub(crate) fn force(store: &ResilientStore, charge: Op, origin: Origin) -> (Self, Amendment) {
        let force = charge.doing(Action::Force).holding(false);
        let reply = store.amend(&[force], origin);
        let proof = Proof::Awaited(Box::new(reply.clone()));
        let debit =
            Self { units: charge.terms.cost, is_held: false, is_backfilled: false, origin, proof };
        (debit, Amendment::new(store, &force, origin, reply))
    }

    pub(crate) fn units(&self) -> Units {
        self.units
    }

    pub(crate) fn is_held(&self) -> bool {
        self.is_held
    }

    pub(crate) fn origin(&self) -> Origin {
        self.origin
    }

    /// Gives back up to `units`. `how` is `Action::Refund` or `Action::Undo`.
    pub(crate) fn refund(
        &mut self,
        store: &ResilientStore,
        charge: Op,
        units: Units,
        how: fn(Receipt) -> Action,
    ) -> Option<Amendment> {
        let units = units.min(self.units);
        if units == Units::ZERO {
            return None;
        }
        self.units -= units;
        let refund = |receipt| charge.costing(units).holding(self.is_held).doing(how(receipt));
        let receipt = match &self.proof {
            Proof::Receipt(receipt) => Some(*receipt),
            Proof::Awaited(reply) => reply.withdraw().and_then(|all| all.last()?.receipt()),
        };
        let Some(receipt) = receipt else {
            // The store undoes the charge itself when it gets to it.
            store.follow(&refund(Receipt::default()));
            return None;
        };
        if self.is_backfilled {
            store.cancel_backfill(&charge.costing(units), receipt);
        }
        Some(Amendment::send(store, refund(receipt), self.origin))
    }

    /// `None` for a forced charge.
    pub(crate) fn receipt(&self) -> Option<Receipt> {
        if let Proof::Receipt(receipt) = self.proof { Some(receipt) } else { None }
    }

    /// Also of a forced charge, once that has been answered.
    fn last_receipt(&self) -> Option<Receipt> {
        match &self.proof {
            Proof::Receipt(receipt) => Some(*receipt),
            Proof::Awaited(reply) => reply.last_reading()?.receipt(),
        }
    }

    /// Makes what is left final.
    pub(crate) fn keep(&mut self, store: &ResilientStore, charge: Op) -> Option<Amendment> {
        let was_held = std::mem::take(&mut self.is_held);
        let keep = charge.costing(self.units).holding(true).doing(Action::Keep(self.receipt()?));
        (was_held && self.units > Units::ZERO).then(|| Amendment::send(store, keep, self.origin))
    }

    /// Has the shared store take what is left, if the fallback took it. That must be final.
    pub(crate) fn backfill(
        &mut self,
        store: &ResilientStore,
        charge: &Op,
        watcher: Option<&Arc<dyn Watcher>>,
    ) {
        if self.origin != Origin::Fallback || self.is_backfilled || self.units == Units::ZERO {
            return;
        }
        if let Some(receipt) = self.last_receipt() {
            self.is_backfilled = true;
            store.backfill(&charge.costing(self.units), receipt, watcher);
        }
    }

    /// Exchanges the units for fresh ones in one step, unless the last exchange is still owed.
    pub(crate) fn renew(&mut self, store: &ResilientStore, charge: Op) {
        if matches!(&self.proof, Proof::Awaited(reply) if reply.is_under_way()) {
            return;
        }
        let receipt = self.last_receipt();
        let charge = charge.costing(self.units);
        // The default receipt has expired, so refunding it does nothing.
        let refund = charge.doing(Action::Refund(receipt.unwrap_or_default()));
        let reply = store.amend(&[refund, charge.doing(Action::Force)], self.origin);
        self.proof = Proof::Awaited(Box::new(reply));
    }
}
