//! What to tell a client about one limit.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::algorithm::{Algorithm, Reading, Terms, Verdict};
use crate::limit::Limit;
use crate::quantity::{Micros, Units};

/// Of a request's limits, apart from those in shadow.
pub(crate) type LimitStatuses = SmallVec<[LimitStatus; 1]>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct LimitStatus {
    pub(crate) limit: Limit,
    pub(crate) count: Units,
    /// Without any overage.
    pub(crate) capacity: Units,
    pub(super) cost: Units,
    /// `None` if the period has no one length, or there is none.
    pub(crate) window: Option<Micros>,
    pub(crate) used: Units,
    pub(crate) remaining: Units,
    /// The time until more is available; for a refusal, until enough is.
    pub(crate) reset: Micros,
    pub(crate) verdict: Verdict,
    pub(crate) is_banned: bool,
}

impl LimitStatus {
    #[inline]
    pub(crate) fn new(limit: Limit, terms: &Terms, reading: &Reading) -> Self {
        let is_slot = terms.algorithm == Algorithm::Concurrent;
        let (verdict, reset) = match reading.verdict {
            // Nobody knows when a request in flight will end.
            Verdict::Wait(_) if is_slot => {
                let wait = reading.banned.max(Micros::SECOND);
                (Verdict::Wait(wait), wait)
            }
            verdict if is_slot => (verdict, Micros::SECOND),
            Verdict::Wait(wait) => (Verdict::Wait(wait), wait),
            verdict => (verdict, reading.reset),
        };
        let capacity = terms.included();
        let is_banned = reading.banned > Micros::ZERO;
        Self {
            limit,
            count: if capacity == Units::ZERO { Units::ZERO } else { terms.count },
            capacity,
            cost: terms.cost,
            window: (!is_slot && !terms.has_end()).then_some(terms.window),
            used: reading.used,
            remaining: if is_banned { Units::ZERO } else { capacity - reading.used },
            reset,
            verdict,
            is_banned,
        }
    }

    /// The limit with the longest wait, or else with room for the fewest more such requests.
    pub(crate) fn tightest<'a>(statuses: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        let tightness =
            |status: &Self| (status.verdict, Reverse(status.requests_left()), status.reset);
        let tighter = |best, next| if tightness(next) >= tightness(best) { next } else { best };
        statuses.into_iter().reduce(tighter)
    }

    pub(super) fn is_refusal_by(&self, limit: Limit) -> bool {
        self.limit == limit && self.verdict != Verdict::Fits
    }

    pub(crate) fn requests_left(&self) -> u64 {
        self.remaining.0.checked_div(self.cost.0).unwrap_or(u64::MAX)
    }
}
