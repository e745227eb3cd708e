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
mod resilient;
mod shared;
mod switch;
mod wakeups;
mod watcher;

pub(crate) use self::debit::{Amendment, Debit};
#[cfg(feature = "redis")]
pub(crate) use self::document::Snapshot;
pub(crate) use self::document::{BAN_PAGES, Documents, Exchange, PageSwap, Revision};
pub(crate) use self::fault::Fault;
pub use self::health::Health;
#[cfg(feature = "redis")]
pub(crate) use self::health::Monitor;
#[cfg(feature = "redis")]
pub(crate) use self::interface::Store;
pub(crate) use self::job::Outbox;
#[cfg(feature = "redis")]
pub(crate) use self::job::{Delivery, Job, Permit, Reply};
pub(crate) use self::memory::{Capacity, MemoryStore};
pub(crate) use self::origin::Origin;
pub(crate) use self::resilient::ResilientStore;
pub(crate) use self::shared::{CheckOptions, LocalCapacity, Unanswered};
pub use self::switch::FaultSwitch;
pub(crate) use self::switch::SwitchedStore;
pub(crate) use self::watcher::Watcher;
