//! Charges limits, for the attribute, the layer and the direct call alike.
//!
//! Each `claim` gets its terms in `resolve`, and becomes a `counter_charge`. Those of one `stage` are charged together,
//! and `lifecycle` has what can happen to them afterwards.

mod claim;
mod counter_charge;
mod engine;
mod event;
mod lifecycle;
mod report;
mod resolve;
mod slots;
mod stage;
mod status;
mod threshold;

pub(crate) use self::claim::{Awaits, Claim, Claims};
pub(crate) use self::counter_charge::{CounterCharge, Level};
pub(crate) use self::engine::Engine;
pub use self::event::Event;
pub(crate) use self::event::Hook;
pub(crate) use self::lifecycle::{Amendments, Fate, Reservation};
pub(crate) use self::resolve::Resolved;
pub(crate) use self::slots::Slots;
pub(crate) use self::stage::{Decided, Denial};
pub(crate) use self::status::LimitStatus;
pub use self::threshold::ThresholdEvent;
pub(crate) use self::threshold::{NO_THRESHOLD_HOOK, ThresholdHook};
