//! The handle that an app holds, and what it can do with it besides serving requests.

mod bans;
mod block;
mod builder;
mod builder_identity;
mod check;
mod decision;
mod handle;
mod identity_settings;
mod install;
mod memory_cap;
#[cfg(any(feature = "aide", feature = "utoipa"))]
mod openapi;
mod operate;
mod overrides;
mod peek;
mod stores;
mod top;
mod unlimited;
mod usage;

pub use self::bans::ActiveBan;
pub use self::block::Block;
pub use self::builder::Builder;
pub(crate) use self::builder::StoreChoice;
pub use self::check::Check;
pub use self::decision::Decision;
pub use self::handle::RateLimiter;
pub use self::install::MakeService;
#[cfg(feature = "utoipa")]
pub use self::openapi::TooManyRequests;
pub use self::operate::LimitRef;
pub use self::overrides::Override;
pub use self::peek::Peek;
pub use self::unlimited::{NoArguments, given, response};
pub use self::usage::Usage;
