//! The builder's methods that say who the client is.

use std::fmt::Display;

use axum::BoxError;
use axum::http::request::Parts;

use super::Builder;
use crate::identity::{Caller, PeerAddress};

/// Who the client is.
impl Builder {
    /// Says whose an API key is, for `key = "api_key"`. `Ok(None)` is an unknown key, which falls
    /// to the next alternative; an error, or no answer in 5 s, is a 503.
    ///
    /// A caller is cached for 30 s, and stands in for lookups that fail for ten minutes. An unknown
    /// key is cached for 5 s, and each address gets 30 lookups a minute for those. Each lookup is a
    /// task of its own. An address has 16 at a time and all together 4,096, and after 30 failures in 5 s an address gets none.
    /// The cache holds up to 100,000 keys. A key that is over 4,096 bytes, or not UTF-8, is unknown without a lookup.
    ///
    /// This picks a budget. To authenticate the request with it too, extract the [`Caller`].
    pub fn verify_api_key<F, Fut>(mut self, verify: F) -> Self
    where
        F: Fn(String) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Caller>, BoxError>> + Send + 'static,
    {
        self.identity.lookup = Some(Box::new(move |key| Box::pin(verify(key))));
        self
    }

    /// Says who has an id, so that the [admin page](crate::RateLimiter::admin_router) can judge a customer by its
    /// own plan and quotas. Requests never call it.
    ///
    /// It gets whatever an operator searches for, so it may also find a customer by its email or its tenant's id.
    /// `Ok(None)` is nobody. After an error, or no answer in 5 s, the page says that it cannot know.
    ///
    /// ```
    /// use ratelimit_runtime::{Caller, RateLimiter};
    ///
    /// RateLimiter::in_memory().find_caller(|id| async move {
    ///     Ok((id == "ann").then(|| Caller::new(id).tenant("acme").plan("pro")))
    /// });
    /// ```
    pub fn find_caller<F, Fut>(mut self, find: F) -> Self
    where
        F: Fn(String) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Caller>, BoxError>> + Send + 'static,
    {
        self.identity.finder = Some(Box::new(move |id| Box::pin(find(id))));
        self
    }

    /// Reads API keys from this header instead of `X-API-Key`.
    pub fn api_key_header(mut self, name: impl Display) -> Self {
        self.identity.api_key_header = Some(name.to_string());
        self
    }

    /// Reads API keys from `Authorization: Bearer …` instead of `X-API-Key`.
    pub fn api_key_from_bearer(mut self) -> Self {
        self.identity.bearer = true;
        self
    }

    /// Believes the forwarding header as far as these addresses and ranges wrote it, reading from
    /// the right. A peer on a Unix socket is trusted too; `"unix"` also trusts such a hop further
    /// out.
    pub fn trusted_proxies(mut self, ranges: impl IntoIterator<Item: Display>) -> Self {
        self.identity.trusted_proxies.get_or_insert_default().extend(texts(ranges));
        self
    }

    /// Believes the last `hops` entries of the forwarding header, whoever the peer is. Use it
    /// only if nobody can reach the app without passing that many proxies. It needs no socket
    /// address, and 0 says that there is no proxy.
    pub fn trusted_hops(mut self, hops: usize) -> Self {
        self.identity.trusted_hops = Some(hops);
        self
    }

    /// The forwarding header that the trusted proxies write, if it is not `X-Forwarded-For`:
    /// `Forwarded`, `CF-Connecting-IP`, `Fly-Client-IP`.
    pub fn client_ip_header(mut self, name: impl Display) -> Self {
        self.identity.client_ip_header = Some(name.to_string());
        self
    }

    /// Says where the peer's address is, on a server that does not put it in `ConnectInfo`. Trusted
    /// proxies are followed from there.
    ///
    /// ```
    /// # use std::net::SocketAddr;
    /// #[derive(Clone)]
    /// struct Connection { remote: SocketAddr }
    ///
    /// ratelimit_runtime::RateLimiter::in_memory()
    ///     .peer_address(|parts| Some(parts.extensions.get::<Connection>()?.remote));
    /// ```
    pub fn peer_address<A: PeerAddress>(
        mut self,
        find: impl Fn(&Parts) -> Option<A> + Send + Sync + 'static,
    ) -> Self {
        self.identity.peer_source = Some(Box::new(move |parts| find(parts).map(A::into_ip)));
        self
    }

    /// Mixes this secret into the hash of every client, so that someone who can read Redis cannot
    /// confirm a guess at an address or email. Use 16 random bytes or more, the same on all
    /// instances. White space around it is ignored.
    ///
    /// Setting or changing it starts every client afresh, and overrides for single clients must be
    /// set again.
    pub fn key_secret(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.identity.key_secret = Some(secret.as_ref().trim_ascii().to_vec());
        self
    }

    /// How many leading bits of an IPv6 address make one client; 64 by default.
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.identity.ipv6_prefix = Some(bits);
        self
    }

    /// Never limits requests from these addresses and ranges.
    pub fn allow_ranges(mut self, ranges: impl IntoIterator<Item: Display>) -> Self {
        self.identity.allow_ranges.extend(texts(ranges));
        self
    }

    /// Never limits requests from the [`Caller`]s with these ids.
    pub fn allow_callers(mut self, ids: impl IntoIterator<Item: Display>) -> Self {
        self.identity.allow_callers.extend(texts(ids));
        self
    }

    /// Answers 403 to these addresses and ranges on every limited route, even if they are allowed.
    pub fn deny_ranges(mut self, ranges: impl IntoIterator<Item: Display>) -> Self {
        self.identity.deny_ranges.extend(texts(ranges));
        self
    }

    /// Answers 403 to the [`Caller`]s with these ids on every limited route, even if they are
    /// allowed.
    pub fn deny_callers(mut self, ids: impl IntoIterator<Item: Display>) -> Self {
        self.identity.deny_callers.extend(texts(ids));
        self
    }
}

fn texts(values: impl IntoIterator<Item: Display>) -> impl Iterator<Item = String> {
    values.into_iter().map(|value| value.to_string())
}
