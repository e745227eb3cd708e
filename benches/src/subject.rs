//! Something to measure: a router, behind one limiter or none.

use std::net::{IpAddr, SocketAddr};

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{Extensions, HeaderMap};
use futures_util::future::BoxFuture;
use ratelimit_runtime::RateLimiter;

use crate::ledger::Ledger;

pub(crate) struct Subject {
    pub(crate) router: Router,
    /// Ours wraps the router, as `make_service` does.
    pub(crate) limiter: Option<RateLimiter>,
    pub(crate) ledger: Option<Ledger>,
    /// Requests carry an API key.
    pub(crate) keyed: bool,
    /// The router has our limiter as a layer, so nothing wraps it.
    pub(crate) is_layered: bool,
}

impl From<Router> for Subject {
    fn from(router: Router) -> Self {
        Self { router, limiter: None, ledger: None, keyed: false, is_layered: false }
    }
}

/// Makes a fresh subject for the Redis at a URL.
pub(crate) type Make = Box<dyn Fn(String) -> BoxFuture<'static, Subject>>;

pub(crate) fn make<F>(subject: impl Fn(String) -> F + 'static) -> Make
where
    F: Future<Output: Into<Subject>> + Send + 'static,
{
    Box::new(move |url| Box::pin(futures_util::FutureExt::map(subject(url), Into::into)))
}

pub(crate) fn address(client: u32) -> IpAddr {
    IpAddr::from((0x0a00_0000 + client).to_be_bytes())
}

/// The peers' key. Over HTTP all connections come from loopback, so a header names the client.
pub(crate) fn key(headers: &HeaderMap, extensions: &Extensions) -> String {
    let header = headers.get("x-forwarded-for").or_else(|| headers.get("x-api-key"));
    match (header, extensions.get::<ConnectInfo<SocketAddr>>()) {
        (Some(forwarded), _) => forwarded.to_str().unwrap().to_owned(),
        (None, peer) => peer.unwrap().ip().to_string(),
    }
}
