//! Notices when limits need a [`Caller`](super::Caller) and the app supplies it too late, or never.
//!
//! A request without a caller may just be a guest's, so neither is an error.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::entitlements::LimitName;
use crate::limit::Limit;
use crate::observe;

const TOO_LATE: &str = "a limit needs a `Caller`, which appeared only after the limit had run; add \
    `caller = …` to the attribute if an extractor authenticates, or else put the authentication \
    layer outside the `RateLimitLayer`";

thread_local! {
    /// The extensions of a request that has moved on cannot be looked into, so this counts instead.
    static CALLERS_MADE: Cell<u32> = const { Cell::new(0) };
/// The limit of the innermost layer that has let the running request in without a caller's quota.
static PASSED: Cell<Option<Limit>> = const { Cell::new(None) };
}

pub(super) fn note_caller_made() {
    CALLERS_MADE.set(CALLERS_MADE.get().wrapping_add(1));
}

/// Runs what follows a limit that found no caller, and logs the fix if that makes one.
pub(crate) fn watch_for_caller<T>(rest: impl FnOnce() -> T) -> T {
    let before = CALLERS_MADE.get();
    let result = rest();
    if CALLERS_MADE.get() != before {
        observe::set_up_mistake(TOO_LATE);
    }
    result
}

pub(super) fn note_quota_made(name: &LimitName) {
    if let Some(limit) = PASSED.get().filter(|&limit| name.is_of(limit)) {
        note_late_quota(limit);
    }
}

/// Runs what follows a layer whose `limit` met no caller, and logs the fix if that makes a quota for it.
#[inline]
pub(crate) fn watch_for_quota<T>(limit: Limit, rest: impl FnOnce() -> T) -> T {
    struct Restore(Option<Limit>);
    impl Drop for Restore {
        fn drop(&mut self) {
            PASSED.set(self.0);
        }
    }
    let _outer = Restore(PASSED.replace(Some(limit)));
    rest()
}

pub(crate) fn note_late_quota(limit: Limit) {
    observe::set_up_mistake_about(limit.name(), || {
        format!(
            "a `Caller` has a quota for {limit}, which came too late for that limit; put the `Caller` into the \
        request's extensions before the limit is checked, or count by it with `user`, `tenant`, `caller(…)` or \
        `api_key` in the `key` of a handler's limit"
        )
    });
}

/// How much a request without a caller says about the set-up.
#[derive(Clone, Copy)]
pub(crate) enum Evidence {
    /// Guests are expected here.
    Weak = 1,
    Strong = 100,
}

/// Warns once if a limiter that needs callers has never been given one.
#[derive(Default)]
pub(crate) struct CallerWatch {
    is_settled: AtomicBool,
    evidence: AtomicU32,
}

impl CallerWatch {
    pub(super) fn note_present(&self) {
        if !self.is_settled.load(Ordering::Relaxed) {
            self.is_settled.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn note_absent(&self, evidence: Evidence) {
        let weight = evidence as u32;
        if !self.is_settled.load(Ordering::Relaxed)
            && self.evidence.fetch_add(weight, Ordering::Relaxed) + weight
                >= Evidence::Strong as u32
            && !self.is_settled.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                "no request has had a `Caller` yet, which `user`, `tenant`, `plans`, \
                 `allow_callers` and `deny_callers` need; if the app authenticates in an \
                 extractor, add `caller = …` to the attribute"
            );
        }
    }
}
