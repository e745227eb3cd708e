//! What a store must be able to do.

use std::future::ready;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

use super::document::Snapshot;
use super::job::{Delivery, Reply};
use super::{Exchange, Fault, Health};
use crate::algorithm::Op;
use crate::quantity::{Micros, Moment};

/// The provided methods suit a store in this process.
pub(crate) trait Store: Send + Sync {
    /// Applies `ops` as one, and at most once. They are on their way when this returns, ahead of
    /// any later ones, whether or not the reply is awaited.
    fn submit(&self, ops: &[Op], delivery: Delivery) -> Reply;

    fn exchange(&self, exchange: Exchange) -> BoxFuture<'_, Result<Snapshot, Fault>>;

    fn health(&self) -> Health;

    /// A monotonic time in this process, which passes as fast as the store's own.
    fn steady_time(&self) -> Moment;

    /// The runtime of a store that other processes use too. Background work goes there. A process that
    /// has forked since it built the limiter has none.
    fn runtime(&self) -> Option<&Handle> {
        None
    }

    /// How long it may stay silent before that is an outage.
    fn deadline(&self) -> Micros {
        Micros::ZERO
    }

    /// Ends when the first attempt to connect has, with or without success.
    fn connect(&self) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }

    /// Ends when the store has what it is owed by now, or after a deadline. `None` if that is nothing,
    /// or the store is out.
    fn deliveries(&self) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// Has each flush call `submit_the_rest`, again and again for as long as it waits.
    fn before_flush(&self, _submit_the_rest: Box<dyn Fn() + Send + Sync>) {}

    /// Ends when nothing is owed any more, or after a bounded wait.
    fn flush(&self) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }

    /// As `flush`, but it blocks the thread, and then ends all background work.
    fn close(&self) {}
}
