//! Takes HTTP requests through their limits.
//!
//! The outermost `service` starts a `state` for each request, and finishes it with the response.
//! In between, a `layer` or a rewritten `handler` takes the request through a `gate`.

mod ask;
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
mod refusal;
mod responder;
mod service;
mod setup;
mod stage;
mod state;
mod tracker;

pub use self::charge::Charge;
pub(crate) use self::charge::settlement;
pub use self::extract::ClientIp;
pub use self::handler::{CallItThroughARouter, Limited, respond};
pub use self::headers::HeaderStyle;
pub use self::layer::{RateLimit, RateLimitLayer};
pub use self::refusal::{Exceeded, Refusal};
pub(crate) use self::responder::Responder;
pub use self::service::{ResponseFuture, WithLimiter};
pub(crate) use self::setup::Setup;
pub(crate) use self::tracker::Tracker;
