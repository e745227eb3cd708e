//! What an operator sees: the admin page and the metrics.

use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::ConnectInfo;
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::routing::get;
use axum::{BoxError, Router};
use metrics_exporter_prometheus::PrometheusBuilder;
use ratelimit_runtime::RateLimiter;

pub(crate) fn routes(limiter: &RateLimiter) -> Result<Router, BoxError> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(Router::new()
        .route("/metrics", get(async move || metrics.render()))
        .nest_service("/admin", limiter.admin_router(is_local)))
}

/// A real app checks a login here. The host's name matters too, since any site can point a name of
/// its own at 127.0.0.1.
fn is_local(parts: &Parts) -> bool {
    let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>();
    let host = parts.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    peer.is_some_and(|peer| peer.ip().is_loopback())
        && host.is_none_or(|host| ["localhost", "127.0.0.1"].contains(&host.host()))
        && !parts.headers.contains_key("x-forwarded-for")
}
