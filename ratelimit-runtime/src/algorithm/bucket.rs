//! A token bucket in whole numbers, so that no rate makes it drift.

use super::Terms;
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
}

impl Bucket {
    /// What is used, and the time until some of it returns.
    pub(super) fn look(&self, terms: &Terms, now: Moment) -> (Units, Micros) {
        let bucket = self.refilled(terms, now);
        if bucket.used == Units::ZERO {
            return (Units::ZERO, Micros::ZERO);
        }
        (bucket.used, bucket.returned(Units::ONE, terms.count, terms.window).since(now))
    }

    /// The time until `needed` of the used units have returned.
    pub(super) fn wait(&self, needed: Units, terms: &Terms, now: Moment) -> Micros {
        self.refilled(terms, now).returned(needed, terms.count, terms.window).since(now)
    }

    pub(super) fn charge(&mut self, terms: &Terms, now: Moment) -> Moment {
        *self = self.refilled(terms, now);
        self.rate = terms.count;
        self.used = Units::MAX.min(self.used + terms.cost);
        self.ends(terms)
    }

    /// Puts a changed count into force for a client that is being refused.
    pub(super) fn adopt_count(&mut self, terms: &Terms, now: Moment) {
        if self.rate != terms.count && self.refilled(terms, now).used > Units::ZERO {
            self.charge(&Terms { cost: Units::ZERO, ..*terms }, now);
        }
    }

    /// Gives back no more than the refill has yet to bring of that charge. The rest is back
    /// already, and may have been spent again.
    pub(super) fn refund(&mut self, terms: &Terms, expiry: Moment, now: Moment) {
        let mut bucket = self.refilled(terms, now);
        if bucket.used == Units::ZERO || expiry <= bucket.at {
            return;
        }
        let outstanding = product(expiry.since(bucket.at).0, terms.count.0);
        bucket.credit(outstanding.min(product(terms.cost.0, terms.window.0)), terms.window);
        *self = if bucket.used == Units::ZERO { Self::default() } else { bucket };
    }

    /// When the bucket will be full.
    pub(super) fn ends(&self, terms: &Terms) -> Moment {
        if self.used == Units::ZERO {
            return Moment::default();
        }
        self.returned(self.used, self.rate, terms.window)
    }

    fn refilled(mut self, terms: &Terms, now: Moment) -> Self {
        self.credit(product(now.since(self.at).0, self.rate.0), terms.window);
        // After a step back, the clock must pass `at` again before anything more returns.
        self.at = self.at.max(now);
        self
    }

    fn credit(&mut self, progress: u128, window: Micros) {
        let (total, window) = (progress + u128::from(self.progress), u128::from(window.0));
        match u64::try_from(total / window) {
            Ok(units) if units < self.used.0 => {
                self.used -= Units(units);
                self.progress = u64::try_from(total % window).unwrap_or(0);
            }
            _ => (self.used, self.progress) = (Units::ZERO, 0),
        }
    }

    /// When `units`, at least one, will have returned at `rate`.
    fn returned(&self, units: Units, rate: Units, window: Micros) -> Moment {
        let missing = product(units.0, window.0) - u128::from(self.progress);
        self.at + Micros::saturating(missing.div_ceil(u128::from(rate.0)))
    }
}

fn product(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}
