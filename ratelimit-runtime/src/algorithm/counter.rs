//! One client's state in one budget: its usage, and its ban.

use super::bucket::Bucket;
use super::log::Log;
use super::{Action, Algorithm, Reading, Terms, Verdict};
use crate::quantity::{Micros, Moment, Units};

pub(crate) struct Counter {
    usage: Usage,
    /// Boxed, since most limits have none.
    ban: Option<Box<Ban>>,
}

enum Usage {
    Log(Log),
    Bucket(Bucket),
}

#[derive(Default)]
struct Ban {
    until: Moment,
    /// Units of provisional charges that await their outcome.
    pending: Units,
    /// When `pending` lapses, in case an instance died before it could confirm.
    pending_until: Moment,
}

impl Ban {
    fn pending(&self, now: Moment) -> Units {
        if self.pending_until > now { self.pending } else { Units::ZERO }
    }
}

impl Counter {
    pub(crate) fn new(algorithm: Algorithm) -> Self {
        let usage = match algorithm {
            Algorithm::TokenBucket => Usage::Bucket(Bucket::default()),
            _ => Usage::Log(Log::default()),
        };
        Self { usage, ban: None }
    }

    /// `blocked` says that another op of the same check was refused.
    pub(crate) fn apply(
        &mut self,
        action: Action,
        terms: &Terms,
        now: Moment,
        blocked: bool,
    ) -> Reading {
        let mut reading = Reading::default();
        match action {
            Action::Peek | Action::Test | Action::Charge => {
                reading = self.judge(terms, now, action != Action::Peek);
                if action != Action::Charge || reading.verdict != Verdict::Fits || blocked {
                    return reading;
                }
                reading.expiry = self.charge(terms, now);
                if terms.provisional {
                    let ban = self.ban.get_or_insert_default();
                    ban.pending = Units::MAX.min(ban.pending(now) + terms.cost);
                    ban.pending_until = ban.pending_until.max(now + terms.window);
                }
            }
            Action::Force => reading.expiry = self.charge(terms, now),
            Action::Refund(expiry) => match &mut self.usage {
                Usage::Log(log) => log.refund(terms, expiry, now),
                Usage::Bucket(bucket) => bucket.refund(terms, expiry, now),
            },
            Action::Confirm => {
                if let Some(ban) = &mut self.ban {
                    ban.pending -= terms.cost;
                }
            }
            Action::Unban => {
                if let Some(ban) = &mut self.ban {
                    ban.until = Moment::default();
                }
            }
            Action::Reset => *self = Self::new(terms.algorithm),
        }
        (reading.used, reading.reset) = self.look(terms, now);
        reading
    }

    pub(crate) fn ban_until(&mut self, until: Moment) {
        let ban = self.ban.get_or_insert_default();
        ban.until = ban.until.max(until);
    }

    /// When this will be as good as new.
    pub(crate) fn ends(&self, terms: &Terms) -> Moment {
        let usage = match &self.usage {
            Usage::Log(log) => log.ends(),
            Usage::Bucket(bucket) => bucket.ends(terms),
        };
        self.ban.as_ref().map_or(usage, |ban| {
            let pending = if ban.pending > Units::ZERO { ban.pending_until } else { usage };
            usage.max(ban.until).max(pending)
        })
    }

    /// Decides whether the cost fits. A refusal that is `real` may start a ban.
    fn judge(&mut self, terms: &Terms, now: Moment, real: bool) -> Reading {
        let (used, reset) = self.look(terms, now);
        let mut banned = self.ban.as_ref().map_or(Micros::ZERO, |ban| ban.until.since(now));
        let excess = used + terms.cost - terms.capacity;
        let verdict = if terms.cost > terms.capacity || terms.capacity == Units::ZERO {
            Verdict::Never
        } else if excess == Units::ZERO && banned == Micros::ZERO {
            Verdict::Fits
        } else {
            let pending = self.ban.as_ref().map_or(Units::ZERO, |ban| ban.pending(now));
            if real && terms.ban > Micros::ZERO && banned == Micros::ZERO && excess > pending {
                banned = terms.ban;
                self.ban_until(now + banned);
            }
            if let (Usage::Bucket(bucket), true) = (&mut self.usage, real) {
                bucket.adopt_count(terms, now);
            }
            Verdict::Wait(banned.max(match &self.usage {
                _ if excess == Units::ZERO => Micros::ZERO,
                Usage::Log(log) => log.wait(excess, now),
                Usage::Bucket(bucket) => bucket.wait(excess, terms, now),
            }))
        };
        Reading { verdict, used, reset, banned, expiry: Moment::default() }
    }

    fn look(&self, terms: &Terms, now: Moment) -> (Units, Micros) {
        match &self.usage {
            Usage::Log(log) => log.look(now),
            Usage::Bucket(bucket) => bucket.look(terms, now),
        }
    }

    fn charge(&mut self, terms: &Terms, now: Moment) -> Moment {
        match &mut self.usage {
            _ if terms.cost == Units::ZERO => Moment::default(),
            Usage::Log(log) => log.charge(terms, now),
            Usage::Bucket(bucket) => bucket.charge(terms, now),
        }
    }
}
