//! Changes that need no deploy: overrides of limits, and blocks.

mod active;
mod blocks;
mod document;
mod edit;
mod mode;
mod poller;

pub use self::active::ActiveOverride;
pub(crate) use self::active::{Amount, Overrides};
pub use self::blocks::ActiveBlock;
pub(crate) use self::blocks::{Blocked, StoredBlock};
pub(crate) use self::document::{StoredOverride, Subject};
pub(crate) use self::edit::{Edit, Edited, Entry, Expected, Version};
pub use self::mode::Mode;
pub(crate) use self::poller::Poller;
