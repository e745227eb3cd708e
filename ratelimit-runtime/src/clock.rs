//! This process's clock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use tokio::time::Instant;

use crate::quantity::{Micros, Moment};

/// How often to look for a suspension at most. Looking reads two more clocks.
const CHECK_INTERVAL: Micros = Micros(50);
/// A smaller difference between the system's two clocks is not taken for one.
const SHORTEST_SUSPENSION: Micros = Micros(250_000);

/// It starts at the system's time, never steps back, and follows `tokio::time::pause`.
///
/// A monotonic clock leaves out the time that its machine is suspended. So whatever the wall clock
/// gains on it is added.
pub(crate) struct Clock {
    start: Moment,
    started: Instant,
    /// The same on a clock that cannot be paused.
    really_started: std::time::Instant,
    /// In microseconds: the total so far, and how long after `started` that was last checked.
    suspended: AtomicU64,
    checked: AtomicU64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self::starting_at(Instant::now())
    }

    pub(crate) fn starting_at(started: Instant) -> Self {
        let really_started = std::time::Instant::now();
        Self { start: wall_time(), started, really_started, suspended: 0.into(), checked: 0.into() }
    }

    #[inline]
    pub(crate) fn now(&self) -> Moment {
        self.at(Instant::now())
    }

    #[inline]
    pub(crate) fn at(&self, now: Instant) -> Moment {
        let elapsed = now.duration_since(self.started);
        let awake = elapsed.as_secs() * Micros::SECOND.0 + u64::from(elapsed.subsec_micros());
        if awake.abs_diff(self.checked.load(Ordering::Acquire)) >= CHECK_INTERVAL.0 {
            self.check_for_suspension();
            self.checked.store(awake, Ordering::Release);
        }
        self.start + Micros(awake + self.suspended.load(Ordering::Relaxed))
    }

    #[cold]
    fn check_for_suspension(&self) {
        // In this order, a delay between the two readings cannot look like a suspension.
        let gained = wall_time().since(self.start) - self.really_started.elapsed().into();
        if gained >= Micros(self.suspended.load(Ordering::Relaxed)) + SHORTEST_SUSPENSION {
            self.suspended.fetch_max(gained.0, Ordering::Relaxed);
        }
    }
}

fn wall_time() -> Moment {
    let now = Moment::from(SystemTime::now());
    #[cfg(test)]
    let now = now + tests::SUSPENDED.get();
    now
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use super::Micros;
    use crate::{Limit, Override, RateLimiter, limit};

    thread_local!(pub(super) static SUSPENDED: Cell<Micros> = const { Cell::new(Micros::ZERO) });

    #[tokio::test(start_paused = true)]
    async fn windows_and_expiries_run_on_while_the_machine_is_suspended() {
        static HOURLY: Limit = limit!(2, per = "1h", name = "suspended", crate = crate);
        let hour = Duration::from_secs(3600);
        let limiter = RateLimiter::in_memory().build().unwrap();
        limiter.set_override(Override::of(&HOURLY).count(1).expires_in(hour)).await.unwrap();
        assert!(limiter.check(&HOURLY, ()).await.is_allowed());
        assert_eq!(limiter.check(&HOURLY, ()).await.retry_after(), Some(hour));

        SUSPENDED.set((10 * hour).into());
        tokio::time::advance(Duration::from_millis(1)).await;
        let decision = limiter.check(&HOURLY, ()).await;
        assert_eq!((decision.is_allowed(), decision.remaining()), (true, 1));
    }
}
