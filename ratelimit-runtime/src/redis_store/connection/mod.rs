//! Serves the queue of one node.
//!
//! Its `task` keeps it connected. A `session` lasts as long as one connection, and sends all that is
//! waiting as one `batch`.

mod batch;
mod cross_slot;
mod pacing;
mod retry;
mod self_test;
mod server;
mod session;
mod task;

pub(crate) use self::task::connect_each;
