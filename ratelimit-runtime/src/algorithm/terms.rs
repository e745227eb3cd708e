//! A limit as it applies to one request.

use std::fmt;

use serde::Serialize;

use super::{Ban, Period, Thresholds};
use crate::quantity::{Micros, Moment, Units};

/// How a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Algorithm {
    /// Never more than the count in any window.
    Sliding,
    /// A window opens with the first request, and the whole count returns when it ends.
    Fixed,
    /// A burst that refills at the count per window.
    TokenBucket,
    /// At most the count in flight.
    //
    // To a counter this is `Sliding` over a lease: a slot is a unit that is refunded when the
    // request ends, and charged afresh while it lasts.
    Concurrent,
}

impl Algorithm {
    pub(crate) const fn largest_count(self) -> Units {
        match self {
            Self::Concurrent => Units::MAX_IN_FLIGHT,
            _ => Units::MAX_COUNT,
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent")]
pub(crate) struct Terms {
    pub(crate) algorithm: Algorithm,
    pub(crate) window: Micros,
    pub(crate) period: Period,
    /// Units per window. At least 1, since a bucket divides by it.
    pub(crate) count: Units,
    /// The most that can be in use at once: the burst of a bucket, else the count, and any overage.
    pub(crate) capacity: Units,
    pub(crate) overage: Units,
    pub(crate) cost: Units,
    pub(crate) ban: Ban,
    pub(crate) thresholds: Thresholds,
    /// A later request may forgive the charges.
    pub(crate) is_forgivable: bool,
    /// Instances may take units of this limit's counters in advance, under these terms or others.
    pub(crate) allows_prefetch: bool,
    /// The cost is yet to be settled.
    pub(crate) is_estimate: bool,
    /// A refusal does not hold back the other charges of its check.
    pub(crate) shadow: bool,
    /// The counter lists the cost among its holds, until it is kept or refunded or lapses.
    pub(crate) hold: bool,
}

impl Terms {
    /// A limit with room for no more requests than this is small.
    const SMALL: u64 = 32;
    /// Up to this count, every charge keeps its own expiry.
    const EXACT_COUNT: Units = Units(128);
    /// Above that count, charges in the same hundredth of the window share the latest expiry. The
    /// cells are fixed on the clock, so that a steady client cannot push an expiry ever further.
    const CELLS: u64 = 100;
    /// Only a limit with room for so many requests is prefetched. A smaller one gains little, and
    /// one burst can take its client to the cap while other instances hold units.
    pub(crate) const PREFETCHED_COUNT: Units = Units(10_000);
    /// Under a longer window, the units that a killed process held would be missed.
    pub(crate) const LONGEST_PREFETCHED_WINDOW: Micros = Micros(3600 * Micros::SECOND.0);

    /// One unit at a time from a sliding window.
    pub(crate) const fn sliding(count: Units, window: Micros) -> Self {
        Self {
            algorithm: Algorithm::Sliding,
            window,
            period: Period::Declared,
            count,
            capacity: count,
            overage: Units::ZERO,
            cost: Units::ONE,
            ban: Ban::NONE,
            thresholds: Thresholds::NONE,
            is_forgivable: false,
            allows_prefetch: false,
            is_estimate: false,
            shadow: false,
            hold: false,
        }
    }

    /// The terms as they stand at `now`. A period with an end is a fixed window that lasts until then.
    pub(crate) fn at(&self, now: Moment) -> Self {
        let has_lapsed = self.period.lapses().is_some_and(|lapses| lapses <= now);
        match (self.period.end(now), self.period) {
            (Some(end), _) => Self {
                algorithm: Algorithm::Fixed,
                window: end.since(now),
                period: if has_lapsed { Period::Lapsed } else { Period::Until(end, None) },
                ..*self
            },
            (None, Period::Between(..)) => Self { period: Period::Lapsed, ..*self },
            (None, Period::Until(..)) => {
                Self { period: Period::Variable { declared: self.window }, ..*self }
            }
            (None, _) => *self,
        }
    }

    /// The capacity that the client is told of.
    #[inline]
    pub(crate) fn included(&self) -> Units {
        self.capacity - self.overage
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.capacity <= Self::EXACT_COUNT
    }

    /// Whether a prefetch may pay this cost. A listed hold needs the store.
    #[inline]
    pub(crate) fn is_prefetchable(&self) -> bool {
        self.allows_prefetch
            && (1..=self.capacity.0 / Self::PREFETCHED_COUNT.0).contains(&self.cost.0)
            && self.window <= Self::LONGEST_PREFETCHED_WINDOW
            && !self.has_end()
            && !self.hold
    }

    /// How much of what an instance wants it can prefetch: at most an eighth of what is free, and
    /// nothing once three quarters are used.
    ///
    /// It wants about as much as it has had of what is `used`, and can expect the same share of what
    /// is free. It gets a part of that, so that it runs out before the client does.
    pub(crate) fn prefetch_size(&self, wanted: Units, used: Units) -> Units {
        let free = (self.capacity - used).0;
        if 4 * free <= self.capacity.0 {
            return Units::ZERO;
        }
        let share = u128::from(wanted.0) * u128::from(free) / u128::from(4 * used.0 + 1);
        Units(wanted.0.min(free / 8).min(share.try_into().unwrap_or(u64::MAX)))
    }

    pub(crate) fn cell(&self) -> Micros {
        Micros(self.window.0 / Self::CELLS)
    }

    /// Whether the period names an end. After [`at`](Self::at), that end is still ahead, or
    /// it is the counter's own.
    pub(crate) fn has_end(&self) -> bool {
        !matches!(self.period, Period::Declared | Period::Variable { .. })
    }

    /// Whether a ban must not start, or a reset must not clear, because of a charge that is a hold.
    pub(crate) fn depends_on_holds(&self) -> bool {
        self.ban.is_set() || self.is_forgivable
    }

    /// Whether other requests need to know that this cost may yet be refunded.
    ///
    /// Listing a hold costs a second op. It pays where a refusal would start a ban, and on a small
    /// limit, where one refund is likely to undo a refusal that would otherwise be remembered. A
    /// threshold goes by final usage alone.
    pub(crate) fn refund_matters(&self) -> bool {
        let is_small = self.capacity.0 <= self.cost.0 * Self::SMALL;
        let can_refuse = !self.shadow && self.algorithm != Algorithm::Concurrent;
        self.cost > Units::ZERO
            && (self.thresholds.is_set() || can_refuse && (self.ban.is_set() || is_small))
    }
}
