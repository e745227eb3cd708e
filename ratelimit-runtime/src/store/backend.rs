//! A store that other instances use too, and that can therefore be slow or absent.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

#[cfg(feature = "redis")]
use super::redis::RedisStore;
use super::switch::Switched;
use super::{Exchange, Fault, Health, Snapshot};
use crate::algorithm::{Check, Readings};

pub(crate) enum Backend {
    #[cfg(feature = "redis")]
    Redis(RedisStore),
    Switched(Box<Switched>),
}

pub(crate) struct Reply {
    pub(super) readings: Readings,
    /// The ops were applied one by one, so a refusal may rest on a charge that is being undone.
    pub(super) apart: bool,
}

/// The reply to a check that is on its way. A sender that is dropped means an outage.
pub(crate) struct Pending(pub(super) oneshot::Receiver<Result<Reply, Fault>>);

impl Future for Pending {
    type Output = Result<Reply, Fault>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|reply| reply.unwrap_or(Err(Fault::Outage)))
    }
}

#[cfg_attr(not(feature = "redis"), allow(clippy::needless_pass_by_value, clippy::unused_async))]
impl Backend {
    /// Sends at once; only the reply needs the future.
    pub(super) fn send(&self, check: Check) -> Pending {
        match self {
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.send(check),
            Self::Switched(switched) => {
                let (sender, receiver) = oneshot::channel();
                let _ = sender
                    .send(switched.run(&check).map(|readings| Reply { readings, apart: false }));
                Pending(receiver)
            }
        }
    }

    pub(super) async fn exchange(&self, exchange: Exchange) -> Result<Snapshot, Fault> {
        match self {
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.exchange(exchange).await,
            Self::Switched(switched) => switched.exchange(exchange),
        }
    }

    pub(super) fn health(&self) -> Health {
        match self {
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.health(),
            Self::Switched(switched) => switched.health(),
        }
    }
}
