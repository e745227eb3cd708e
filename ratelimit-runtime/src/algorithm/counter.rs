//! One client's state in one budget: its usage, its holds and its ban.

use super::ban::BanHistory;
use super::bucket::Bucket;
use super::log::Log;
use super::low_water::LowWater;
use super::thresholds::Told;
use super::turn::Mark;
use super::{Action, Algorithm, Op, Period, Reading, Receipt, Terms, Verdict};
use crate::quantity::{Micros, Moment, Units};

#[derive(Clone)]
pub(crate) struct Counter {
    meter: Meter,
    /// Boxed, since most counters have none.
    details: Option<Box<Details>>,
}

#[derive(Clone)]
enum Meter {
    Log(Log),
    Bucket(Bucket),
}

#[derive(Clone, Default)]
struct Details {
    banned_until: Moment,
    history: BanHistory,
    /// The used units that may yet be refunded, by the time when each hold lapses.
    holds: Log,
    low_water: LowWater,
    told: Told,
    /// Only in the key beside a counter, which has nothing else.
    mark: Mark,
}

impl Counter {
    pub(crate) fn new(algorithm: Algorithm) -> Self {
        let meter = match algorithm {
            Algorithm::TokenBucket => Meter::Bucket(Bucket::default()),
            _ => Meter::Log(Log::default()),
        };
        Self { meter, details: None }
    }

    /// `blocked` says that another op of the same check was refused.
    pub(crate) fn apply(&mut self, op: &Op, now: Moment, blocked: bool) -> Reading {
        let may_retime = match &self.meter {
            Meter::Log(log) => match op.terms.period {
                Period::Declared => false,
                Period::Variable { .. } => log.ends() > now + op.terms.window,
                _ => true,
            },
            Meter::Bucket(bucket) => bucket.has_other_window(&op.terms),
        };
        if !may_retime {
            return self.act(op, now, blocked);
        }
        let op = Op { terms: op.terms.at(now), ..*op };
        let mut copy = (op.action == Action::Peek).then(|| self.clone());
        let counter = copy.as_mut().unwrap_or(self);
        counter.retime(&op, now);
        let mut reading = counter.act(&op, now, blocked);
        if op.terms.has_end() && reading.used == Units::ZERO {
            reading.reset = op.terms.window;
        }
        reading
    }

    /// Moves what is used to the window or end of `op`. Holds lapse by the old one, so they end,
    /// unless a threshold would then take them for final.
    ///
    /// An amendment has the terms of its charge, which may be out of date. A pause, an unban and a
    /// reset do not know the client's quota. So none of those moves anything.
    fn retime(&mut self, op: &Op, now: Moment) {
        if !op.action.is_judged() || op.terms.period == Period::Lapsed {
            return;
        }
        let held = self.held(op, now);
        let has_moved = match &mut self.meter {
            Meter::Bucket(bucket) => bucket.retime(&op.terms, held, now),
            Meter::Log(log) => log.retime(&op.terms, now),
        };
        match &mut self.details {
            Some(details) if has_moved && op.terms.thresholds.is_set() => {
                details.holds.retime(&op.terms, now);
            }
            Some(details) if has_moved => details.holds = Log::default(),
            _ => {}
        }
    }

    #[inline]
    fn act(&mut self, op: &Op, now: Moment, blocked: bool) -> Reading {
        if !op.follows_thresholds() {
            return self.perform(op, now, blocked);
        }
        let before = self.judge(&op.doing(Action::Peek), now);
        let mut reading = self.perform(op, now, blocked);
        if let (Meter::Log(log), true) = (&self.meter, reading.used > Units::ZERO) {
            self.details.get_or_insert_default().told.follow(
                op,
                &before,
                &mut reading,
                log.ends(),
                now,
            );
        }
        reading
    }

