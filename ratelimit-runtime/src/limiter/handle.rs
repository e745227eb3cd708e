//! The handle that an app holds.

use std::fmt;
use std::sync::Arc;

use crate::error::{Error, ErrorKind};
use crate::http::Setup;

use crate::reservation::Engine;
use crate::store::Health;

/// A store and the settings that all limits share. Clones are cheap and share everything; two
/// limiters that were built apart share nothing but what is in their Redis.
///
/// Install it with [`make_service`](Self::make_service), or as a tower layer with
/// `.layer(limiter.clone())`. Once installed it is also an extractor.
#[derive(Clone)]
pub struct RateLimiter(pub(crate) Arc<Setup>);

impl RateLimiter {
    /// Whether the store answers. The first call begins to connect, if nothing else has.
    ///
    /// An instance that has no requests looks only once a minute.
    #[must_use]
    pub fn health(&self) -> Health {
        self.0.engine.as_ref().map_or(Health::Healthy, |engine| {
            engine.poller.start();
            engine.store.health()
        })
    }

    /// Connects to Redis and tests it, for an app that would rather not start without it. Other
    /// apps need not call this. The limiter keeps trying after an error, so it can be used anyway.
    ///
    /// # Errors
    ///
    /// If Redis cannot be reached or cannot count. The error names the cause, and never a password.
    pub async fn connect(&self) -> Result<(), Error> {
        let Some(engine) = &self.0.engine else { return Ok(()) };
        engine.poller.ready().await;
        match engine.store.health() {
            Health::Unavailable { cause } => Err(Error::new(
                ErrorKind::StoreUnavailable,
                format!("cannot use the rate limit store: {cause}"),
            )),
            _ => Ok(()),
        }
    }

    /// Waits until Redis has all that it is owed: refunds, settlements, freed slots and unspent
    /// prefetched units. It gives up after 3 s, and logs how much is left.
    ///
    /// Call it once the server has stopped. The limiter still works afterwards. Dropping the last
    /// clone of the limiter waits too, but blocks its thread, and for 1 s at most.
    pub async fn shutdown(&self) {
        if let Some(engine) = &self.0.engine {
            engine.store.flush().await;
        }
    }

    pub(crate) async fn ready_engine(&self) -> Option<&Arc<Engine>> {
        let engine = self.0.engine.as_ref()?;
        engine.poller.ready().await;
        Some(engine)
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let health = self.0.engine.as_ref().map(|engine| engine.store.health());
        f.debug_struct("RateLimiter").field("health", &health).finish_non_exhaustive()
    }
}
