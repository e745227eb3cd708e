//! Where a limiter counts. Each choice begins a [`Builder`].

use super::{Builder, RateLimiter, StoreChoice};
#[cfg(feature = "redis")]
use crate::redis_store::Target;
use crate::store::FaultSwitch;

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
    /// | `rediss://…/#insecure`, which accepts any certificate | also `tls-insecure` |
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

    #[cfg(all(test, feature = "redis"))]
    pub(crate) fn simulated(
        network: tokio::sync::mpsc::UnboundedSender<tokio::io::DuplexStream>,
    ) -> Builder {
        let mut builder = Self::redis("redis://simulated");
        builder.connector.simulated = Some(network);
        builder
    }

    /// For tests: allows everything, and needs neither a peer address nor a verifier.
    pub fn disabled() -> Builder {
        Builder::new(StoreChoice::Disabled)
    }
}
