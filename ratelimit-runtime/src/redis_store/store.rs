//! Redis as a [`Store`].

use std::future::ready;
use std::sync::Arc;

use futures_util::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::connection::connect_each;
use super::flush::{deliver, flush, flush_at_thread_exit, flush_blocking};
use super::io_thread::IoThread;
use super::node::Common;
use super::router::Router;
use super::submission::{Payload, Submission};
use super::topology::Topology;
use super::{Connector, Settings, Target};
use crate::algorithm::Op;
use crate::clock::Clock;
use crate::error::Error;
use crate::quantity::{Micros, Moment};
use crate::store::{Delivery, Exchange, Fault, Health, Outbox, Reply, Snapshot, Store};

pub(crate) struct RedisStore {
    router: Arc<Router>,
    thread: IoThread,
    clock: Clock,
    /// Until the first attempt to connect takes it.
    topology: Mutex<Option<Topology>>,
}

impl RedisStore {
    pub(crate) fn new(
        target: Target,
        connector: Connector,
        settings: Settings,
        outbox: Outbox,
    ) -> Result<Self, Error> {
        let topology = target.topology(&connector.tls)?;
        let thread = IoThread::spawn(&connector)?;
        let common = Common { settings, connector, outbox, is_cluster: topology.is_cluster() };
        let (new_nodes, nodes) = mpsc::unbounded_channel();
        let router = Router::new(common, new_nodes);
        thread.runtime.spawn(connect_each(Arc::clone(&router), nodes));
        if thread.is_running() {
            flush_at_thread_exit(&router);
        }
        let clock = Clock::starting_at(thread.now());
        Ok(Self { router, thread, clock, topology: Mutex::new(Some(topology)) })
    }

    /// A forked process has no thread for Redis, so there this reports an outage that never ends.
    fn has_forked(&self) -> bool {
        const CAUSE: &str =
            "the process has forked since `build()`; build the limiter after the fork";
        let has_forked = !self.thread.is_in_this_process();
        if has_forked {
            self.router.monitor.update(|| Health::Unavailable { cause: CAUSE.to_owned() });
            self.router.monitor.note_wrong_setting(Some(CAUSE));
        }
        has_forked
    }
}

impl Store for RedisStore {
    fn submit(&self, ops: &[Op], delivery: Delivery) -> Reply {
        if self.has_forked() {
            return Reply::Ready(Err(Fault::Outage));
        }
        let Some((job, reply)) = self.router.common.outbox.job(ops, delivery) else {
            return Reply::OVERLOAD;
        };
        let mut submitted = self.thread.now();
        if let Delivery::Continued(waited) = delivery {
            submitted = submitted.checked_sub(waited.into()).unwrap_or(submitted);
        }
        self.router.submit(Submission::new(Payload::Job(job), submitted));
        reply
    }

    fn exchange(&self, exchange: Exchange) -> BoxFuture<'_, Result<Snapshot, Fault>> {
        if self.has_forked() {
            return Box::pin(ready(Err(Fault::Outage)));
        }
        let (sender, snapshot) = oneshot::channel();
        self.router.note_activity(self.thread.now());
        let payload = Payload::Exchange(Box::new((exchange, Some(sender))));
        self.router.submit(Submission::new(payload, self.thread.now()));
        Box::pin(async { snapshot.await.map_err(|_| Fault::Outage) })
    }

    fn health(&self) -> Health {
        self.has_forked();
        self.router.monitor.current()
    }

    fn steady_time(&self) -> Moment {
        self.clock.at(self.thread.now())
    }

    fn before_flush(&self, submit_the_rest: Box<dyn Fn() + Send + Sync>) {
        self.router.before_flush.get_or_init(|| submit_the_rest);
    }

    fn runtime(&self) -> Option<&Handle> {
        (!self.has_forked()).then_some(&self.thread.runtime)
    }

    fn deadline(&self) -> Micros {
        self.router.common.settings.deadline.into()
    }

    fn connect(&self) -> BoxFuture<'_, ()> {
        if let Some(topology) = self.topology.lock().take() {
            self.thread.runtime.spawn(topology.follow(Arc::clone(&self.router)));
            self.thread.runtime.spawn(Arc::clone(&self.router).send_heartbeats());
        }
        Box::pin(self.router.monitor.connected())
    }

    fn deliveries(&self) -> Option<BoxFuture<'static, ()>> {
        let outbox = &self.router.common.outbox;
        if outbox.len() == 0 || self.health().is_outage() {
            return None;
        }
        let delivering = self.runtime()?.spawn(deliver(Arc::clone(&self.router), outbox.issued()));
        Some(Box::pin(async { drop(delivering.await) }))
    }

    fn flush(&self) -> BoxFuture<'_, ()> {
        // On the I/O thread, whose timers work whatever the app's runtime is.
        let flushing = self.runtime().map(|runtime| runtime.spawn(flush(Arc::clone(&self.router))));
        Box::pin(async { drop(OptionFuture::from(flushing).await) })
    }

    fn close(&self) {
        if self.thread.is_in_this_process() && self.thread.is_running() {
            flush_blocking(&self.router);
            self.thread.stop();
        }
    }
}
