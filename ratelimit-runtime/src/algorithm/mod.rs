//! What can be done to a counter, and what it answers.
//!
//! `counter`, `log`, `bucket`, `low_water`, `ban`, `thresholds` and `turn` each exist in Rust, for the memory store, and in
//! Lua, for Redis. The tests hold both twins to one naive model.

mod ban;
mod bucket;
mod calendar;
mod counter;
mod key;
mod log;
mod low_water;
mod op;
mod period;
mod terms;
mod thresholds;
mod turn;

pub use self::ban::Ban;
pub use self::calendar::Calendar;
pub(crate) use self::counter::Counter;
#[cfg(feature = "redis")]
pub(crate) use self::key::Tag;
pub(crate) use self::key::{BudgetTag, CounterKey};
pub(crate) use self::op::{
    Action, Op, Ops, Prefetch, Reading, Readings, Receipt, Verdict, is_refused, reversals, steps,
};
pub(crate) use self::period::Period;
pub use self::terms::Algorithm;
pub(crate) use self::terms::Terms;
pub use self::thresholds::Thresholds;
pub(crate) use self::turn::{Ticket, TurnStep};

/// The Lua twins. Redis runs a script's whole text for each call, so they are set up only by a call
/// to `load_counter`, which gives `make_counter`.
#[cfg(feature = "redis")]
pub(crate) const LUA: &str = concat!(
    "local function load_counter()\n",
    include_str!("log.lua"),
    include_str!("bucket.lua"),
    include_str!("low_water.lua"),
    include_str!("ban.lua"),
    include_str!("prefetches.lua"),
    include_str!("turn.lua"),
    include_str!("thresholds.lua"),
    include_str!("details.lua"),
    include_str!("counter.lua"),
    "return make_counter end\n",
);
