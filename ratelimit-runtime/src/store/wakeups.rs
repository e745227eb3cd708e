//! Tells the calls that wait for a counter when to ask again: this instance has given it room back, or its
//! overrides have changed.

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::algorithm::CounterKey;

/// Counters share this many signals, so a waiter may be woken for another's.
const STRIPES: usize = 1024;

pub(crate) struct Wakeups(Box<[Notify]>);

impl Wakeups {
    pub(super) fn new() -> Self {
        Self((0..STRIPES).map(|_| Notify::new()).collect())
    }

    /// Ends at the first signal after this call, even if it is polled only later.
    pub(crate) fn next(&self, key: &CounterKey) -> Notified<'_> {
        self.of(key).notified()
    }

    pub(crate) fn send(&self, key: &CounterKey) {
        self.of(key).notify_waiters();
    }

    pub(crate) fn send_to_all(&self) {
        self.0.iter().for_each(Notify::notify_waiters);
    }

    fn of(&self, key: &CounterKey) -> &Notify {
        &self.0[key.stripe(STRIPES)]
    }
}
