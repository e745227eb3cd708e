//! Other limiters, each set up as its own documentation shows. `count` is per minute.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{self, HeaderValue, StatusCode};
use axum::response::Response;
use axum::routing::get;
use peer_redis::aio::MultiplexedConnection;
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::KeyExtractor;
use tower_governor::{GovernorError, GovernorLayer};
use tower_rate_limit_redis::{KeyResolver, RateLimitLayer};

use crate::subject::{Make, key, make};

const MINUTE: Duration = Duration::from_mins(1);

fn plain() -> Router {
    Router::new().route("/", get(async || "ok"))
}

async fn connect(url: String) -> MultiplexedConnection {
    peer_redis::Client::open(url).unwrap().get_multiplexed_async_connection().await.unwrap()
}

fn verdict(allowed: bool) -> Result<&'static str, StatusCode> {
    if allowed { Ok("ok") } else { Err(StatusCode::TOO_MANY_REQUESTS) }
}

pub(crate) fn no_limiter() -> Make {
    make(async |_| plain())
}

pub(crate) fn tower_rate_limit_redis(count: u16) -> Make {
    #[derive(Clone)]
    struct ByAddress;
    impl KeyResolver for ByAddress {
        type Key = String;
        type ErrorBody = Body;
        fn key<T>(&self, request: &http::Request<T>) -> Result<String, Response> {
            Ok(key(request.headers(), request.extensions()))
        }
    }
    make(move |url| async move {
        let layer = RateLimitLayer::builder()
            .conn(connect(url).await)
            .key_resolver(ByAddress)
            .capacity(count)
            .emission_interval(MINUTE / count.into())
            .timeout(Duration::from_millis(300))
            .build();
        plain().route_layer(layer)
    })
}

/// Its Redis store cannot be used in its layer, so the handler calls it.
pub(crate) fn throttle_kit(count: u16) -> Make {
    make(move |url| async move {
        let backend = throttle_kit::RedisBackend::connect(&url).await.unwrap();
        let quota = throttle_kit::Quota::per_minute(count.into());
        let limiter = std::sync::Arc::new(throttle_kit::RateLimiter::new(quota, backend));
        let handler = async move |request: Request| {
            let key = key(request.headers(), request.extensions());
            verdict(limiter.check(&key).await.allowed)
        };
        Router::new().route("/", get(handler))
    })
}

/// A fixed window by hand: `INCR`, `EXPIRE` for a new key, and `TTL` for the reset header.
pub(crate) fn recipe(count: u16) -> Make {
    make(move |url| async move {
        // A peer's last request can land after the flush, and leave a time under the same key.
        let mut redis = connect(format!("{url}/1")).await;
        let handler = async move |request: Request| {
            let key = key(request.headers(), request.extensions());
            let used: u64 =
                peer_redis::cmd("INCR").arg(&key).query_async(&mut redis).await.unwrap();
            if used == 1 {
                peer_redis::cmd("EXPIRE").arg(&key).arg(60).exec_async(&mut redis).await.unwrap();
            }
            let ttl: i64 = peer_redis::cmd("TTL").arg(&key).query_async(&mut redis).await.unwrap();
            ([("x-ratelimit-reset", ttl)], verdict(used <= count.into()))
        };
        Router::new().route("/", get(handler))
    })
}

pub(crate) fn tower_governor(count: u16) -> Make {
    make(move |_| async move {
        let mut builder = GovernorConfigBuilder::default();
        let builder = builder.period(MINUTE / count.into()).burst_size(count.into());
        plain().layer(GovernorLayer::new(builder.use_headers().finish().unwrap()))
    })
}

pub(crate) fn tower_governor_by_header(count: u16) -> Make {
    #[derive(Clone)]
    struct ByHeader;
    impl KeyExtractor for ByHeader {
        type Key = HeaderValue;
        fn extract<T>(&self, request: &http::Request<T>) -> Result<HeaderValue, GovernorError> {
            request.headers().get("x-api-key").cloned().ok_or(GovernorError::UnableToExtractKey)
        }
    }
    make(move |_| async move {
        let mut builder = GovernorConfigBuilder::default().key_extractor(ByHeader);
        let builder = builder.period(MINUTE / count.into()).burst_size(count.into());
        plain().layer(GovernorLayer::new(builder.use_headers().finish().unwrap()))
    })
}
