//! The naive reference: every charge in a list, and a bucket as one exact fraction.

use crate::algorithm::{Action, Algorithm, Reading, Terms, Verdict};
use crate::quantity::{Micros, Moment, Units};

/// One counter. It follows the store's decisions, and checks each against what it knows.
#[derive(Clone, Default)]
pub(super) struct Model {
    /// Each charge's expiry and units.
    charges: Vec<(Moment, u64)>,
    /// What a bucket lacks, in units times the window, as of `at`; and how fast it refills.
    debt: u128,
    at: Moment,
    rate: u64,
    banned_until: Moment,
    pending: u64,
    pending_until: Moment,
    /// Charges may have been merged, so units may be up to a hundredth of the window late.
    coarse: bool,
}

impl Model {
    /// What is used at `now` if every unit returns `late`.
    fn used(&self, terms: &Terms, now: Moment, late: Micros) -> Units {
        Units(if terms.algorithm == Algorithm::TokenBucket {
            self.debt(now).div_ceil(terms.window.0.into()).try_into().unwrap()
        } else {
            self.charges
                .iter()
                .filter(|(expiry, _)| *expiry + late > now)
                .map(|(_, units)| units)
                .sum()
        })
    }

    fn debt(&self, now: Moment) -> u128 {
        self.debt.saturating_sub(u128::from(now.since(self.at).0) * u128::from(self.rate))
    }

    fn lateness(&self, terms: &Terms) -> Micros {
        Micros(if self.coarse && terms.algorithm == Algorithm::Sliding {
            terms.window.0 / 100
        } else {
            0
        })
    }

    /// The cap: nothing returns early. And nothing returns later than is allowed.
    pub(super) fn assert_used(&self, terms: &Terms, now: Moment, used: Units) {
        let (least, most) =
            (self.used(terms, now, Micros::ZERO), self.used(terms, now, self.lateness(terms)));
        assert!((least..=most).contains(&used), "{used:?} is not in {least:?}..={most:?}");
    }

    /// Checks the verdict on a charge or peek, which has not been taken yet.
    pub(super) fn judge(&mut self, action: Action, terms: &Terms, now: Moment, reading: &Reading) {
        let fits =
            |model: &Self, now, late| model.used(terms, now, late) + terms.cost <= terms.capacity;
        let never = terms.cost > terms.capacity || terms.capacity == Units::ZERO;
        assert_eq!(reading.verdict == Verdict::Never, never);
        match reading.verdict {
            Verdict::Never => {}
            Verdict::Fits => assert!(fits(self, now, Micros::ZERO) && self.banned_until <= now),
            Verdict::Wait(wait) => {
                let pending = if self.pending_until > now { self.pending } else { 0 };
                let for_certain = reading.used + terms.cost > terms.capacity + Units(pending);
                if action != Action::Peek
                    && for_certain
                    && self.banned_until <= now
                    && terms.ban > Micros::ZERO
                {
                    self.banned_until = now + terms.ban;
                }
                let mut retried = self.clone();
                if terms.algorithm == Algorithm::TokenBucket
                    && self.debt(now) > 0
                    && self.rate != terms.count.0
                {
                    retried.charge(&Terms { cost: Units::ZERO, ..*terms }, now);
                }
                // The wait is true: a retry then passes, and one a microsecond sooner does not.
                let (then, sooner) = (now + wait, now + wait - Micros(1));
                let capped = then.since(retried.at) >= Micros::MAX;
                assert!(capped || fits(&retried, then, Micros::ZERO) && self.banned_until <= then);
                assert!(
                    !fits(&retried, sooner, self.lateness(terms)) || self.banned_until > sooner
                );
                if action != Action::Peek {
                    *self = retried;
                }
            }
        }
        assert_eq!(reading.banned, self.banned_until.since(now));
    }

    /// Takes the cost, and gives the expiry that the receipt must have.
    pub(super) fn charge(&mut self, terms: &Terms, now: Moment) -> Moment {
        let window = u128::from(terms.window.0);
        if terms.algorithm == Algorithm::TokenBucket {
            let debt = self.debt(now);
            let room = u128::from(Units::MAX.0) - debt.div_ceil(window);
            self.debt = debt + u128::from(terms.cost.0).min(room) * window;
            (self.at, self.rate) = (self.at.max(now), terms.count.0);
            return self.at + Micros::saturating(self.debt.div_ceil(self.rate.into()));
        }
        let latest =
            self.charges.iter().map(|(expiry, _)| *expiry).max().filter(|&latest| latest > now);
        let expiry = match (terms.algorithm, latest) {
            (Algorithm::Fixed, Some(end)) => end,
            _ => (now + terms.window).max(latest.unwrap_or(now)),
        };
        let late = Micros(terms.window.0 / 100);
        self.charges.retain(|(expiry, _)| *expiry + late > now);
        self.charges.push((expiry, terms.cost.0));
        self.coarse |= terms.capacity > Units(128) || self.charges.len() > 160;
        expiry
    }

    pub(super) fn hold(&mut self, terms: &Terms, now: Moment) {
        let pending = if self.pending_until > now { self.pending } else { 0 };
        self.pending = (pending + terms.cost.0).min(Units::MAX.0);
        self.pending_until = self.pending_until.max(now + terms.window);
    }

    pub(super) fn amend(&mut self, action: Action, terms: &Terms, now: Moment) {
        match action {
            Action::Refund(expiry) if terms.algorithm == Algorithm::TokenBucket => {
                let at = self.at.max(now);
                if expiry > at && self.debt(now) > 0 {
                    let outstanding = u128::from(expiry.since(at).0) * u128::from(terms.count.0);
                    let whole = u128::from(terms.cost.0) * u128::from(terms.window.0);
                    (self.debt, self.at) =
                        (self.debt(now).saturating_sub(outstanding.min(whole)), at);
                }
            }
            Action::Refund(expiry) if expiry > now => {
                let mut left = terms.cost.0;
                for (_, units) in self.charges.iter_mut().filter(|(at, _)| *at == expiry) {
                    let returned = left.min(*units);
                    (*units, left) = (*units - returned, left - returned);
                }
                self.charges.retain(|(_, units)| *units > 0);
            }
            Action::Confirm => self.pending = self.pending.saturating_sub(terms.cost.0),
            Action::Unban => self.banned_until = Moment::default(),
            Action::Reset => *self = Self::default(),
            _ => {}
        }
    }
}