    fn perform(&mut self, op: &Op, now: Moment, blocked: bool) -> Reading {
        let mut reading = Reading::default();
        match op.action {
            Action::Peek | Action::Test => return self.judge(op, now),
            Action::Charge => {
                reading = self.judge(op, now);
                if reading.verdict != Verdict::Fits || blocked {
                    return reading;
                }
                reading.taken = self.charge(op, now);
            }
            Action::Force => reading.taken = self.charge(op, now),
            Action::Backfill(expiry) => {
                if let (Meter::Log(log), true) = (&mut self.meter, expiry > now) {
                    log.insert(expiry.min(now + op.terms.window), &op.terms, now);
                }
            }
            Action::Refund(receipt) => self.refund(op, receipt, now),
            Action::Undo(receipt) => {
                self.refund(op, receipt, now);
                self.lift_ban_since(receipt.charged, &op.terms, now);
            }
            Action::Keep(receipt) => {
                self.end_hold(&op.terms, receipt, now);
            }
            Action::Forgive(receipt) => self.forgive(op, receipt, now),
            Action::Pause(length) => self.pause(length, now),
            Action::Tell => {}
            Action::Unban => self.lift_ban(now),
            Action::Reset => self.reset(op, now),
            Action::Turn(step, ticket) => {
                return self.details.get_or_insert_default().mark.apply(step, ticket, now);
            }
            // Counters in this process have nothing to gain from a prefetch.
            Action::Renew(_) | Action::PeekPrefetched => return reading,
        }
        reading.held = self.held(op, now);
        (reading.used, reading.reset) = self.look(&op.terms, reading.held, now);
        reading
    }

    pub(crate) fn ban_until(&mut self, until: Moment) {
        let details = self.details.get_or_insert_default();
        details.banned_until = details.banned_until.max(until);
    }

    /// Follows an amendment whose receipt is from another store's copy of this counter.
    pub(crate) fn apply_without_receipt(&mut self, op: &Op, now: Moment) {
        let op = &Op { terms: op.terms.at(now), ..*op };
        if let Action::Forgive(_) = op.action {
            return self.forgive(op, Receipt { charged: now, expiry: now + Micros::MAX }, now);
        }
        let held = self.held(op, now);
        if let (Some(details), true) = (&mut self.details, op.terms.hold) {
            details.holds.remove_newest(&op.terms, now);
        }
        match &mut self.meter {
            _ if !op.is_refund() => {}
            Meter::Log(log) => log.remove_newest(&op.terms, now),
            Meter::Bucket(bucket) => bucket.release(op.terms.cost, &op.terms, held, now),
        }
    }

    /// When this will be as good as new.
    pub(crate) fn ends(&self) -> Moment {
        let usage = match &self.meter {
            Meter::Log(log) => log.ends(),
            Meter::Bucket(bucket) => bucket.ends(),
        };
        let Some(details) = &self.details else { return usage };
        let bans = details.banned_until.max(details.history.forgotten_at);
        usage
            .max(bans)
            .max(details.holds.ends())
            .max(details.low_water.ends())
            .max(details.mark.lapses)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let usage = match &self.meter {
            Meter::Log(log) => log.heap_bytes(),
            Meter::Bucket(_) => 0,
        };
        let Some(details) = &self.details else { return usage };
        usage
            + size_of::<Details>()
            + details.holds.heap_bytes()
            + details.low_water.heap_bytes()
            + details.told.heap_bytes()
    }

    /// Decides whether the cost fits.
    fn judge(&mut self, op: &Op, now: Moment) -> Reading {
        let terms = &op.terms;
        let held = self.held(op, now);
        let (used, reset) = self.look(terms, held, now);
        let excess = used + terms.cost - terms.capacity;
        let verdict = if terms.cost > terms.capacity || terms.capacity == Units::ZERO {
            Verdict::Never
        } else if excess == Units::ZERO && self.banned(now) == Micros::ZERO {
            Verdict::Fits
        } else {
            if op.action != Action::Peek {
                self.refuse(terms, excess, held, now);
            }
            Verdict::Wait(self.wait(excess, terms, held, now).max(self.banned(now)))
        };
        Reading { verdict, used, held, reset, banned: self.banned(now), ..Reading::default() }
    }

    /// Starts a ban, unless refunding the holds would make room.
    fn refuse(&mut self, terms: &Terms, excess: Units, held: Units, now: Moment) {
        if terms.ban.is_set() && self.banned(now) == Micros::ZERO && excess > held {
            self.start_ban(terms, now);
        }
        if let Meter::Bucket(bucket) = &mut self.meter {
            bucket.adopt_count(terms, held, now);
        }
    }

    fn charge(&mut self, op: &Op, now: Moment) -> Receipt {
        let terms = &op.terms;
        let held = self.held(op, now);
        let expiry = match &mut self.meter {
            _ if terms.cost == Units::ZERO => return Receipt::default(),
            Meter::Log(log) => log.add(now + terms.window, terms, now),
            Meter::Bucket(bucket) => bucket.charge(terms, op.action.is_judged(), held, now),
        };
        let receipt = Receipt { charged: now, expiry };
        if terms.hold {
            self.details.get_or_insert_default().holds.add(lapse(receipt, terms), terms, now);
        }
        receipt
    }

