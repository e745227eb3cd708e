//! Takes HTTP requests through their limits.
//!
//! The outermost `service` gives each request a `state`, and finishes it with the response. In between, a
//! `layer` or a rewritten `handler` checks its `stage`, and keeps a `gate` until its response leaves.

mod body;
mod charge;
mod deferred;
mod extract;
mod gate;
mod grpc;
mod handler;
mod headers;
mod layer;
mod linger;
mod meter;
mod progress;
mod refusal;
mod responder;
mod service;
mod setup;
mod stage;
mod state;
mod tracker;
#[cfg(feature = "axum-extra")]
mod typed_path;

pub use self::charge::Charge;
pub(crate) use self::charge::settlement;
pub use self::extract::ClientIp;
pub(crate) use self::grpc::Protocol;
pub(crate) use self::handler::Parameter;
pub use self::handler::{Limited, Placeholder, call_it_with_the_unlimited_macro, respond};
pub use self::headers::HeaderStyle;
pub use self::layer::{RateLimit, RateLimitFuture, RateLimitLayer};
pub use self::refusal::{Exceeded, Refusal};
pub(crate) use self::responder::{NO_REQUEST, Responder};
pub use self::service::{ResponseFuture, WithLimiter};
pub(crate) use self::setup::Setup;
pub(crate) use self::tracker::Tracker;
