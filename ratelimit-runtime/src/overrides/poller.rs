//! Connects to a shared store, and follows its overrides for as long as requests keep coming.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Overrides;
use crate::quantity::{Micros, Moment};
use crate::store::ResilientStore;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long after they were asked for the overrides are current.
const CURRENT_FOR: Micros = Micros(2 * Micros::SECOND.0);
/// An instance stops polling after this long without a request, since hosted servers bill each.
const IDLE_AFTER: Micros = Micros(5 * Micros::SECOND.0);

pub(crate) struct Poller {
    store: Arc<ResilientStore>,
    overrides: Arc<Overrides>,
    is_shared: bool,
    is_started: AtomicBool,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct Signals {
    /// On the store's steady clock. From then on the overrides may be stale.
    current_until: AtomicU64,
    /// The microseconds that the store took over the last poll.
    last_poll: AtomicU64,
    /// A request has come since the last poll.
    is_in_use: AtomicBool,
    wanted: Notify,
    refreshed: Notify,
}

impl Poller {
    pub(crate) fn new(store: &Arc<ResilientStore>, overrides: &Arc<Overrides>) -> Self {
        Self {
            store: Arc::clone(store),
            overrides: Arc::clone(overrides),
            is_shared: store.runtime().is_some(),
            is_started: false.into(),
            signals: Arc::default(),
        }
    }

    /// Begins to connect, unless that has been done.
    pub(crate) fn start(&self) {
        if let Some(runtime) = self.store.runtime()
            && !self.is_started.swap(true, Ordering::AcqRel)
        {
            let store = Arc::clone(&self.store);
            runtime.spawn(follow(store, Arc::clone(&self.overrides), Arc::clone(&self.signals)));
        }
    }

    /// Whether the overrides are current. Asking keeps them so.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        if !self.is_shared {
            return true;
        }
        let Signals { is_in_use, current_until, .. } = &*self.signals;
        // Reading first keeps the cache line shared between cores.
        if !is_in_use.load(Ordering::Relaxed) {
            is_in_use.store(true, Ordering::Relaxed);
        }
        self.store.steady_time() < Moment(current_until.load(Ordering::Acquire))
    }

    /// Has the overrides fetched, if they may be stale.
    pub(crate) fn wake(&self) {
        self.start();
        if !self.is_ready() {
            self.signals.wanted.notify_one();
        }
    }

    /// Waits until the overrides are current, or the store has failed to give them. It tells how
    /// much of that wait was for the store's answer.
    #[inline]
    pub(crate) fn ready(&self) -> OptionFuture<BoxFuture<'_, Micros>> {
        (!self.is_ready()).then(|| self.catch_up().boxed()).into()
    }

    async fn catch_up(&self) -> Micros {
        let started = self.store.steady_time();
        // The first poll to end may have been sent long ago, before the process was frozen.
        for _ in 0..2 {
            let refreshed = self.signals.refreshed.notified();
            self.wake();
            if !self.is_ready() && self.store.runtime().is_some() {
                refreshed.await;
            }
        }
        let last_poll = Micros(self.signals.last_poll.load(Ordering::Relaxed));
        self.store.steady_time().since(started).min(last_poll)
    }
}

/// Ends with the store's runtime.
async fn follow(store: Arc<ResilientStore>, overrides: Arc<Overrides>, signals: Arc<Signals>) {
    let now = || store.steady_time();
    store.connect().await;
    let mut last_used = now();
    loop {
        let asked = now();
        let current_from = match overrides.refresh(&store).await {
            Ok(time) => {
                store.set_time(time);
                asked
            }
            // During an outage the last overrides stay in force.
            Err(_) => now(),
        };
        // Whoever has wished for a poll meanwhile will do so again if this one was not enough.
        signals.wanted.notified().now_or_never();
        signals.last_poll.store(now().since(asked).0, Ordering::Relaxed);
        signals.current_until.store((current_from + CURRENT_FOR).0, Ordering::Release);
        signals.refreshed.notify_waiters();

        let is_wanted = timeout(POLL_INTERVAL, signals.wanted.notified()).await.is_ok();
        if signals.is_in_use.swap(false, Ordering::Relaxed) || is_wanted {
            last_used = now();
        } else if now() > last_used + IDLE_AFTER {
            signals.current_until.store(0, Ordering::Release);
            signals.wanted.notified().await;
        }
    }
}
