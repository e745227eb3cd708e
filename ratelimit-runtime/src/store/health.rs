//! Whether the store answers.

use parking_lot::Mutex;
use serde::Serialize;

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
}

impl Health {
    /// Whether counts are shared.
    #[must_use]
    pub fn is_healthy(&self) -> bool {
        *self == Self::Healthy
    }
}

/// Logs each outage and each recovery once.
pub(super) struct Monitor {
    current: Mutex<Health>,
    /// For a store that comes and goes many times a second.
    throttle: Throttle<bool>,
}

impl Monitor {
    pub(super) fn new() -> Self {
        Self { current: Mutex::new(Health::Connecting), throttle: Throttle::new(5) }
    }

    pub(super) fn current(&self) -> Health {
        self.current.lock().clone()
    }

    /// `assess` runs under the lock, so that an older assessment cannot overwrite a newer one.
    pub(super) fn update(&self, assess: impl FnOnce() -> Health) {
        let mut current = self.current.lock();
        let next = assess();
        match (&*current, &next) {
            // A connection to a new primary neither starts an outage nor ends one.
            (_, Health::Connecting) => return,
            (Health::Connecting | Health::Healthy, Health::Unavailable { cause }) => {
                if let Some(suppressed) = self.throttle.pass(false) {
                    tracing::warn!(%cause, suppressed, "the rate limit store is unavailable");
                }
            }
            (Health::Unavailable { .. }, Health::Healthy) => {
                if let Some(suppressed) = self.throttle.pass(true) {
                    tracing::info!(suppressed, "the rate limit store has recovered");
                }
            }
            _ => {}
        }
        observe::store::fallback(!next.is_healthy());
        *current = next;
    }
}
