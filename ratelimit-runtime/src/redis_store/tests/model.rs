//! The naive reference: every charge in a list, and a bucket as one exact fraction.

use crate::algorithm::{Action, Algorithm, Reading, Receipt, Terms, Verdict};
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
    bans: usize,
    bans_forgotten: Moment,
    /// Each hold's lapse and units.
    holds: Vec<(Moment, u64)>,
    /// When each refund was made to a bucket, and when it was then due to be full.
    refunds: Vec<(Moment, Moment)>,
    /// When the receipts from before all of those have expired.
    refunds_end: Moment,
    /// Charges may have been merged, so units may be up to a hundredth of the window late.
    coarse: bool,
}

impl Model {
    /// What is used at `now` if every unit returns `late`.
    fn used(&self, terms: &Terms, now: Moment, late: Micros) -> Units {
        Units(if terms.algorithm == Algorithm::TokenBucket {
            self.debt(terms, now).div_ceil(terms.window.0.into()).try_into().unwrap()
        } else {
            self.charges
                .iter()
                .filter(|(expiry, _)| *expiry + late > now)
                .map(|(_, units)| units)
                .sum()
        })
    }

    fn debt(&self, terms: &Terms, now: Moment) -> u128 {
        let refill = u128::from(now.since(self.at).0) * u128::from(self.rate);
        self.debt.saturating_sub(refill).max(self.debt.min(self.held_debt(terms, now)))
    }

    fn held(&self, now: Moment) -> u64 {
        self.holds.iter().filter(|(lapse, _)| *lapse > now).map(|(_, units)| units).sum()
    }

    fn held_debt(&self, terms: &Terms, now: Moment) -> u128 {
        u128::from(self.held(now)) * u128::from(terms.window.0)
    }

