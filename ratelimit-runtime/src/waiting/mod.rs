//! Direct calls that wait for their limits.
//!
//! Each `waiter` joins one of the `queues`, whose `leader` asks the store.

mod leader;
mod queues;
mod waiter;

pub(crate) use self::waiter::Waiters;