    fn refund(&mut self, op: &Op, receipt: Receipt, now: Moment) {
        let terms = &op.terms;
        let held = self.held(op, now);
        let released = self.end_hold(terms, receipt, now);
        match &mut self.meter {
            Meter::Log(log) => {
                log.remove(receipt.expiry, terms, now);
            }
            Meter::Bucket(bucket) if released > Units::ZERO => {
                bucket.release(released, terms, held, now);
            }
            Meter::Bucket(bucket) => {
                let low_water = &mut self.details.get_or_insert_default().low_water;
                bucket.refund(receipt, low_water, terms, held, now);
            }
        }
    }

    /// Gives how much of the cost was still held.
    fn end_hold(&mut self, terms: &Terms, receipt: Receipt, now: Moment) -> Units {
        match &mut self.details {
            Some(details) if terms.hold => details.holds.remove(lapse(receipt, terms), terms, now),
            _ => Units::ZERO,
        }
    }

    fn forgive(&mut self, op: &Op, receipt: Receipt, now: Moment) {
        let held = self.held(op, now);
        let details = self.details.get_or_insert_default();
        match &mut self.meter {
            Meter::Log(log) => log.forget_until(receipt.expiry, &details.holds, &op.terms, now),
            Meter::Bucket(bucket) => bucket.forgive(&mut details.low_water, &op.terms, held, now),
        }
    }

    fn start_ban(&mut self, terms: &Terms, now: Moment) {
        let Details { banned_until, history, .. } = &mut **self.details.get_or_insert_default();
        *banned_until = now + terms.ban.after(history.bans(now));
        if terms.ban.grows() {
            history.bans = history.bans(now).saturating_add(1);
            history.forgotten_at = *banned_until + terms.ban.quiet_time(terms.window);
        }
    }

    /// The quiet time that ends a history of bans does not run meanwhile.
    fn pause(&mut self, length: Micros, now: Moment) {
        let added = length - self.banned(now);
        let details = self.details.get_or_insert_default();
        details.banned_until = details.banned_until.max(now + length);
        if details.history.bans(now) > 0 {
            details.history.forgotten_at += added;
        }
    }

    fn lift_ban(&mut self, now: Moment) {
        let Some(details) = self.details.as_mut().filter(|details| details.banned_until > now)
        else {
            return;
        };
        details.history.forgotten_at -= details.banned_until.since(now);
        details.banned_until = Moment::default();
    }

    /// A ban that began in spite of a hold did not depend on it.
    fn lift_ban_since(&mut self, since: Moment, terms: &Terms, now: Moment) {
        let Some(details) = self.details.as_mut().filter(|_| terms.ban.is_set() && !terms.hold)
        else {
            return;
        };
        let earlier = details.history.bans(now).saturating_sub(1);
        if details.banned_until >= since + terms.ban.after(earlier) && details.banned_until > now {
            if terms.ban.grows() {
                details.history.bans = earlier;
            }
            self.lift_ban(now);
        }
    }

    fn reset(&mut self, op: &Op, now: Moment) {
        let held = self.held(op, now);
        let old = std::mem::replace(self, Self::new(op.terms.algorithm));
        if let Meter::Bucket(bucket) = old.meter {
            let mut low_water = old.details.map(|details| details.low_water).unwrap_or_default();
            bucket.mark_reset(&mut low_water, &op.terms, held, now);
            self.details.get_or_insert_default().low_water = low_water;
        }
    }

    fn look(&self, terms: &Terms, held: Units, now: Moment) -> (Units, Micros) {
        match &self.meter {
            Meter::Log(log) => log.look(now),
            Meter::Bucket(bucket) => bucket.look(terms, held, now),
        }
    }

    fn wait(&self, excess: Units, terms: &Terms, held: Units, now: Moment) -> Micros {
        match &self.meter {
            _ if excess == Units::ZERO => Micros::ZERO,
            Meter::Log(log) => log.wait(excess, now),
            Meter::Bucket(bucket) => bucket.wait(excess, terms, held, now),
        }
    }

    fn held(&self, op: &Op, now: Moment) -> Units {
        match &self.details {
            None => Units::ZERO,
            Some(details) if op.needs_details() => details.holds.look(now).0,
            Some(details) => details.holds.last_total(now),
        }
    }

    fn banned(&self, now: Moment) -> Micros {
        self.details.as_ref().map_or(Micros::ZERO, |details| details.banned_until.since(now))
    }
}

/// When a hold becomes final by itself: with its units, or in a bucket after one window.
fn lapse(receipt: Receipt, terms: &Terms) -> Moment {
    match terms.algorithm {
        Algorithm::TokenBucket => receipt.charged + terms.window,
        _ => receipt.expiry,
    }
}
