//! Measures how long Redis has been silent.
//!
//! A plain timeout would also fire when this process was stopped, or got no time on a core, with
//! the reply already in the socket. So silence adds up in ticks, and a late tick counts for little.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::{Instant, sleep};

use super::error::ConnectionError;

const TICKS: u32 = 10;

pub(super) struct Silence {
    deadline: Duration,
    counted: Duration,
    counted_until: Instant,
}

impl Silence {
    pub(super) fn new(deadline: Duration, now: Instant) -> Self {
        Self { deadline, counted: Duration::ZERO, counted_until: now }
    }

    /// Call this after each [`tick`].
    pub(super) fn check(&mut self, now: Instant) -> Result<(), ConnectionError> {
        self.counted += (now - self.counted_until).min(2 * self.deadline / TICKS);
        self.counted_until = now;
        if self.counted >= self.deadline {
            return Err(ConnectionError::silence(self.deadline));
        }
        Ok(())
    }
}

pub(super) fn tick(deadline: Duration) -> Duration {
    deadline / TICKS
}

/// Fails if `work` is not done within `deadline`.
pub(super) async fn within<T, E: Into<ConnectionError>>(
    deadline: Duration,
    payload: impl Future<Output = Result<T, E>>,
) -> Result<T, ConnectionError> {
    let mut payload = pin!(payload);
    let mut silence = Silence::new(deadline, Instant::now());
    loop {
        if let Either::Left((result, _)) = select(&mut payload, pin!(sleep(tick(deadline)))).await {
            return result.map_err(Into::into);
        }
        silence.check(Instant::now())?;
    }
}
