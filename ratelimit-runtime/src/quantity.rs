//! The numbers that limits are made of. All stay below 2^53, so that Lua holds them exactly.

use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// An amount of a budget: a count, a cost, or what was used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Units(pub(crate) u64);

impl Units {
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const ONE: Self = Self(1);
    /// The largest count or burst.
    pub(crate) const MAX_COUNT: Self = Self(ratelimit_syntax::MAX_COUNT);
    /// The largest count of a `concurrent` limit.
    pub(crate) const MAX_IN_FLIGHT: Self = Self(ratelimit_syntax::MAX_IN_FLIGHT);
    /// The largest cost or debt. It is above every count, and fits five bytes.
    pub(crate) const MAX: Self = Self((1 << 40) - 1);

    /// Saturates at a value that no limit admits.
    #[must_use]
    pub const fn new(units: u64) -> Self {
        if units > Self::MAX.0 { Self::MAX } else { Self(units) }
    }

    /// The plain number.
    #[must_use]
    pub const fn get(self) -> u64 {
        self.0
    }

    /// A cost that the app computed. A negative one must not pass as free, so it never fits.
    pub(crate) fn of_cost(cost: impl TryInto<u64>) -> Self {
        cost.try_into().map_or(Self::MAX, Self::new)
    }
}

/// A factor on counts. It is above zero and finite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Scale(pub(crate) f64);

impl Scale {
    /// The nearest whole count. Only a count of 0 becomes 0.
    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "`as` saturates")]
    #[allow(clippy::cast_precision_loss, reason = "counts are below 2^53")]
    pub(crate) fn of(self, count: Units) -> Units {
        let scaled = Units((count.0 as f64 * self.0).round() as u64);
        scaled.clamp(count.min(Units::ONE), Units::MAX_COUNT)
    }
}

impl TryFrom<f64> for Scale {
    type Error = &'static str;

    fn try_from(factor: f64) -> Result<Self, Self::Error> {
        let is_valid = factor.is_finite() && factor > 0.0;
        is_valid.then_some(Self(factor)).ok_or("a scale must be a number above 0, such as 5 or 0.5")
    }
}

/// A length of time in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Micros(pub(crate) u64);

impl Micros {
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const SECOND: Self = Self(1_000_000);
    /// Fifty years: the longest wait that is told, and the longest that anything is kept.
    pub(crate) const MAX: Self = Self(50 * 365 * 86_400 * Self::SECOND.0);

    /// Takes a number of microseconds.
    #[must_use]
    pub const fn new(micros: u64) -> Self {
        Self(micros)
    }

    pub(crate) fn saturating(micros: u128) -> Self {
        u64::try_from(micros).map_or(Self::MAX, Self).min(Self::MAX)
    }

    pub(crate) fn seconds_rounded_up(self) -> u64 {
        self.0.div_ceil(Self::SECOND.0)
    }
}

impl From<Duration> for Micros {
    fn from(duration: Duration) -> Self {
        Self::saturating(duration.as_micros())
    }
}

impl From<Micros> for Duration {
    fn from(micros: Micros) -> Self {
        Self::from_micros(micros.0)
    }
}

/// A point on one store's clock, in microseconds since 1970.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Moment(pub(crate) u64);

impl Moment {
    /// Zero if `earlier` is not earlier.
    pub(crate) fn since(self, earlier: Self) -> Micros {
        Micros(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for Moment {
    fn from(time: SystemTime) -> Self {
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(u64::try_from(since_1970.as_micros()).unwrap_or(u64::MAX))
    }
}

/// Sums and differences that saturate, since nothing here is ever negative.
macro_rules! arithmetic {
    ($($left:ident $right:ident),*) => {$(
        impl Add<$right> for $left {
            type Output = Self;
            fn add(self, other: $right) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }
        impl Sub<$right> for $left {
            type Output = Self;
            fn sub(self, other: $right) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }
        impl AddAssign<$right> for $left {
            fn add_assign(&mut self, other: $right) {
                *self = *self + other;
            }
        }
        impl SubAssign<$right> for $left {
            fn sub_assign(&mut self, other: $right) {
                *self = *self - other;
            }
        }
    )*};
}
arithmetic!(Units Units, Micros Micros, Moment Micros);
