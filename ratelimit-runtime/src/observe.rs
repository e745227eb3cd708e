//! Log events and metrics. Neither ever holds a client's identity.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use parking_lot::Mutex;

use crate::clock::Clock;
use crate::quantity::{Micros, Moment};

/// Records through versions 0.24 and 0.25 of `metrics`, and does nothing without the feature.
macro_rules! record {
    ($kind:ident($($key:tt)*).$method:ident($value:expr)) => {
        #[cfg(feature = "metrics")]
        {
            metrics::$kind!($($key)*).$method($value);
            metrics_0_24::$kind!($($key)*).$method($value);
        }
    };
}

/// Keeps a flood of requests from becoming a flood of log lines. Subjects are limits or fixed
/// messages, never a client's text, so there are few.
pub(crate) struct Throttle<S = ()> {
    lines_per_interval: u32,
    interval: Micros,
    clock: Clock,
    intervals: Mutex<HashMap<S, Interval, foldhash::fast::RandomState>>,
}

#[derive(Default)]
struct Interval {
    ends: Moment,
    lines: u32,
    suppressed: u64,
}

impl<S> Default for Throttle<S> {
    fn default() -> Self {
        Self::new(1)
    }
}

impl<S> Throttle<S> {
    /// So many lines for each subject in ten seconds.
    pub(crate) fn new(lines_per_interval: u32) -> Self {
        let interval = Micros(10 * Micros::SECOND.0);
        Self { lines_per_interval, interval, clock: Clock::new(), intervals: Mutex::default() }
    }
}

impl<S: Eq + Hash> Throttle<S> {
    /// If a line may be written now, how many were held back since the last.
    pub(crate) fn pass(&self, subject: S) -> Option<u64> {
        let now = self.clock.now();
        let mut intervals = self.intervals.lock();
        let interval = intervals.entry(subject).or_default();
        if interval.ends <= now {
            interval.ends = now + self.interval;
            interval.lines = 0;
        }
        if interval.lines == self.lines_per_interval {
            interval.suppressed += 1;
            return None;
        }
        interval.lines += 1;
        Some(std::mem::take(&mut interval.suppressed))
    }
}

/// What a limit made of a request or a direct call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It was counted, and let through.
    Allowed,
    /// It was over the limit, or its client is banned.
    Refused,
    /// A shadow limit would have refused.
    ShadowRefused,
    /// Let through uncounted, during an outage.
    Unchecked,
    /// Answered 503.
    Unavailable,
}

impl Outcome {
    fn as_str(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Refused => "refused",
            Self::ShadowRefused => "shadow_refused",
            Self::Unchecked => "unchecked",
            Self::Unavailable => "unavailable",
        }
    }
}

/// Reports one limiter's decisions.
#[derive(Default)]
pub(crate) struct Observer(Throttle<(&'static str, Outcome)>);

impl Observer {
    #[inline]
    pub(crate) fn decision(&self, limit: &'static str, outcome: Outcome, source: &'static str) {
        record!(
            counter("ratelimit_decisions_total", "limit" => limit, "outcome" => outcome.as_str(), "source" => source)
                .increment(1)
        );
        if matches!(outcome, Outcome::Refused | Outcome::ShadowRefused)
            && tracing::enabled!(tracing::Level::INFO)
            && let Some(suppressed) = self.0.pass((limit, outcome))
        {
            let outcome = outcome.as_str();
            tracing::info!(limit, outcome, source, suppressed, "a request is over its limit");
        }
    }
}

/// A request was let through, and its client has then used up to this percentage of its count.
#[cfg(feature = "metrics")]
pub(crate) fn usage(limit: &'static str, percent: &'static str) {
    record!(counter("ratelimit_usage_total", "limit" => limit, "up_to_percent" => percent).increment(1));
}

#[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
pub(crate) fn blocked(limit: &'static str) {
    record!(counter("ratelimit_decisions_total", "limit" => limit, "outcome" => "blocked", "source" => "none").increment(1));
}

/// Logs a set-up mistake that a request ran into. Some happen where there is no limiter, so the
/// throttle belongs to the thread.
pub(crate) fn set_up_mistake(fix: &'static str) {
    thread_local!(static THROTTLE: Throttle<&'static str> = Throttle::default());
    if let Some(suppressed) = THROTTLE.with(|throttle| throttle.pass(fix)) {
        tracing::error!(suppressed, "the rate limiter is set up wrongly: {fix}");
    }
}

/// The same for a fix that takes work to put into words. The `subject` is the app's text.
pub(crate) fn set_up_mistake_about(subject: &str, fix: impl FnOnce() -> String) {
    thread_local!(static THROTTLE: Throttle<u8> = Throttle::default());
    let [stripe, ..] = FixedState::default().hash_one(subject).to_le_bytes();
    if let Some(suppressed) = THROTTLE.with(|throttle| throttle.pass(stripe)) {
        tracing::error!(suppressed, "the rate limiter is set up wrongly: {}", fix());
    }
}

/// Reports a wrong setting that keeps the limiter from using Redis.
#[cfg(feature = "redis")]
pub(crate) fn alarm(cause: &str) {
    use std::io::Write;
    const MESSAGE: &str = "the rate limiter cannot use Redis until a setting is fixed";
    if tracing::dispatcher::get_default(tracing::Dispatch::is::<tracing::subscriber::NoSubscriber>)
    {
        // `eprintln!` would panic if stderr were closed.
        let _ = writeln!(std::io::stderr(), "ERROR {MESSAGE}: {cause}");
    } else {
        tracing::error!(%cause, "{MESSAGE}");
    }
}

/// The store's metrics, which do nothing without the feature.
#[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
#[allow(clippy::cast_possible_truncation, reason = "counts of things in memory fit")]
pub(crate) mod store {
    #[cfg(feature = "redis")]
    pub(crate) fn round_trip(time: std::time::Duration) {
        record!(histogram("ratelimit_store_latency_seconds").record(time));
    }

    pub(crate) fn error(kind: &'static str) {
        record!(counter("ratelimit_store_errors_total", "kind" => kind).increment(1));
    }

    pub(crate) fn fallback(active: bool) {
        record!(gauge("ratelimit_fallback_active").set(u8::from(active)));
    }

    pub(crate) fn evicted(table: &'static str, clients: usize) {
        record!(counter("ratelimit_evictions_total", "table" => table).increment(clients as u64));
    }
}
