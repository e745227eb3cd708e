//! What a reservation takes from one counter.

use std::sync::Arc;

use smallvec::SmallVec;

use super::slots::SlotId;
use super::{Awaits, Claim, Engine, LimitStatus};
use crate::algorithm::{Action, Algorithm, Ban, Op, Reading, Receipt, Terms, Verdict};
use crate::identity::{Label, StoredClient};
use crate::limit::Limit;
use crate::quantity::Units;
use crate::store::{Amendment, Debit, Origin, Watcher};

/// How many layers with a limit a request had passed when it met this one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Level(u32);

impl Level {
    pub(crate) const FIRST: Self = Self(0);

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// The methods that change it add what they send to `sent`.
pub(crate) struct CounterCharge {
    pub(crate) limit: Limit,
    /// What the store is asked. It costs what no earlier stage has paid.
    pub(crate) op: Op,
    /// A cost is written, so this limit meters more than requests.
    pub(crate) is_priced: bool,
    pub(super) has_quota: bool,
    pub(crate) level: Level,
    pub(crate) awaits: Awaits,
    pub(super) client: StoredClient,
    pub(super) label: Option<Arc<Label>>,
    /// Only if the limit has thresholds.
    pub(super) watcher: Option<Arc<dyn Watcher>>,
    /// The counter as it was last seen.
    pub(super) reading: Reading,
    cost: Units,
    /// The part of the cost that an earlier stage has charged to the same counter.
    pub(super) paid: Units,
    correction: Correction,
    /// What a settlement has added to the estimate, and the store has not been sent yet.
    extra: Units,
    /// Who took the cost. `None` if nobody did, or it has all been given back.
    origin: Option<Origin>,
    /// Oldest first. A dearer claim on the same counter adds one, and so does a settlement.
    debits: SmallVec<[Debit; 1]>,
    slots: Vec<SlotId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Correction {
    None,
    /// Only the first settlement counts.
    Settled,
    /// The client has turned out to be exempt.
    Waived,
}

/// Before the store has answered.
impl CounterCharge {
    #[inline]
    pub(super) fn new(engine: &Engine, claim: &Claim, mut op: Op) -> Self {
        // A ban that began on trial would hit real clients when the limit is enforced.
        if op.terms.shadow || claim.is_waiting {
            op.terms.ban = Ban::NONE;
        }
        let watcher = engine.watcher(claim, &op);
        op.terms.hold = needs_listing(&op.terms, claim.awaits);
        Self {
            limit: claim.limit,
            op,
            is_priced: claim.cost.is_some(),
            has_quota: claim.quota().is_some(),
            level: Level::FIRST,
            awaits: claim.awaits,
            client: claim.client,
            label: claim.label.clone(),
            watcher,
            reading: Reading::default(),
            extra: Units::ZERO,
            cost: op.terms.cost,
            paid: Units::ZERO,
            correction: Correction::None,
            origin: None,
            debits: SmallVec::new(),
            slots: Vec::new(),
        }
    }

    /// The same again, for another call.
    pub(super) fn repeated(&self) -> Self {
        Self {
            label: self.label.clone(),
            watcher: self.watcher.clone(),
            debits: SmallVec::new(),
            slots: Vec::new(),
            ..*self
        }
    }

    /// Takes account of another charge to the same counter. A request draws on a budget once, at the
    /// highest cost and under the strictest terms.
    pub(super) fn combine(&mut self, other: &Self) {
        let terms = &mut self.op.terms;
        if (other.op.terms.capacity, other.op.terms.count) < (terms.capacity, terms.count) {
            *terms = other.op.terms;
        }
        self.cost = self.cost.max(other.cost);
        // It has an origin only if it is of an earlier stage, and has been paid.
        self.paid = if other.origin.is_some() { other.cost } else { Units::ZERO };
        self.is_priced |= other.is_priced;
        self.awaits.settlement |= other.awaits.settlement;
        terms.cost = self.cost;
        terms.is_estimate = self.awaits.settlement;
        terms.hold = needs_listing(terms, self.awaits);
        // A cost that can never fit must be refused as such, although the rest of it might.
        if self.cost <= terms.capacity {
            terms.cost -= self.paid;
        }
    }

    /// What a client would be told of the counter, if this were its reading.
    #[inline]
    pub(crate) fn status_at(&self, reading: &Reading) -> LimitStatus {
        LimitStatus { cost: self.cost, ..LimitStatus::new(self.limit, &self.op.terms, reading) }
    }

    /// Records the store's answer to a stage that has passed.
    #[inline]
    pub(super) fn record(&mut self, engine: &Engine, reading: &Reading, origin: Origin) {
        self.reading = *reading;
        self.origin = (reading.verdict == Verdict::Fits).then_some(origin);
        match Debit::of(&self.op, reading, origin) {
            Some(debit) if self.op.terms.algorithm == Algorithm::Concurrent => {
                self.slots.push(engine.slots.hold(self.op, debit));
            }
            Some(debit) => self.debits.push(debit),
            None => {}
        }
    }
}

/// Afterwards.
impl CounterCharge {
    /// Takes over what an earlier stage has taken from the same counter.
    pub(super) fn take_over(&mut self, earlier: &mut Self) {
        self.debits.insert_many(0, earlier.debits.drain(..));
        self.slots.append(&mut earlier.slots);
        self.origin = self.origin.or(earlier.origin);
        self.correction = earlier.correction;
    }

    pub(crate) fn has_slots(&self) -> bool {
        !self.slots.is_empty()
    }

