//! Counters in Redis.
//!
//! A check becomes a `job`, which `routes` hands to the `lane` of its key's node. The lane sends
//! the jobs that are waiting together as one `flight` of script calls, packed by `wire`.

mod apart;
#[cfg(feature = "cluster")]
mod cluster;
mod flight;
mod job;
mod lane;
mod node;
mod patience;
mod queue;
mod routes;
#[cfg(feature = "sentinel")]
mod sentinel;
mod session;
mod target;
mod topology;
pub(crate) mod wire;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use self::job::Work;
pub(crate) use self::patience::{FIRST_CONNECT, patiently};
use self::routes::Routes;
pub(crate) use self::target::{Target, Tls};
use self::wire::Prefix;
use super::{Exchange, Fault, Health, Pending, Snapshot};
use crate::algorithm::Check;
use crate::error::Error;

pub(crate) struct Settings {
    pub(crate) prefix: Prefix,
    pub(crate) deadline: Duration,
    /// How many checks may wait for one node.
    pub(crate) queue: usize,
}

pub(crate) struct RedisStore(Arc<Routes>);

impl RedisStore {
    pub(crate) fn new(target: Target, tls: &Tls, settings: Settings) -> Result<Self, Error> {
        Ok(Self(Routes::new(target.topology(tls)?, settings)))
    }

    /// Finds the nodes, and keeps following them until the future is dropped.
    pub(crate) fn follow_topology(&self) -> impl Future<Output = ()> + use<> {
        Routes::follow(Arc::clone(&self.0))
    }

    /// Ends when the first search for the nodes has, with or without success.
    pub(crate) async fn searched(&self) {
        self.0.searched().await;
    }

    pub(super) fn send(&self, check: Check) -> Pending {
        self.0.send(check)
    }

    pub(super) async fn exchange(&self, exchange: Exchange) -> Result<Snapshot, Fault> {
        let (sender, receiver) = oneshot::channel();
        self.0.submit(Work::Exchange(exchange, sender).into());
        receiver.await.map_err(|_| Fault::Outage)
    }

    pub(super) fn health(&self) -> Health {
        self.0.monitor.current()
    }
}
