//! Where counters live. Nothing here knows of HTTP.

mod debit;
mod document;
mod fallback;
mod fault;
mod health;
mod interface;
mod job;
mod memory;
mod origin;
mod prefetch;
#[cfg(feature = "redis")]
pub(crate) mod redis;
mod refusals;
mod resilient;
mod shared;
mod shared_check;
mod switch;
mod table;
mod wakeups;

pub(crate) use self::debit::{Amendment, Debit};
pub(crate) use self::document::{Documents, Exchange, Revision, Snapshot};
pub(crate) use self::fault::Fault;
pub use self::health::Health;
pub(crate) use self::interface::Store;
pub(crate) use self::job::{Delivery, Outbox, Reply};
pub(crate) use self::memory::MemoryStore;
pub(crate) use self::origin::Origin;
pub(crate) use self::resilient::ResilientStore;
pub(crate) use self::shared::LocalCapacity;
pub(crate) use self::shared_check::CheckOptions;
pub use self::switch::FaultSwitch;
pub(crate) use self::switch::SwitchedStore;
pub(crate) use self::table::Capacity;