    /// Whether the store must hear of this again, however the request ends.
    pub(crate) fn needs_ending(&self) -> bool {
        self.has_slots() || self.debits.iter().any(Debit::is_held)
    }

    /// What to tell the client. A shadow limit tells nothing, and nor does a waived one.
    #[inline]
    pub(super) fn status(&self) -> Option<LimitStatus> {
        let is_told = !self.op.terms.shadow && self.correction != Correction::Waived;
        is_told.then(|| self.status_at(&self.reading))
    }

    /// Gives everything back. `how` is `Action::Refund` or `Action::Undo`.
    pub(super) fn refund(
        &mut self,
        engine: &Engine,
        how: fn(Receipt) -> Action,
        sent: &mut Vec<Amendment>,
    ) {
        self.awaits = Awaits::NOTHING;
        self.extra = Units::ZERO;
        self.origin = None;
        self.release_slots(engine);
        let refund = |mut debit: Debit| debit.refund(&engine.store, self.op, Units::MAX, how);
        sent.extend(self.debits.drain(..).filter_map(refund));
    }

    pub(super) fn waive(&mut self, engine: &Engine, sent: &mut Vec<Amendment>) {
        self.refund(engine, Action::Undo, sent);
        self.correction = Correction::Waived;
    }

    /// Gives everything back, and forgets the client's earlier charges too.
    pub(super) fn forgive(&mut self, engine: &Engine, sent: &mut Vec<Amendment>) {
        let receipt =
            self.debits.first().and_then(|first| Some((first.receipt()?, first.origin())));
        self.refund(engine, Action::Refund, sent);
        let forgive =
            |(receipt, origin)| Amendment::forgiveness(&engine.store, self.op, receipt, origin);
        sent.extend(receipt.map(forgive));
    }

    /// Corrects the cost to `actual`, unless that has been done.
    pub(super) fn settle(&mut self, engine: &Engine, actual: Units, sent: &mut Vec<Amendment>) {
        if self.correction != Correction::None {
            return;
        }
        self.correction = Correction::Settled;
        if self.origin.is_some() && self.op.terms.algorithm != Algorithm::Concurrent {
            let mut surplus = self.cost - actual;
            for debit in self.debits.iter_mut().rev() {
                let part = surplus.min(debit.units());
                surplus -= part;
                sent.extend(debit.refund(&engine.store, self.op, part, Action::Refund));
            }
            self.extra = actual - self.cost;
            // The store takes the extra for final at once, so under thresholds it waits until it is.
            if self.watcher.is_none() {
                self.send_extra(engine, sent);
            }
        }
        self.keep(engine, Awaits { settlement: false, ..self.awaits }, sent);
    }

    fn send_extra(&mut self, engine: &Engine, sent: &mut Vec<Amendment>) {
        let extra = std::mem::take(&mut self.extra);
        if extra > Units::ZERO {
            // What the fallback has admitted stays with it, for as long as it decides.
            let is_local =
                self.origin == Some(Origin::Fallback) && engine.store.health().is_outage();
            let origin = if is_local { Origin::Fallback } else { Origin::Shared };
            let (debit, amendment) = Debit::force(&engine.store, self.op.costing(extra), origin);
            self.debits.push(debit);
            sent.push(amendment);
        }
    }

    /// Notes that only `awaits` can still change the charge. If that is nothing, its holds end.
    #[inline]
    pub(super) fn keep(&mut self, engine: &Engine, awaits: Awaits, sent: &mut Vec<Amendment>) {
        self.awaits = awaits;
        if awaits != Awaits::NOTHING {
            return;
        }
        if self.watcher.is_some() {
            self.send_extra(engine, sent);
        }
        if self.op.terms.is_estimate {
            let kept = self.debits.iter().fold(Units::ZERO, |sum, debit| sum + debit.units());
            engine.store.note_kept(&self.op.costing(self.cost), kept);
            self.op.terms.is_estimate = false;
        }
        let awaited = sent.len();
        for debit in self.debits.iter_mut().filter(|debit| debit.is_held()) {
            sent.extend(debit.keep(&engine.store, self.op));
        }
        if let Some(watcher) = &self.watcher {
            for amendment in &*sent {
                amendment.show(watcher);
            }
        }
        // Otherwise it does not matter how soon other instances learn that a hold is kept.
        if !self.op.terms.depends_on_holds() {
            sent.truncate(awaited);
        }
        if self.origin.is_some() && self.limit.0.declared.counts_outages() {
            for debit in &mut self.debits {
                debit.backfill(&engine.store, &self.op, self.watcher.as_ref());
            }
        }
    }

    #[inline]
    pub(super) fn release_slots(&mut self, engine: &Engine) {
        while let Some(slot) = self.slots.pop() {
            engine.slots.release(&slot);
        }
    }
}

/// Whether the counter must list a charge among its holds.
#[inline]
fn needs_listing(terms: &Terms, awaits: Awaits) -> bool {
    match terms.algorithm {
        // A bucket does not refill a hold. A layer that listed every request until its
        // response would limit the requests in flight, and not their rate.
        Algorithm::TokenBucket => awaits.outcome || awaits.settlement,
        _ if terms.thresholds.is_set() => awaits != Awaits::NOTHING,
        // A reset must spare the guesses that are still in flight.
        _ if terms.is_forgivable => awaits.outcome,
        _ => awaits != Awaits::NOTHING && terms.refund_matters(),
    }
}
