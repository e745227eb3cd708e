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
mod patience;
mod routes;
#[cfg(feature = "sentinel")]
mod sentinel;
mod target;
mod topology;
pub(crate) mod wire;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use self::job::{Failure, Job};
pub(crate) use self::patience::{FIRST_CONNECT, patiently};
use self::routes::Routes;
pub(crate) use self::target::{Target, Tls};
use self::wire::Prefix;
use super::shared::Reply;
use super::{Exchange, Fault, Health, Snapshot};
use crate::algorithm::{Check, Op, Readings};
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

    pub(super) async fn check(&self, check: &[Op]) -> Result<Reply, Fault> {
        match self.submit(check.into()).await {
            Ok(readings) => Ok(Reply { readings, apart: false }),
            Err(Failure::Fault(fault)) => Err(fault),
            Err(Failure::Apart) => {
                Ok(Reply { readings: Box::pin(apart::check(self, check)).await?, apart: true })
            }
        }
    }

    /// For ops on one key, which are never apart. Sends at once.
    pub(super) fn send(
        &self,
        check: Check,
    ) -> impl Future<Output = Result<Readings, Fault>> + use<> {
        self.submit(check).map(|reply| reply.map_err(Failure::into_fault))
    }

    pub(super) async fn exchange(&self, exchange: Exchange) -> Result<Snapshot, Fault> {
        let (job, reply) = Job::exchange(exchange);
        self.0.submit(job);
        reply.await.map_err(Failure::into_fault)
    }

    pub(super) fn health(&self) -> Health {
        self.0.monitor.current()
    }

    fn submit(&self, check: Check) -> impl Future<Output = Result<Readings, Failure>> + use<> {
        let (job, reply) = Job::check(check);
        self.0.submit(job);
        reply
    }
}
