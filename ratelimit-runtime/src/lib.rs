#![doc = include_str!("crate.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![allow(clippy::result_large_err, reason = "a refusal is a whole response, as in axum")]

mod activity;
#[cfg(feature = "admin")]
mod admin;
mod algorithm;
mod clock;
mod config;
mod digest;
mod error;
mod http;
mod identity;
mod limit;
mod limiter;
mod observe;
mod overrides;
mod quantity;
#[cfg(feature = "redis")]
mod redis_store;
mod reservation;
#[cfg(all(test, feature = "redis"))]
mod simulation;
mod store;
mod waiting;

/// Declares a [`Limit`] that handlers, layers and direct calls can share.
///
/// It takes the options of [`rate_limit`], except those that need a handler's arguments.
///
/// ```
/// use ratelimit_runtime::{Limit, limit, rate_limit};
///
/// static API: Limit = limit!(1000, per = "1h", name = "api");
///
/// #[rate_limit(use = API)]
/// async fn list() {}
///
/// #[rate_limit(use = API, cost = 50)]
/// async fn export() {}
/// ```
pub use ratelimit_macros::limit;
#[doc = include_str!("rate_limit.md")]
pub use ratelimit_macros::rate_limit;
/// The version of the redis crate that [`RateLimiter::redis_client`] takes.
#[cfg(feature = "redis")]
pub use redis;

pub use self::activity::TopClient;
pub use self::algorithm::Algorithm;
pub use self::config::Config;
pub use self::error::{Error, ErrorKind};
pub use self::http::{
    Charge, ClientIp, Exceeded, HeaderStyle, RateLimit, RateLimitFuture, RateLimitLayer, Refusal,
    ResponseFuture, WithLimiter,
};
pub use self::identity::{Caller, Key, PeerAddress, ToKey};
pub use self::limit::{Limit, LimitBuilder, OnStoreError, Quota};
#[cfg(feature = "utoipa")]
pub use self::limiter::TooManyRequests;
pub use self::limiter::{
    ActiveBan, Block, Builder, Check, Decision, LimitRef, MakeService, Override, Peek, RateLimiter,
    Usage,
};
pub use self::observe::Outcome;
pub use self::overrides::{ActiveBlock, ActiveOverride, Mode};
#[cfg(feature = "redis")]
pub use self::redis_store::Credentials;
pub use self::reservation::{Event, ThresholdEvent};
pub use self::store::{FaultSwitch, Health};

/// For generated code only. It changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use std::boxed::Box;

    pub use futures_util::future::BoxFuture;
    pub use inventory::submit;
    pub use ratelimit_macros::__rate_limit;
    pub use ratelimit_syntax::Unit;

    pub use crate::algorithm::{Algorithm, Ban, Calendar, Thresholds};
    pub use crate::http::{Limited, Placeholder, call_it_with_the_unlimited_macro, respond};
    pub use crate::identity::{AsCaller, ByDisplay, ByOptionalDisplay, ByToKey, KeyBy, as_caller};
    pub use crate::limit::{
        AsQuota, Budget, ChargeOn, Declaration, OnStoreError, OwnHeaders, Plan, Rule, Rules,
        Source, StatusSet, as_quota, count, is_among, plan_count, window,
    };
    pub use crate::limiter::{NoArguments, given, response};
    pub use crate::quantity::{Micros, Units};
}
