//! A token bucket in whole numbers, so that no rate makes it drift.
//!
//! The room that holds take is not refilled, so refunding a hold can never add to a burst.

use super::low_water::LowWater;
use super::{Receipt, Terms};
use crate::quantity::{Micros, Moment, Units};

#[derive(Clone, Copy, Default)]
pub(super) struct Bucket {
    used: Units,
    /// Progress toward the next unit's return, which takes one whole window of it. Each
    /// microsecond adds `rate`.
    progress: u64,
    /// The time up to which the refill is booked.
    at: Moment,
    /// The count that was in force at `at`. A new count does not reach into the past.
    rate: Units,
    /// The window that was in force then.
    window: Micros,
}

impl Bucket {
    /// What is used, and the time until some of it returns.
    pub(super) fn look(&self, terms: &Terms, held: Units, now: Moment) -> (Units, Micros) {
        let bucket = self.refilled(terms, held, now);
        if bucket.used == Units::ZERO {
            return (Units::ZERO, Micros::ZERO);
        }
        let rate = if bucket.has_other_window(terms) { bucket.rate } else { terms.count };
        (bucket.used, bucket.returned(Units::ONE, rate).since(now))
    }

    /// The time until `needed` of the used units have returned, if all holds are kept.
    pub(super) fn wait(&self, needed: Units, terms: &Terms, held: Units, now: Moment) -> Micros {
        self.refilled(terms, held, now).returned(needed, terms.count).since(now)
    }

    /// Gives the expiry of the charge. Only the terms of one that `is_judged` are surely current.
    pub(super) fn charge(
        &mut self,
        terms: &Terms,
        is_judged: bool,
        held: Units,
        now: Moment,
    ) -> Moment {
        *self = self.refilled(terms, held, now);
        let held = held.min(self.used);
        if is_judged || self.used == Units::ZERO {
            self.rate = terms.count;
            self.window = terms.window;
        }
        self.used = Units::MAX.min(self.used + terms.cost);
        self.full(held)
    }

    /// Puts a changed count into force for a client that is being refused.
    pub(super) fn adopt_count(&mut self, terms: &Terms, held: Units, now: Moment) {
        if self.rate != terms.count && self.refilled(terms, held, now).used > Units::ZERO {
            self.charge(&Terms { cost: Units::ZERO, ..*terms }, true, held, now);
        }
    }

    pub(super) fn has_other_window(&self, terms: &Terms) -> bool {
        self.window != terms.window && self.used > Units::ZERO
    }

    /// Puts a changed window into force, and tells whether that bears on anything that is used.
    pub(super) fn retime(&mut self, terms: &Terms, held: Units, now: Moment) -> bool {
        if !self.has_other_window(terms) {
            return false;
        }
        let refilled = self.refilled(terms, held, now);
        *self = Self { progress: 0, rate: terms.count, window: terms.window, ..refilled };
        self.used > Units::ZERO
    }

    /// Gives back `units` that no refill can have returned, such as those of a hold.
    pub(super) fn release(&mut self, units: Units, terms: &Terms, held: Units, now: Moment) {
        *self = self.refilled(terms, held, now);
        self.used -= units;
        self.clear_if_full();
    }

    /// Gives back no more than the refill has yet to bring of that charge. The rest is back
    /// already, and may have been spent again.
    pub(super) fn refund(
        &mut self,
        receipt: Receipt,
        low_water: &mut LowWater,
        terms: &Terms,
        held: Units,
        now: Moment,
    ) {
        let mut bucket = self.refilled(terms, held, now);
        let outstanding = bucket.outstanding(receipt, low_water.expiry(receipt, now), terms);
        if bucket.used <= held || outstanding == 0 {
            return;
        }
        let was_full = bucket.ends();
        bucket.credit(outstanding, held);
        low_water.mark(was_full, bucket.full(held), now);
        *self = bucket;
        self.clear_if_full();
    }

    /// When the bucket will be full, if all holds are kept.
    pub(super) fn ends(&self) -> Moment {
        if self.used == Units::ZERO {
            return Moment::default();
        }
        self.full(Units::ZERO)
    }

    /// Voids the receipts, since the charges are about to be forgotten.
    pub(super) fn mark_reset(
        &self,
        low_water: &mut LowWater,
        terms: &Terms,
        held: Units,
        now: Moment,
    ) {
        let bucket = self.refilled(terms, held, now);
        if bucket.used > Units::ZERO {
            low_water.mark(bucket.ends(), now, now);
        }
    }

    /// Refills all that is not held.
    pub(super) fn forgive(
        &mut self,
        low_water: &mut LowWater,
        terms: &Terms,
        held: Units,
        now: Moment,
    ) {
        self.mark_reset(low_water, terms, held, now);
        let bucket = self.refilled(terms, held, now);
        *self = Self { used: bucket.used.min(held), progress: 0, ..bucket };
        self.clear_if_full();
    }

    /// How much of a charge the refill cannot have returned yet, as progress.
    fn outstanding(&self, receipt: Receipt, expiry: Moment, terms: &Terms) -> u128 {
        let whole = product(terms.cost.0, self.window.0);
        let since_charged = |rate: Units| product(self.at.since(receipt.charged).0, rate.0);
        if self.has_other_window(terms) {
            // The refill has run at the pace of the charge for a while, and then at the bucket's.
            let (old, new) = (u128::from(terms.window.0), u128::from(self.window.0));
            let progress = since_charged(terms.count);
            let at_old_pace = (progress / old).min(terms.cost.0.into()) * new
                + (progress % old * new).div_ceil(old);
            return whole.saturating_sub(at_old_pace.max(since_charged(self.rate)));
        }
        let had_it_been_alone = whole.saturating_sub(since_charged(self.rate.max(terms.count)));
        // An expiry that was worked out at a lower rate is too late.
        let time_left = if self.rate > terms.count { Micros::ZERO } else { expiry.since(self.at) };
        had_it_been_alone.max(product(time_left.0, terms.count.0)).min(whole)
    }

    /// When all but `held` will have returned.
    fn full(&self, held: Units) -> Moment {
        if self.used <= held {
            return self.at;
        }
        self.returned(self.used - held, self.rate)
    }

    fn refilled(mut self, terms: &Terms, held: Units, now: Moment) -> Self {
        if self.used == Units::ZERO {
            self.window = terms.window;
        }
        self.credit(product(now.since(self.at).0, self.rate.0), held);
        // After a step back, the clock must pass `at` again before anything more returns.
        self.at = self.at.max(now);
        self
    }

    fn credit(&mut self, progress: u128, held: Units) {
        let total = progress + u128::from(self.progress);
        let window = u128::from(self.window.0);
        match u64::try_from(total / window) {
            Ok(units) if Units(units) < self.used - held => {
                self.used -= Units(units);
                self.progress = u64::try_from(total % window).unwrap_or(0);
            }
            _ => {
                self.used = self.used.min(held);
                self.progress = 0;
            }
        }
    }

    fn clear_if_full(&mut self) {
        if self.used == Units::ZERO {
            *self = Self::default();
        }
    }

    /// When `units`, at least one, will have returned at `rate`.
    fn returned(&self, units: Units, rate: Units) -> Moment {
        let missing = product(units.0, self.window.0) - u128::from(self.progress);
        self.at + Micros::saturating(missing.div_ceil(u128::from(rate.0)))
    }
}

fn product(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}
