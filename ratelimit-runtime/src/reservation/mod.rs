//! Charges limits. The attribute, the layer and the direct call all come through a `reservation`.

mod charged;
mod claim;
mod engine;
mod event;
mod lifecycle;
mod slots;
mod stage;
mod status;

pub(crate) use self::claim::{Ask, Awaits, Call, Claim, Claims, Level, Want};
pub(crate) use self::engine::{Engine, EngineSettings};
pub use self::event::Event;
pub(crate) use self::event::{Context, Hook, Labels};
pub(crate) use self::lifecycle::{Amendments, Ending, Fate, Finished, Reservation};
pub(crate) use self::stage::Denial;
pub(crate) use self::status::LimitStatus;
