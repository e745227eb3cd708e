//! The handle that an app holds, and what it can do with it besides serving requests.

mod builder;
mod decision;
mod direct;
mod operate;

use std::fmt;
use std::sync::Arc;

pub use self::builder::Builder;
use self::builder::StoreChoice;
pub use self::decision::Decision;
pub use self::direct::{Check, LimitRef};
pub use self::operate::Override;
use crate::engine::Engine;
use crate::http::Responder;
use crate::identity::Identities;
#[cfg(feature = "redis")]
use crate::store::redis::Target;
use crate::store::{FaultSwitch, Health};

/// A store and the settings that all limits share. Clones are cheap and share everything; two
/// limiters that were built apart share nothing but what is in their Redis.
///
/// Install it with [`make_service`](Self::make_service), or as a tower layer with
/// `.layer(limiter.clone())`. Once installed it is also an extractor.
#[derive(Clone)]
pub struct RateLimiter(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// `None` if the limiter is disabled.
    pub(crate) engine: Option<Arc<Engine>>,
    pub(crate) identities: Identities,
    pub(crate) responder: Responder,
}

impl RateLimiter {
    /// Counts in Redis or Valkey, for all instances together.
    ///
    /// | URL | Feature |
    /// |---|---|
    /// | `redis://user:password@host:6379/0` | |
    /// | `redis+unix:///run/redis.sock?db=0&user=name&pass=password` | |
    /// | `redis+cluster://user:password@host1:7000,host2:7000` | `cluster` |
    /// | `redis+sentinel://user:password@host1:26379,host2:26379/mymaster/0` | `sentinel` |
    /// | `rediss://…`, `rediss+cluster://…`, `rediss+sentinel://…` | also `tls` |
    ///
    /// Sentinels that need a login of their own take `?sentinel_username=…&sentinel_password=…`.
    #[cfg(feature = "redis")]
    pub fn redis(url: impl Into<String>) -> Builder {
        Builder::new(StoreChoice::Redis(Target::Url(url.into())))
    }

    /// Counts in the Redis of the app's own client, over a connection of the limiter's own.
    #[cfg(feature = "redis")]
    pub fn redis_client(client: redis::Client) -> Builder {
        Builder::new(StoreChoice::Redis(Target::Client(Box::new(client))))
    }

    /// Counts in this process, so each instance admits the whole limit. Its clock follows
    /// `tokio::time::pause`.
    pub fn in_memory() -> Builder {
        Builder::new(StoreChoice::Memory)
    }

    /// For tests: counts in this process, but meets an outage as with Redis while `switch` says so.
    pub fn with_fault_switch(switch: &FaultSwitch) -> Builder {
        Builder::new(StoreChoice::Switched(switch.clone()))
    }

    /// For tests: allows everything, and needs neither a peer address nor a verifier.
    pub fn disabled() -> Builder {
        Builder::new(StoreChoice::Disabled)
    }

    /// Whether the store answers. The first call begins to connect, if nothing else has.
    #[must_use]
    pub fn health(&self) -> Health {
        self.0.engine.as_ref().map_or(Health::Healthy, |engine| {
            engine.start();
            engine.store.health()
        })
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let health = self.0.engine.as_ref().map(|engine| engine.store.health());
        f.debug_struct("RateLimiter").field("health", &health).finish_non_exhaustive()
    }
}
