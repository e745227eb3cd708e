//! A count, and a period, that are chosen at run time.

use std::time::{Duration, SystemTime};

use ratelimit_syntax::LONGEST_DURATION;

use crate::algorithm::Algorithm;
use crate::quantity::{Micros, Moment, Units};

/// Replaces a limit's count for one client, and its window if it names one. Give it to
/// [`Caller::quota`](crate::Caller::quota), or to the `quota` option of [`rate_limit`](crate::rate_limit).
///
/// A client has one counter whatever its quota, so a change applies at once and keeps what was used.
///
/// ```
/// # use std::time::{Duration, SystemTime};
/// # use ratelimit_runtime::Quota;
/// # let (began, renews) = (SystemTime::UNIX_EPOCH, SystemTime::now());
/// let trial = Quota::new(100).per(Duration::from_secs(24 * 60 * 60));
/// let paid = Quota::new(10_000).between(began, renews).overage(2000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// `None` is unlimited.
    pub(crate) count: Option<Units>,
    pub(crate) burst: Option<Units>,
    pub(crate) window: Option<Micros>,
    pub(crate) until: Option<Moment>,
    /// Only with `until`, for a period that is renewed.
    pub(crate) start: Option<Moment>,
    pub(crate) overage: Units,
}

impl Quota {
    /// So many units per window. 0 refuses everything; a count above 10^12 is taken as 10^12.
    #[must_use]
    pub const fn new(count: u64) -> Self {
        Self { count: Some(at_most_max(count)), ..Self::unlimited() }
    }

    /// No limit. The store is not asked, and nothing is counted.
    #[must_use]
    pub const fn unlimited() -> Self {
        Self {
            count: None,
            burst: None,
            window: None,
            until: None,
            start: None,
            overage: Units::ZERO,
        }
    }

    /// A token bucket's capacity. Without this, the declared `burst` scales with the count.
    #[must_use]
    pub const fn burst(self, burst: u64) -> Self {
        Self { burst: Some(at_most_max(burst)), ..self }
    }

    /// This window in place of the declared window or calendar period. It is rounded up to whole
    /// milliseconds, and kept within 1 ms and 366 days.
    ///
    /// Units that were used under a longer window return within the new one. Those that were used
    /// under a shorter one return when they were due to. A `concurrent` limit has no window, so
    /// there this is a set-up mistake.
    #[must_use]
    pub const fn per(self, window: Duration) -> Self {
        let is_too_long = window.as_nanos() > LONGEST_DURATION.as_nanos();
        let window = if is_too_long { LONGEST_DURATION } else { window };
        let millis = window.as_secs() * 1000 + window.subsec_nanos().div_ceil(1_000_000) as u64;
        let millis = if millis == 0 { 1 } else { millis };
        Self { window: Some(Micros(millis * 1000)), ..self }
    }

    /// The count is for one billing period, and starts from zero when that ends.
    ///
    /// A renewal may be recorded early: before `start`, by the store's clock, the period that is running goes
    /// on under this count and ends at `start`. It may also be late: once `end` is past, the count applies to
    /// the declared period, and a period that a newer quota has begun keeps its end. Otherwise this is as
    /// [`until`](Self::until), on the same counter.
    ///
    /// An `end` that is not after `start` is a set-up mistake.
    #[must_use]
    pub fn between(self, start: SystemTime, end: SystemTime) -> Self {
        Self { start: Some(start.into()), ..self.until(end) }
    }

    /// The count lasts until an `end` that does not renew, such as a trial's, and then starts from zero. For
    /// billing periods use [`between`](Self::between).
    ///
    /// An end that is moved keeps what was used, from the client's next request on. Once `end` is
    /// past, the count applies to the declared period. An end more than two years away may be told
    /// as a nearer one, and a client that stays away for that long starts afresh.
    ///
    /// On a token bucket or a `concurrent` limit this is a set-up mistake.
    #[must_use]
    pub fn until(self, end: SystemTime) -> Self {
        Self { until: Some(end.into()), start: None, ..self }
    }

    /// So much more than the count passes, and is counted. Headers and [`usage`](crate::RateLimiter::usage)
    /// show the count alone, with nothing remaining and with `used` beyond it.
    ///
    /// An override's `scale` multiplies this too, and its `count` leaves none. On a `concurrent` limit this
    /// is a set-up mistake.
    #[must_use]
    pub const fn overage(self, extra: u64) -> Self {
        Self { overage: at_most_max(extra), ..self }
    }

    /// Fails, with the fix, if a limit of this kind cannot follow the quota.
    pub(crate) fn check(&self, algorithm: Algorithm) -> Result<(), &'static str> {
        match algorithm {
            Algorithm::Concurrent if self.window.is_some() || self.until.is_some() => Err(
                "a `concurrent` limit has no period; remove `per`, `until` and `between` from its `Quota`",
            ),
            Algorithm::Concurrent if self.overage > Units::ZERO => Err(
                "a `concurrent` limit counts no usage; remove `overage` from its `Quota`, or raise the count",
            ),
            Algorithm::TokenBucket if self.until.is_some() => Err(
                "a token bucket never starts from zero; remove `until` or `between` from its `Quota`, \
                     or use another `algo`",
            ),
            _ if self.start.is_some() && self.until <= self.start => Err(
                "a `Quota` must end after it starts; write `between(start, end)` with the earlier time first",
            ),
            _ => Ok(()),
        }
    }
}

const fn at_most_max(count: u64) -> Units {
    if count > Units::MAX_COUNT.0 { Units::MAX_COUNT } else { Units(count) }
}

/// What the `quota` option takes.
#[diagnostic::on_unimplemented(
    message = "`quota` takes a `Quota` or an `Option<Quota>`, not `{Self}`",
    note = "make one, as in `quota = Quota::new(account.calls)`"
)]
pub trait AsQuota {
    /// `None` leaves the count to the caller's quota, its plan or the declaration.
    fn as_quota(&self) -> Option<Quota>;
}

/// Reads the value of the `quota` option.
pub fn as_quota(value: &impl AsQuota) -> Option<Quota> {
    value.as_quota()
}

impl AsQuota for Quota {
    fn as_quota(&self) -> Option<Quota> {
        Some(*self)
    }
}

impl AsQuota for Option<Quota> {
    fn as_quota(&self) -> Option<Quota> {
        *self
    }
}
