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

/// `None` if `work` is not done within `deadline`.
///
/// A plain timeout would fire when this process was too busy to write the call or to read the
/// reply, and a flood could then switch the shared limit off. So the deadline passes in slices,
/// and a slice does not count if its timer was late or the runtime is swamped: the task that
/// drives the connection may not have had its turn.
pub(crate) async fn patiently<F: Future>(deadline: Duration, work: F) -> Option<F::Output> {
    let (mut work, slice) = (pin!(work), deadline / SLICES);
    let (mut due, mut waited) = (Instant::now(), 0);
    for _ in 0..MAX_SLICES {
        due += slice;
        if let Either::Left((output, _)) = select(&mut work, pin!(sleep_until(due))).await {
            return Some(output);
        }
        let now = Instant::now();
        if now > due + slice.max(Duration::from_millis(5)) {
            due = now;
        } else if Handle::current().metrics().global_queue_depth() <= BACKLOG {
            waited += 1;
            if waited == SLICES {
                break;
            }
        }
    }
    None
}
