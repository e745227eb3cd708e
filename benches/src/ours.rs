//! Our limiter, with its default settings.

use axum::Router;
use axum::handler::Handler;
use axum::routing::get;
use ratelimit_runtime::{Block, Builder, Caller, RateLimiter, rate_limit};

use crate::ledger::Ledger;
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
    ledger: Ledger,
    keyed: bool,
    is_layered: bool,
    blocks: u32,
    /// Given the URL of Redis, unless it is to count in memory.
    limiter: fn(Option<&str>) -> Builder,
}

impl Ours {
    /// After each round, the limit with this name is checked against what was admitted.
    pub(crate) fn handler<T: 'static>(limit: &'static str, handler: impl Handler<T, ()>) -> Self {
        Self::router(limit, Router::new().route("/", get(handler)))
    }

    pub(crate) fn router(limit: &'static str, router: Router) -> Self {
        Self {
            router,
            ledger: Ledger::of(limit),
            keyed: false,
            is_layered: false,
            blocks: 0,
            limiter,
        }
    }

    /// A thousand a minute for each address.
    pub(crate) fn plain() -> Self {
        Self::handler("thousand", thousand)
    }

    /// The plain limit, which is sent the same requests as this one.
    pub(crate) fn baseline(&self) -> Self {
        if self.is_layered {
            return Self::handler("thousand_by_header", thousand_by_header).layered_by_header();
        }
        Self { keyed: self.keyed, ..Self::plain() }
    }

    /// Each admitted request leaves so many units charged.
    pub(crate) fn leaving(self, units: u64) -> Self {
        Self { ledger: Ledger { units, ..self.ledger }, ..self }
    }

    pub(crate) fn by_caller(self, caller: fn(u32) -> Caller) -> Self {
        Self { ledger: Ledger { caller: Some(caller), ..self.ledger }, ..self }
    }

    pub(crate) fn with_api_keys(self) -> Self {
        Self { keyed: true, ..self.by_caller(Caller::new) }
    }

    /// Installed with `.layer(limiter)`, for a limit that counts by `X-Api-Key`.
    pub(crate) fn layered_by_header(self) -> Self {
        Self { is_layered: true, keyed: true, ..self.by_caller(Caller::new) }
    }

    pub(crate) fn with_limiter(self, limiter: fn(Option<&str>) -> Builder) -> Self {
        Self { limiter, ..self }
    }

    /// Blocks so many ranges, callers and tenants, of which none sends a request.
    pub(crate) fn with_blocks(self, blocks: u32) -> Self {
        Self { blocks, ..self }
    }

    pub(crate) fn on(&self, store: Store) -> Make {
        let ours = self.clone();
        make(move |url| {
            let Self { router, ledger, keyed, is_layered, blocks, limiter } = ours.clone();
            let builder = match store {
                Store::Redis => limiter(Some(&url)),
                Store::RedisBehindProxy => limiter(Some(&url)).trusted_hops(1),
                Store::Memory => limiter(None),
            };

            let limiter = builder.build().unwrap();
            async move {
                for number in 0..blocks {
                    let block = match number % 10 {
                        0 => Block::caller(number),
                        1 => Block::tenant(number),
                        _ => Block::range(std::net::Ipv4Addr::from_bits(0xc612_0000 + 2 * number)),
                    };
                    limiter.block(block).await.unwrap();
                }
                let router = if is_layered { router.layer(limiter.clone()) } else { router };
                Subject { router, limiter: Some(limiter), ledger: Some(ledger), keyed, is_layered }
            }
        })
    }
}

pub(crate) fn limiter(url: Option<&str>) -> Builder {
    with_hooks(url.map_or_else(RateLimiter::in_memory, RateLimiter::redis))
}

pub(crate) fn with_hooks(builder: Builder) -> Builder {
    builder.verify_api_key(async |key| Ok(Some(Caller::new(key)))).on_threshold(|_| {})
}

#[rate_limit(100, per = "60s", name = "hundred")]
pub(crate) async fn hundred() -> &'static str {
    "ok"
}

#[rate_limit(1000, per = "60s", name = "thousand")]
async fn thousand() -> &'static str {
    "ok"
}

#[rate_limit(1_000_000_000, per = "60s", name = "billion")]
pub(crate) async fn billion() -> &'static str {
    "ok"
}

#[rate_limit(100, per = "60s", key = "header(x-api-key)", name = "hundred_by_header")]
pub(crate) async fn hundred_by_header() -> &'static str {
    "ok"
}

#[rate_limit(1000, per = "60s", key = "header(x-api-key)", name = "thousand_by_header")]
pub(crate) async fn thousand_by_header() -> &'static str {
    "ok"
}

#[rate_limit(1_000_000_000, per = "60s", key = "header(x-api-key)", name = "billion_by_header")]
pub(crate) async fn billion_by_header() -> &'static str {
    "ok"
}