    /// When a bucket will have refilled all that is not held.
    fn full(&self, terms: &Terms) -> Moment {
        let debt = self.debt.saturating_sub(self.held_debt(terms, self.at));
        self.at + Micros::saturating(debt.div_ceil(self.rate.into()))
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

    pub(super) fn assert_held(&self, now: Moment, held: Units) {
        assert_eq!(held, Units(self.held(now)));
    }

    /// Checks a peek that was not given the client's quota. It has `terms`, and tells what is used.
    pub(super) fn judge_without_quota(&self, terms: &Terms, now: Moment, reading: &Reading) {
        let has_room = terms.capacity > Units::ZERO && reading.used + terms.cost <= terms.capacity;
        assert_eq!(reading.verdict == Verdict::Fits, has_room && self.banned_until <= now);
        assert_eq!(reading.banned, self.banned_until.since(now));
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
                let for_certain = reading.used + terms.cost > terms.capacity + reading.held;
                if action != Action::Peek
                    && for_certain
                    && self.banned_until <= now
                    && terms.ban.is_set()
                {
                    if self.bans_forgotten <= now {
                        self.bans = 0;
                    }
                    let steps = terms.ban.steps();
                    self.banned_until = now + steps[self.bans.min(steps.len() - 1)];
                    self.bans += 1;
                    self.bans_forgotten = self.banned_until + quiet_time(terms);
                }
                let mut retried = self.clone();
                if terms.algorithm == Algorithm::TokenBucket
                    && self.debt(terms, now) > 0
                    && self.rate != terms.count.0
                {
                    retried.charge(action, &Terms { cost: Units::ZERO, ..*terms }, now);
                }
                if action != Action::Peek {
                    *self = retried.clone();
                }
                // The wait is as if all holds were kept from now.
                (retried.debt, retried.at) = (retried.debt(terms, now), retried.at.max(now));
                retried.holds.clear();
                // It is true: a retry then passes, and one a microsecond sooner does not.
                let (then, sooner) = (now + wait, now + wait - Micros(1));
                let capped = then.since(retried.at) >= Micros::MAX;
                assert!(capped || fits(&retried, then, Micros::ZERO) && self.banned_until <= then);
                assert!(
                    !fits(&retried, sooner, self.lateness(terms)) || self.banned_until > sooner
                );
            }
        }
        assert_eq!(reading.banned, self.banned_until.since(now));
    }

    /// Takes the cost, and gives the expiry that the receipt must have.
    pub(super) fn charge(&mut self, action: Action, terms: &Terms, now: Moment) -> Moment {
        let window = u128::from(terms.window.0);
        if terms.algorithm == Algorithm::TokenBucket {
            let debt = self.debt(terms, now);
            let room = u128::from(Units::MAX.0) - debt.div_ceil(window);
            self.debt = debt + u128::from(terms.cost.0).min(room) * window;
            self.at = self.at.max(now);
            // A settlement's count may be out of date.
            if action != Action::Force || debt == 0 {
                self.rate = terms.count.0;
            }
            return self.full(terms);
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

    pub(super) fn hold(&mut self, terms: &Terms, receipt: Receipt, now: Moment) {
        let lapse = lapse(terms, receipt);
        self.holds.retain(|(old, _)| *old > now);
        match self.holds.last_mut() {
            Some((old, units))
                if *old == lapse
                    || terms.capacity > Units(128) && same_cell(*old, lapse, terms) =>
            {
                *old = lapse;
                *units += terms.cost.0;
            }
            _ => self.holds.push((lapse, terms.cost.0)),
        }
    }

    /// Gives how much was held.
    fn end_hold(&mut self, terms: &Terms, receipt: Receipt, now: Moment) -> u64 {
        let lapse = lapse(terms, receipt);
        let found = self.holds.iter_mut().find(|(at, _)| *at >= lapse);
        let Some((_, units)) =
            found.filter(|(at, _)| terms.hold && lapse > now && same_cell(*at, lapse, terms))
        else {
            return 0;
        };
        let ended = terms.cost.0.min(*units);
        *units -= ended;
        self.holds.retain(|(_, units)| *units > 0);
        ended
    }

    /// When a bucket will have no debt, if all holds are kept.
    fn empty_at(&self, terms: &Terms, now: Moment) -> Moment {
        now + Micros::saturating(self.debt(terms, now).div_ceil(self.rate.max(1).into()))
    }

    fn drop_old_refunds(&mut self, now: Moment) {
        if self.refunds_end <= now {
            self.refunds.clear();
        }
    }

    fn refund_to_bucket(&mut self, terms: &Terms, receipt: Receipt, now: Moment) {
        let window = u128::from(terms.window.0);
        let debt = self.debt(terms, now);
        let released = u128::from(self.end_hold(terms, receipt, now));
        if released > 0 {
            (self.debt, self.at) = (debt.saturating_sub(released * window), now);
            return;
        }
        self.drop_old_refunds(now);
        let since = self.refunds.iter().filter(|(at, _)| *at >= receipt.charged);
        let expiry = since.map(|(_, full)| *full).fold(receipt.expiry, Moment::min);
        let whole = u128::from(terms.cost.0) * window;
        let rate = u128::from(self.rate.max(terms.count.0));
        let alone = whole.saturating_sub(u128::from(now.since(receipt.charged).0) * rate);
        let among_others =
            if self.rate > terms.count.0 { 0 } else { u128::from(expiry.since(now).0) * rate };
        let refund =
            alone.max(among_others).min(whole).min(debt.saturating_sub(self.held_debt(terms, now)));
        if refund > 0 {
            self.refunds_end = self.refunds_end.max(self.empty_at(terms, now));
            (self.debt, self.at) = (debt - refund, now);
            self.refunds.push((now, self.full(terms)));
        }
    }

    pub(super) fn amend(&mut self, action: Action, terms: &Terms, now: Moment) {
        match action {
            Action::Refund(receipt) if terms.algorithm == Algorithm::TokenBucket => {
                self.refund_to_bucket(terms, receipt, now);
            }
            Action::Refund(receipt) if receipt.expiry > now => {
                self.end_hold(terms, receipt, now);
                let mut left = terms.cost.0;
                for (_, units) in self.charges.iter_mut().filter(|(at, _)| *at == receipt.expiry) {
                    let returned = left.min(*units);
                    (*units, left) = (*units - returned, left - returned);
                }
                self.charges.retain(|(_, units)| *units > 0);
            }
            Action::Keep(receipt) => {
                self.end_hold(terms, receipt, now);
            }
            Action::Pause(length) => {
                if self.bans_forgotten > now {
                    self.bans_forgotten += length - self.banned_until.since(now);
                }
                self.banned_until = self.banned_until.max(now + length);
            }
            Action::Unban => {
                self.bans_forgotten -= self.banned_until.since(now);
                self.banned_until = Moment::default();
            }
            Action::Reset => {
                self.drop_old_refunds(now);
                let refunds_end = self.refunds_end.max(self.empty_at(terms, now));
                let mut refunds = std::mem::take(&mut self.refunds);
                refunds.extend((self.debt(terms, now) > 0).then_some((now, now)));
                *self = Self { refunds, refunds_end, ..Self::default() };
            }
            _ => {}
        }
    }
}

fn quiet_time(terms: &Terms) -> Micros {
    terms.ban.steps().iter().copied().fold(terms.window, Micros::max)
}

fn lapse(terms: &Terms, receipt: Receipt) -> Moment {
    match terms.algorithm {
        Algorithm::TokenBucket => receipt.charged + terms.window,
        _ => receipt.expiry,
    }
}

fn same_cell(a: Moment, b: Moment, terms: &Terms) -> bool {
    let cell = if terms.algorithm == Algorithm::Fixed { 1 } else { terms.window.0 / 100 };
    a.0 / cell == b.0 / cell
}
