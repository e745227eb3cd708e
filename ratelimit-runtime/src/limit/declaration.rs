//! A limit's options, and the checks on them that need the values of constants.

use std::time::Duration;

use axum::http::StatusCode;
use axum::http::request::Parts;
use ratelimit_syntax::LONGEST_DURATION;

use super::{OwnHeaders, Source};
use crate::algorithm::{Algorithm, Ban, Calendar, Thresholds};
use crate::quantity::{Micros, Units};

/// What to do with a request while the store cannot be reached. Ordered from the most lenient
/// to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum OnStoreError {
    /// Let it through.
    Open,
    /// Go on enforcing the same limit in this instance's memory.
    #[default]
    Local,
    /// Answer 503.
    Closed,
}

/// Which requests keep their charge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChargeOn {
    /// Those that pass all of their limits.
    Admission,
    /// Also those that a later stage refuses.
    Any,
    /// Those that pass, and are answered with such a status.
    Status(StatusSet),
}

/// A set of statuses.
#[derive(Clone, Copy, Debug)]
pub struct StatusSet(pub fn(StatusCode) -> bool);

/// Two ways to write one set are equal.
impl PartialEq for StatusSet {
    fn eq(&self, other: &Self) -> bool {
        let mut statuses = (100..600).filter_map(|code| StatusCode::from_u16(code).ok());
        statuses.all(|status| self.0(status) == other.0(status))
    }
}

/// A count for the callers on one plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub(crate) name: &'static str,
    /// `None` is unlimited.
    pub(crate) count: Option<Units>,
}

impl Plan {
    /// A plan with a count.
    #[must_use]
    pub const fn new(name: &'static str, count: Units) -> Self {
        Self { name, count: Some(count) }
    }

    /// A plan without one.
    #[must_use]
    pub const fn unlimited(name: &'static str) -> Self {
        Self { name, count: None }
    }
}

/// The options as the macros validated them.
#[allow(missing_docs, reason = "named after the options that `rate_limit` documents")]
#[allow(clippy::struct_excessive_bools, reason = "they are independent")]
#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    /// The name of a type that is nested in the handler or static.
    pub site: fn() -> &'static str,
    pub file: &'static str,
    pub line: u32,
    /// The handler has other limits too.
    pub stacked: bool,
    /// It belongs to no one handler.
    pub is_shared: bool,
    /// It is from `Limit::builder`, and so not in the registry.
    pub is_built: bool,
    pub name: Option<&'static str>,
    pub algorithm: Algorithm,
    pub count: Units,
    pub burst: Option<Units>,
    /// For a calendar period, its usual length.
    pub window: Micros,
    pub calendar: Option<&'static Calendar>,
    /// Empty if no `key` is written.
    pub key: &'static [&'static [Source]],
    /// The text of the expression.
    pub key_by: Option<&'static str>,
    /// How many values the expression has at least.
    pub key_by_parts: usize,
    pub cost: Option<Units>,
    pub on_store_error: Option<OnStoreError>,
    pub skip_if: Option<fn(&Parts) -> bool>,
    pub plans: &'static [Plan],
    pub charge_on: ChargeOn,
    pub reset_on: Option<StatusSet>,
    pub ban: Ban,
    pub notify_at: Thresholds,
    pub headers: Option<&'static OwnHeaders>,
    pub show_key: bool,
    pub shadow: bool,
}

impl Declaration {
    /// What is left unsaid.
    pub const DEFAULT: Self = Self {
        site: || "",
        file: "",
        line: 0,
        stacked: false,
        is_shared: false,
        is_built: false,
        name: None,
        algorithm: Algorithm::Sliding,
        count: Units::ONE,
        burst: None,
        window: Micros::ZERO,
        calendar: None,
        key: &[],
        key_by: None,
        key_by_parts: 1,
        cost: None,
        on_store_error: None,
        skip_if: None,
        plans: &[],
        charge_on: ChargeOn::Admission,
        reset_on: None,
        ban: Ban::NONE,
        notify_at: Thresholds::NONE,
        headers: None,
        show_key: false,
        shadow: false,
    };

