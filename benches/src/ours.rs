//! Our limiter, with its default settings.

use axum::Router;
use axum::handler::Handler;
use axum::routing::get;
use ratelimit_runtime::{Builder, Caller, RateLimiter, rate_limit};

use crate::subject::{Make, Subject, make};

#[derive(Clone, Copy)]
pub(crate) enum Store {
    Redis,
    /// The client's address is in `X-Forwarded-For`.
    RedisBehindProxy,
    Memory,
}

#[derive(Clone)]
pub(crate) struct Ours {
    router: Router,
    ledger: Option<&'static str>,
    keyed: bool,
}

impl Ours {
    pub(crate) fn handler<T: 'static>(handler: impl Handler<T, ()>) -> Self {
        Self::router(Router::new().route("/", get(handler)))
    }

    pub(crate) fn router(router: Router) -> Self {
        Self { router, ledger: None, keyed: false }
    }

    /// After each round, the limit with this name is checked against what was admitted.
    pub(crate) fn audited(self, limit: &'static str) -> Self {
        Self { ledger: Some(limit), ..self }
    }

    /// Another handler, which is sent the same requests.
    pub(crate) fn with_handler<T: 'static>(&self, handler: impl Handler<T, ()>) -> Self {
        Self { keyed: self.keyed, ..Self::handler(handler) }
    }

    pub(crate) fn with_api_keys(self) -> Self {
        Self { keyed: true, ..self }
    }

    pub(crate) fn on(&self, store: Store) -> Make {
        let ours = self.clone();
        make(move |url| {
            let Self { router, ledger, keyed } = ours.clone();
            let builder: Builder = match store {
                Store::Redis => RateLimiter::redis(url),
                Store::RedisBehindProxy => RateLimiter::redis(url).trusted_hops(1),
                Store::Memory => RateLimiter::in_memory(),
            };
            let builder = builder.verify_api_key(async |key| Ok(Some(Caller::new(key))));
            std::future::ready(Subject {
                router,
                limiter: Some(builder.build().unwrap()),
                ledger,
                keyed,
            })
        })
    }
}

#[rate_limit(100, per = "60s", name = "hundred")]
pub(crate) async fn hundred() -> &'static str {
    "ok"
}

#[rate_limit(1000, per = "60s", name = "thousand")]
pub(crate) async fn thousand() -> &'static str {
    "ok"
}

#[rate_limit(60_000, per = "60s", name = "roomy")]
pub(crate) async fn roomy() -> &'static str {
    "ok"
}
