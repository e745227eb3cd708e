//! A store that other instances use too, and that can therefore be slow or absent.

use futures_util::future::Either;

use super::fallback::Fallback;
#[cfg(feature = "redis")]
use super::redis::RedisStore;
use super::refusals::Refusals;
use super::switch::Switched;
use super::{Answer, Exchange, Fault, Health, Leeway, Origin, Snapshot};
use crate::algorithm::{Action, Check, Op, Readings};
use crate::observe;

pub(crate) enum Backend {
    #[cfg(feature = "redis")]
    Redis(RedisStore),
    Switched(Switched),
}

/// What a backend answers to a check.
pub(super) struct Reply {
    pub(super) readings: Readings,
    /// The ops were applied one by one, so a refusal may rest on a charge that is being undone.
    pub(super) apart: bool,
}

impl Backend {
    /// Sends at once; only the reply needs the future.
    fn send(&self, check: Check) -> impl Future<Output = Result<Readings, Fault>> {
        match self {
            #[cfg(feature = "redis")]
            Self::Redis(redis) => Either::Left(redis.send(check)),
            #[cfg(feature = "redis")]
            Self::Switched(switched) => Either::Right(std::future::ready(switched.run(&check))),
            #[cfg(not(feature = "redis"))]
            Self::Switched(switched) => std::future::ready(switched.run(&check)),
        }
    }

    async fn check(&self, check: &[Op]) -> Result<Reply, Fault> {
        match self {
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.check(check).await,
            Self::Switched(switched) => Ok(Reply { readings: switched.run(check)?, apart: false }),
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

pub(crate) struct SharedStore {
    pub(crate) backend: Backend,
    refusals: Refusals,
    fallback: Fallback,
}

impl SharedStore {
    pub(crate) fn new(backend: Backend, max_clients: usize) -> Self {
        Self { backend, refusals: Refusals::new(), fallback: Fallback::new(max_clients) }
    }

    pub(super) async fn check(&self, check: &[Op], leeway: Leeway) -> Answer {
        let clock = self.fallback.counters.clock;
        let asked = clock.now();
        if leeway.remember
            && let Some(readings) = self.refusals.recall(check, asked)
        {
            return Ok((readings, Origin::Remembered));
        }
        match self.backend.check(check).await {
            Ok(Reply { readings, apart }) => {
                let heard = clock.now();
                if leeway.remember && !apart {
                    self.refusals.note(check, &readings, asked, heard);
                }
                if leeway.fall_back {
                    self.fallback.note(check, &readings, heard);
                }
                Ok((readings, Origin::Shared))
            }
            Err(Fault::Outage) => {
                observe::store::error("outage");
                let stand_in = || (self.fallback.run(check), Origin::Fallback);
                leeway.fall_back.then(stand_in).ok_or(Fault::Outage)
            }
            Err(Fault::Overload) => {
                observe::store::error("overload");
                Err(Fault::Overload)
            }
        }
    }

    pub(super) fn amend(&self, mut check: Check, origin: Origin) -> impl Future<Output = Answer> {
        if origin == Origin::Fallback {
            return Either::Left(std::future::ready(Ok((self.fallback.run(&check), origin))));
        }
        let reply = self.backend.send(check.clone());
        Either::Right(async move {
            let reply = reply.await;
            if check.iter().any(|op| matches!(op.action, Action::Unban | Action::Reset)) {
                self.fallback.run(&check);
                self.refusals.forget_all();
            }
            match reply {
                Ok(readings) => {
                    self.fallback.note(&check, &readings, self.fallback.counters.clock.now());
                    Ok((readings, Origin::Shared))
                }
                // A refund can only go where its charge went, but a new charge can stay here.
                Err(fault) => {
                    check.retain(|op| op.action == Action::Force);
                    let stand_in = || (self.fallback.run(&check), Origin::Fallback);
                    (!check.is_empty()).then(stand_in).ok_or(fault)
                }
            }
        })
    }
}
