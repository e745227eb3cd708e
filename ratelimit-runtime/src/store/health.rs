//! Whether the store answers.

use std::mem::discriminant;

use serde::Serialize;
use tokio::sync::watch;

use crate::observe::{self, Throttle};

/// The state of a limiter's store. See [`RateLimiter::health`](crate::RateLimiter::health).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// The first connection is not made yet.
    Connecting,
    /// Counts are shared.
    Healthy,
    /// Redis, or at least one node of a cluster, is out. Limits act as `on_store_error` says.
    Unavailable {
        /// What went wrong. It never holds a password.
        cause: String,
    },
    /// Counts are shared, but a failover would go unnoticed: no sentinel answers, or no node tells
    /// the cluster's layout.
    Degraded {
        /// What went wrong. It never holds a password.
        cause: String,
    },
}

impl Health {
    /// Whether counts are shared, and nothing is amiss.
    #[must_use]
    pub fn is_healthy(&self) -> bool {
        *self == Self::Healthy
    }

    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }
}

/// Logs each outage and each recovery once.
pub(crate) struct Monitor {
    current: watch::Sender<Health>,
    /// For a store that comes and goes many times a second.
    throttle: Throttle<&'static str>,
    #[cfg(feature = "redis")]
    last_alarm: parking_lot::Mutex<Option<tokio::time::Instant>>,
}

impl Monitor {
    pub(crate) fn new() -> Self {
        Self {
            current: watch::Sender::new(Health::Connecting),
            throttle: Throttle::new(5),
            #[cfg(feature = "redis")]
            last_alarm: None.into(),
        }
    }

    pub(crate) fn current(&self) -> Health {
        self.current.borrow().clone()
    }

    /// Ends when the first attempt to connect has.
    #[cfg(feature = "redis")]
    pub(crate) async fn connected(&self) {
        let _ = self.current.subscribe().wait_for(|health| *health != Health::Connecting).await;
    }

    /// Call this after each attempt to connect, with the cause if a setting is wrong. That will
    /// not heal by itself, so it is an error line at once and every minute, even without `tracing`.
    #[cfg(feature = "redis")]
    pub(crate) fn note_wrong_setting(&self, cause: Option<&str>) {
        const INTERVAL: std::time::Duration = std::time::Duration::from_secs(60);
        let mut last_alarm = self.last_alarm.lock();
        match cause {
            None if self.current().is_healthy() => *last_alarm = None,
            Some(cause) if last_alarm.is_none_or(|last| last.elapsed() >= INTERVAL) => {
                *last_alarm = Some(tokio::time::Instant::now());
                observe::alarm(cause);
            }
            _ => {}
        }
    }

    /// `assess` runs under the lock, so that an older assessment cannot overwrite a newer one.
    pub(crate) fn update(&self, assess: impl FnOnce() -> Health) {
        self.current.send_if_modified(|current| {
            let next = assess();
            // A connection to a new primary neither starts an outage nor ends one.
            if next == Health::Connecting {
                return false;
            }
            self.log(current, &next);
            observe::store::fallback(next.is_outage());
            std::mem::replace(current, next) == Health::Connecting
        });
    }

    fn log(&self, current: &Health, next: &Health) {
        if discriminant(current) == discriminant(next) {
            return;
        }
        match next {
            Health::Unavailable { cause } => {
                if let Some(suppressed) = self.throttle.pass("outage") {
                    tracing::warn!(%cause, suppressed, "the rate limit store is unavailable");
                }
            }
            Health::Degraded { cause } => {
                if let Some(suppressed) = self.throttle.pass("degraded") {
                    tracing::warn!(%cause, suppressed, "the rate limiter cannot follow a failover");
                }
            }
            Health::Healthy if *current != Health::Connecting => {
                if let Some(suppressed) = self.throttle.pass("recovery") {
                    tracing::info!(suppressed, "the rate limit store has recovered");
                }
            }
            Health::Healthy | Health::Connecting => {}
        }
    }
}

#[cfg(all(test, feature = "redis"))]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_wrong_setting_is_reported_at_once_and_every_minute() {
        let monitor = Monitor::new();
        let mut alarms = Vec::new();
        for second in 0..150 {
            monitor.note_wrong_setting(Some("a test's wrong password"));
            if monitor.last_alarm.lock().is_some_and(|last| last.elapsed().is_zero()) {
                alarms.push(second);
            }
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert_eq!(alarms, [0, 60, 120]);
    }
}
