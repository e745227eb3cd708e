//! The background work of a Redis store: following the nodes and the overrides.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::select;
use tokio::sync::Notify;

use super::Engine;
use crate::store::Store;
use crate::store::redis::{FIRST_CONNECT, patiently};

/// The poll is also a heartbeat, so that an idle instance notices an outage.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Upkeep {
    running: AtomicBool,
    ready: AtomicBool,
    changed: Notify,
}

impl Upkeep {
    pub(super) fn new(store: &Store) -> Self {
        let needless = store.redis().is_none();
        Self { running: needless.into(), ready: needless.into(), changed: Notify::new() }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Acquire)
    }

    fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Release);
        self.changed.notify_waiters();
    }
}

pub(super) fn start(engine: &Arc<Engine>) {
    if let (Ok(runtime), Some(redis)) =
        (tokio::runtime::Handle::try_current(), engine.store.redis())
        && !engine.upkeep.running.swap(true, Ordering::AcqRel)
    {
        let (running, topology) = (Running(Arc::downgrade(engine)), redis.follow_topology());
        runtime.spawn(async move {
            select(pin!(topology), pin!(running.follow_overrides())).await;
        });
    }
}

pub(super) async fn ready(engine: &Arc<Engine>) {
    loop {
        let changed = engine.upkeep.changed.notified();
        if engine.upkeep.is_ready() {
            return;
        }
        start(engine);
        changed.await;
    }
}

/// Holds the engine weakly, so that the work ends with the last limiter.
struct Running(Weak<Engine>);

impl Running {
    async fn follow_overrides(&self) -> Option<()> {
        {
            let engine = self.0.upgrade()?;
            let first = async {
                engine.store.redis()?.searched().await;
                engine.overrides.refresh(&engine.store).await.ok()
            };
            patiently(FIRST_CONNECT, first).await;
            engine.upkeep.set_ready(true);
        }
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let engine = self.0.upgrade()?;
            // During an outage the last overrides stay in force.
            let _ = engine.overrides.refresh(&engine.store).await;
        }
    }
}

/// A limiter may outlive the runtime that first used it. The next one starts the work again.
impl Drop for Running {
    fn drop(&mut self) {
        if let Some(engine) = self.0.upgrade() {
            engine.upkeep.running.store(false, Ordering::Release);
            engine.upkeep.set_ready(false);
        }
    }
}
