//! Takes units of busy counters from the shared store in advance, and admits from them here.
//!
//! docs/architecture.md has the rules that keep the cap exact. `algorithm/prefetches.lua` is the
//! store's side.

mod busy_counter;
mod demand;
mod prefetcher;
mod shortage;

pub(crate) use self::busy_counter::Unspent;
pub(crate) use self::prefetcher::Prefetcher;
pub(crate) use self::shortage::{Doubt, Shortages, is_doubtful};
