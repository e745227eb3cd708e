//! A claim that a store has answered, and what it took.

use smallvec::SmallVec;

use super::slots::SlotId;
use super::{Awaits, Claim, Engine, LimitStatus};
use crate::algorithm::{Action, Algorithm, Op, Reading, Receipt, Verdict};
use crate::quantity::Units;
use crate::store::{Amendment, Debit, Origin};

/// The changes that one step of a reservation sent. A response waits for them, so that the client's next request
/// meets them on any instance.
pub(super) type Sent = SmallVec<[Amendment; 1]>;

pub(super) struct Charged {
    pub(super) claim: Claim,
    /// The counter as it was last seen.
    pub(super) reading: Reading,
    /// Only the first settlement counts.
    pub(super) is_settled: bool,
    /// The client has turned out to be exempt.
    pub(super) is_waived: bool,
    /// Who took the cost. `None` if nobody did, or it has all been given back.
    origin: Option<Origin>,
    /// Oldest first. A dearer claim on the same counter adds one, and so does a settlement.
    debits: SmallVec<[Debit; 1]>,
    slots: SmallVec<[SlotId; 1]>,
}

impl Charged {
    #[inline]
    pub(super) fn new(claim: &Claim) -> Self {
        Self {
            claim: *claim,
            reading: Reading::default(),
            is_settled: false,
            is_waived: false,
            origin: None,
            debits: SmallVec::new(),
            slots: SmallVec::new(),
        }
    }

    /// Records the store's answer to `charge`, which is all of the cost that was not paid before.
    #[inline]
    pub(super) fn record(
        &mut self,
        engine: &Engine,
        charge: &Op,
        reading: &Reading,
        origin: Origin,
    ) {
        self.reading = *reading;
        if reading.verdict == Verdict::Fits {
            self.origin = Some(origin);
        }
        match Debit::of(charge, reading, origin) {
            Some(debit) if charge.terms.algorithm == Algorithm::Concurrent => {
                self.slots.push(engine.slots.hold(*charge, debit));
            }
            Some(debit) => self.debits.push(debit),
            None => {}
        }
    }

    pub(super) fn paid(&self) -> Units {
        if self.origin.is_some() { self.claim.op.terms.cost } else { Units::ZERO }
    }

    pub(super) fn has_slots(&self) -> bool {
        !self.slots.is_empty()
    }

    /// Whether the store must hear of this again, however the request ends.
    pub(super) fn needs_ending(&self) -> bool {
        self.has_slots() || self.debits.iter().any(Debit::is_held)
    }

    /// What to tell the client. A shadow limit tells nothing, and nor does a waived one.
    pub(super) fn status(&self) -> Option<LimitStatus> {
        let terms = &self.claim.op.terms;
        (!terms.shadow && !self.is_waived)
            .then(|| LimitStatus::new(self.claim.limit, terms, &self.reading))
    }

    /// Gives everything back. `how` is `Action::Refund` or `Action::Undo`.
    pub(super) fn refund(&mut self, engine: &Engine, how: fn(Receipt) -> Action) -> Sent {
        self.claim.awaits = Awaits::NOTHING;
        self.origin = None;
        self.release_slots(engine);
        let refund = |mut debit: Debit| debit.refund(&engine.store, self.claim.op, Units::MAX, how);
        self.debits.drain(..).filter_map(refund).collect()
    }

    /// Gives everything back, and forgets the client's earlier charges too.
    pub(super) fn forgive(&mut self, engine: &Engine) -> Sent {
        let forgiveness = self.debits.first().and_then(|first| first.forgiveness(self.claim.op));
        let mut sent = self.refund(engine, Action::Refund);
        sent.extend(forgiveness.map(|forgiveness| forgiveness.send(&engine.store)));
        sent
    }

    /// Corrects the cost to `actual`.
    pub(super) fn settle(&mut self, engine: &Engine, actual: Units) -> Sent {
        let op = self.claim.op;
        let mut sent = Sent::new();
        let Some(origin) = self.origin.filter(|_| op.terms.algorithm != Algorithm::Concurrent)
        else {
            return sent;
        };
        let mut surplus = op.terms.cost - actual;
        for debit in self.debits.iter_mut().rev() {
            let part = surplus.min(debit.units());
            surplus -= part;
            sent.extend(debit.refund(&engine.store, op, part, Action::Refund));
        }
        if actual > op.terms.cost {
            // What is decided during an outage stays in this instance.
            let is_local = origin == Origin::Fallback && engine.store.inner.health().is_outage();
            let origin = if is_local { Origin::Fallback } else { Origin::Shared };
            let (debit, amendment) =
                Debit::force(&engine.store, op.costing(actual - op.terms.cost), origin);
            self.debits.push(debit);
            sent.push(amendment);
        }
        sent
    }

    /// Ends the holds if nothing can change the charge any more.
    pub(super) fn keep_if_final(&mut self, engine: &Engine) -> Sent {
        let mut sent = Sent::new();
        if self.claim.awaits != Awaits::NOTHING {
            return sent;
        }
        let op = self.claim.op;
        if std::mem::take(&mut self.claim.op.terms.is_estimate) {
            let kept = self.debits.iter().fold(Units::ZERO, |sum, debit| sum + debit.units());
            engine.store.note_kept(&op, kept);
        }
        for debit in &mut self.debits {
            // Otherwise it does not matter how soon other instances learn of it.
            sent.extend(debit.keep(&engine.store, op).filter(|_| op.terms.depends_on_holds()));
        }
        sent
    }

    pub(super) fn release_slots(&mut self, engine: &Engine) {
        for slot in self.slots.drain(..) {
            engine.slots.release(&slot);
        }
    }
}
