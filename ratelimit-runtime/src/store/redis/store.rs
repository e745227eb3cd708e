//! Redis as a [`Store`].

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::connector::Connector;
use super::flush::{flush, flush_at_thread_exit, flush_blocking};
use super::io_thread::IoThread;
use super::node::{Common, Dispatcher};
use super::router::Router;
use super::submission::{Submission, Work};
use super::topology::Topology;
use super::{Settings, Target};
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
        let router =
            Router::new(Common { settings, connector, outbox, is_cluster: topology.is_cluster() });
        if thread.is_running() {
            flush_at_thread_exit(&router);
        }
        let clock = Clock::starting_at(thread.now());
        Ok(Self { router, thread, clock, topology: Mutex::new(Some(topology)) })
    }
}

impl Store for RedisStore {
    fn submit(&self, ops: &[Op], delivery: Delivery) -> Reply {
        let Some((job, reply)) = self.router.common().outbox.job(ops, delivery) else {
            return Reply::OVERLOAD;
        };
        let mut submitted = self.thread.now();
        if let Delivery::Continued(waited) = delivery {
            submitted = submitted.checked_sub(waited.into()).unwrap_or(submitted);
        }
        self.router.submit(Submission::new(Work::Job(job), submitted));
        reply
    }

    fn exchange(&self, exchange: Exchange) -> BoxFuture<'_, Result<Snapshot, Fault>> {
        let (sender, snapshot) = oneshot::channel();
        self.router.note_activity(self.thread.now());
        let work = Work::Exchange(Box::new((exchange, Some(sender))));
        self.router.submit(Submission::new(work, self.thread.now()));
        Box::pin(async { snapshot.await.map_err(|_| Fault::Outage) })
    }

    fn health(&self) -> Health {
        self.router.monitor.current()
    }

    fn steady_time(&self) -> Moment {
        self.clock.at(self.thread.now())
    }

    fn before_flush(&self, submit_the_rest: Box<dyn Fn() + Send + Sync>) {
        self.router.before_flush.get_or_init(|| submit_the_rest);
    }

    fn runtime(&self) -> Option<&Handle> {
        Some(&self.thread.runtime)
    }

    fn deadline(&self) -> Micros {
        self.router.common().settings.deadline.into()
    }

    fn connect(&self) -> BoxFuture<'_, ()> {
        if let Some(topology) = self.topology.lock().take() {
            self.thread.runtime.spawn(Arc::clone(&self.router).follow(topology));
            self.thread.runtime.spawn(Arc::clone(&self.router).send_heartbeats());
        }
        Box::pin(self.router.monitor.connected())
    }

    fn flush(&self) -> BoxFuture<'_, ()> {
        // On the I/O thread, whose timers work whatever the app's runtime is.
        let flushing = self.thread.runtime.spawn(flush(Arc::clone(&self.router)));
        Box::pin(async { drop(flushing.await) })
    }

    fn close(&self) {
        if self.thread.is_running() {
            flush_blocking(&self.router);
            self.thread.stop();
        }
    }
}
