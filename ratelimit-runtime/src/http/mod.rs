//! Everything that knows of axum's requests and responses.
//!
//! `install` starts a `visit` for each request. A `layer` or a rewritten `handler` takes it
//! through a `gate`, which answers with a `refusal` or adds `headers` on the way out.

mod admin;
mod body;
mod charge;
mod gate;
mod handler;
mod headers;
mod install;
mod layer;
#[cfg(any(feature = "aide", feature = "utoipa"))]
mod openapi;
mod refusal;
mod stage;
mod visit;

pub use self::charge::Charge;
pub use self::handler::{Arguments, Limited, respond};
pub use self::headers::HeaderStyle;
pub use self::install::{MakeService, WithLimiter};
pub use self::layer::{RateLimit, RateLimitLayer};
#[cfg(feature = "utoipa")]
pub use self::openapi::TooManyRequests;
pub use self::refusal::Refusal;
pub(crate) use self::refusal::Responder;
