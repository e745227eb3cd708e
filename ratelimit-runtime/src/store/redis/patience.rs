//! A deadline that our own overload cannot run out.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};

/// How long a new connection may take, with its TLS handshake and login.
pub(crate) const FIRST_CONNECT: Duration = Duration::from_secs(1);

const SLICES: u32 = 5;
/// How many tasks may wait in the runtime's shared queue before it counts as swamped.
const BACKLOG: usize = 32;
/// Even a process that stays swamped gives up after this many slices.
const MAX_SLICES: u32 = 20 * SLICES;

/// A plain timeout would fire when this process was too busy to write the call or to read the
/// reply, and a flood could then switch the shared limit off. So the deadline passes in slices,
/// and a slice does not count if its timer was late or the runtime is swamped: the task that
/// drives the connection may not have had its turn.
pub(super) struct Patience {
    pub(super) started: Instant,
    /// The end of the current slice.
    pub(super) due: Instant,
    slice: Duration,
    passed: u32,
    counted: u32,
}

impl Patience {
    pub(super) fn new(deadline: Duration) -> Self {
        let (started, slice) = (Instant::now(), deadline / SLICES);
        Self { started, due: started + slice, slice, passed: 0, counted: 0 }
    }

    /// Call this when `due` comes; sooner does no harm.
    pub(super) fn has_run_out(&mut self, now: Instant) -> bool {
        if now >= self.due {
            if now > self.due + self.slice.max(Duration::from_millis(5)) {
                self.due = now;
            } else if Handle::current().metrics().global_queue_depth() <= BACKLOG {
                self.counted += 1;
            }
            self.due += self.slice;
            self.passed += 1;
        }
        self.counted >= SLICES || self.passed >= MAX_SLICES
    }
}

/// `None` if `work` is not done within `deadline`.
pub(crate) async fn patiently<F: Future>(deadline: Duration, work: F) -> Option<F::Output> {
    let (mut work, mut patience) = (pin!(work), Patience::new(deadline));
    while !patience.has_run_out(Instant::now()) {
        if let Either::Left((output, _)) = select(&mut work, pin!(sleep_until(patience.due))).await
        {
            return Some(output);
        }
    }
    None
}
