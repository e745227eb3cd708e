//! What happens to a charge afterwards: it is kept, given back, or corrected.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::slot::Slot;
use super::{Claim, Engine};
use crate::algorithm::{Action, Op, Reading};
use crate::quantity::{Moment, Units};
use crate::store::{Answer, Origin};

/// Proof of a charge. It is consumed by a refund, which is why none is applied twice.
pub(crate) struct Receipt {
    units: Units,
    expiry: Moment,
    pub(super) origin: Origin,
}

impl Receipt {
    /// The receipt for the `Force` that ends the check which got `answer`.
    pub(super) fn for_forced(units: Units, answer: Answer) -> Option<(Self, Reading)> {
        let (readings, origin) = answer.ok()?;
        let reading = *readings.last()?;
        Some((Self { units, expiry: reading.expiry, origin }, reading))
    }

    /// Takes up to `units` off the receipt, as an op on the counter of `charge`.
    pub(super) fn refund(&mut self, charge: Op, units: Units) -> Op {
        let units = units.min(self.units);
        self.units -= units;
        charge.costing(units).doing(Action::Refund(self.expiry))
    }
}

/// A word that the store must get when a request ends, however it ends.
pub(super) enum Closing {
    Slot(#[expect(dead_code, reason = "held for its `Drop`")] Slot),
    /// Confirms a provisional charge when dropped: a disconnect or a panic keeps the charge.
    Confirmation(Option<(Arc<Engine>, Op, Origin)>),
}

impl Drop for Closing {
    fn drop(&mut self) {
        if let Self::Confirmation(Some((engine, confirm, origin))) = self {
            drop(engine.store.amend(smallvec![*confirm], *origin));
        }
    }
}

impl Engine {
    /// Records that the store took the claim's cost.
    pub(super) fn hand_out(self: &Arc<Self>, claim: &mut Claim, expiry: Moment, origin: Origin) {
        let receipt = Receipt { units: claim.op.terms.cost, expiry, origin };
        if claim.is_slot() {
            claim.closing = Some(Box::new(Closing::Slot(Slot::hold(self, claim.op, receipt))));
            return;
        }
        claim.receipts.push(receipt);
        if claim.op.terms.provisional {
            let confirmation = (Arc::clone(self), claim.op.doing(Action::Confirm), origin);
            claim.closing = Some(Box::new(Closing::Confirmation(Some(confirmation))));
        }
    }

    /// Keeps the claim's charge, or gives it all back. The changes are on their way when this
    /// returns; the future gives the counter as they left it.
    pub(crate) fn conclude<'a>(
        &'a self,
        claim: &mut Claim,
        keep: bool,
    ) -> impl Future<Output = Option<Reading>> + use<'a> {
        let mut changes = SmallVec::new();
        if !keep {
            changes = claim.take_back(Units::MAX + Units::MAX);
            claim.receipts.clear();
        }
        if let Some(Closing::Confirmation(confirmation)) = claim.closing.take().as_deref_mut() {
            changes.extend(confirmation.take().map(|(_, confirm, origin)| (confirm, origin)));
        }
        let answers = self.amend_all(changes);
        async { answers.await?.ok()?.0.last().copied() }
    }

    /// Corrects the claim's cost to `actual`. The future gives the counter as that left it, and
    /// the receipt if more was taken.
    pub(crate) fn settle<'a>(
        &'a self,
        claim: &mut Claim,
        actual: Units,
    ) -> impl Future<Output = Option<(Receipt, Reading)>> + use<'a> {
        let estimate = claim.op.terms.cost;
        let extra = actual - estimate;
        let mut changes = claim.take_back(estimate - actual);
        if extra > Units::ZERO && !claim.receipts.is_empty() {
            changes.push((claim.op.costing(extra).doing(Action::Force), Origin::Shared));
        }
        let answer = self.amend_all(changes);
        async move { Receipt::for_forced(extra, answer.await?) }
    }

    /// Gives the last answer.
    fn amend_all(&self, changes: Changes) -> impl Future<Output = Option<Answer>> {
        let amend = |(op, origin)| self.store.amend(smallvec![op], origin);
        let answers: Vec<_> = changes.into_iter().map(amend).collect();
        async {
            let mut last = None;
            for answer in answers {
                last = Some(answer.await);
            }
            last
        }
    }
}

type Changes = SmallVec<[(Op, Origin); 2]>;

impl Claim {
    /// Adds what settling took, so that a later refund gives that back too.
    pub(crate) fn add_settlement(&mut self, (receipt, reading): (Receipt, Reading)) {
        self.reading = Some(reading);
        self.receipts.push(receipt);
    }

    fn take_back(&mut self, mut units: Units) -> Changes {
        let mut changes = Changes::new();
        for receipt in &mut self.receipts {
            let refund = receipt.refund(self.op, units);
            units -= refund.terms.cost;
            if refund.terms.cost > Units::ZERO {
                changes.push((refund, receipt.origin));
            }
        }
        changes
    }
}