    /// The sources of a request's client, given whether a `key_by` adds to them.
    pub(crate) fn alternatives(&self, key_by: bool) -> &'static [&'static [Source]] {
        match self.key {
            [] if key_by => &[&[]],
            [] => &[&[Source::Ip]],
            written => written,
        }
    }

    /// Whether the response decides what becomes of a charge.
    pub(crate) fn watches_status(&self) -> bool {
        matches!(self.charge_on, ChargeOn::Status(_)) || self.reset_on.is_some()
    }

    /// Whether what the fallback admits is added to the shared store afterwards. Late units would ban a
    /// client, or count after a reset, and a bucket has refilled meanwhile.
    #[inline]
    pub(crate) fn counts_outages(&self) -> bool {
        matches!(self.algorithm, Algorithm::Sliding | Algorithm::Fixed)
            && !self.ban.is_set()
            && self.reset_on.is_none()
    }

    /// Whether, without a `key_by`, logging in to one account could clear the guesses at another.
    pub(crate) const fn resets_across_accounts(&self) -> bool {
        let mut names_accounts = !self.key.is_empty();
        let mut alternatives = self.key;
        while let [sources, rest @ ..] = alternatives {
            names_accounts &= Source::can_name_an_account(sources);
            alternatives = rest;
        }
        self.reset_on.is_some() && !names_accounts
    }

    const fn capacity(&self, count: Units) -> Units {
        capacity(count, self.count, self.burst)
    }

    /// Whether any client can pay `cost`.
    const fn fits(&self, cost: Units) -> bool {
        let mut fits = cost.0 <= self.capacity(self.count).0;
        let mut plans = self.plans;
        while let [plan, rest @ ..] = plans {
            fits |= !matches!(plan.count, Some(count) if cost.0 > self.capacity(count).0);
            plans = rest;
        }
        fits
    }

    #[track_caller]
    pub(super) const fn assert_fits(&self, cost: Units) {
        assert!(self.fits(cost), "this cost can never fit; lower it, or raise the limit");
    }
}

/// How much can be in use at once under `count`. A `burst` scales with it, from the `base` count.
#[inline]
pub(super) const fn capacity(count: Units, base: Units, burst: Option<Units>) -> Units {
    let (Some(burst), 1..) = (burst, count.0) else { return count };
    if count.0 == base.0 {
        return burst;
    }
    match burst.0 as u128 * count.0 as u128 / base.0 as u128 {
        0 => Units::ONE,
        scaled if scaled > Units::MAX_COUNT.0 as u128 => Units::MAX_COUNT,
        #[allow(clippy::cast_possible_truncation, reason = "checked above")]
        scaled => Units(scaled as u64),
    }
}

/// Checks a count or burst that was given as a constant.
///
/// # Panics
///
/// During compilation, if it is out of range.
#[must_use]
#[track_caller]
pub const fn count(value: i128, algorithm: Algorithm) -> Units {
    assert!(value > 0, "a count or burst must be at least 1");
    plan_count(value, algorithm)
}

/// Checks a window that was given as a constant.
///
/// # Panics
///
/// During compilation, if it is out of range.
#[must_use]
#[track_caller]
pub const fn window(window: Duration) -> Micros {
    let is_in_range = window.as_millis() > 0 && window.as_nanos() <= LONGEST_DURATION.as_nanos();
    assert!(is_in_range, "a window must be from 1 ms to 366 days");
    let is_whole = window.subsec_nanos().is_multiple_of(1_000_000);
    assert!(is_whole, "a window must be a whole number of milliseconds");
    Micros(window.as_secs() * Micros::SECOND.0 + window.subsec_micros() as u64)
}

/// Checks a plan's count that was given as a constant.
#[must_use]
#[track_caller]
pub const fn plan_count(value: i128, algorithm: Algorithm) -> Units {
    match algorithm {
        Algorithm::Concurrent => {
            whole(value, Units::MAX_IN_FLIGHT, "at most 10000 can be in flight")
        }
        _ => whole(value, Units::MAX_COUNT, "a count cannot be negative or above 10^12"),
    }
}

#[track_caller]
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "checked first")]
pub(super) const fn whole(value: i128, most: Units, message: &str) -> Units {
    assert!(value >= 0 && value <= most.0 as i128, "{}", message);
    Units(value as u64)
}

/// Whether a status is in one of the inclusive ranges of a `charge_on` list.
#[must_use]
pub fn is_among(status: StatusCode, ranges: &[(u16, u16)]) -> bool {
    ranges.iter().any(|&(first, last)| (first..=last).contains(&status.as_u16()))
}
