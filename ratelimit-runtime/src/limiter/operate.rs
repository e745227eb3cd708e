//! Operations on one client's counter.

use std::time::Duration;

use ratelimit_syntax::LONGEST_DURATION;

use super::RateLimiter;
use crate::algorithm::Action;
use crate::error::Error;
use crate::identity::{Key, StoredClient, ToKey};
use crate::limit::{Catalogue, Limit};
use crate::reservation::Claim;

/// A limit, given as itself or by its name. Names reach the limits of attributes too.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum LimitRef<'a> {
    /// The limit itself.
    Limit(Limit),
    /// What [`Limit::name`] gives.
    Name(&'a str),
}

impl LimitRef<'_> {
    pub(super) fn resolve(self, limits: &Catalogue) -> Result<Limit, Error> {
        match self {
            Self::Limit(limit) => limits.meet(limit).map(|()| limit).map_err(Error::invalid),
            Self::Name(name) => limits.find(name),
        }
    }
}

impl From<&Limit> for LimitRef<'_> {
    fn from(limit: &Limit) -> Self {
        Self::Limit(*limit)
    }
}

impl<'a> From<&'a str> for LimitRef<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

impl<'a> From<&'a String> for LimitRef<'a> {
    fn from(name: &'a String) -> Self {
        Self::Name(name)
    }
}

impl RateLimiter {
    /// Clears one client's usage, its ban and its earlier bans.
    ///
    /// Other instances may go on refusing it for a second. A request that is running at the time
    /// is forgiven too, and if it is then refunded, that can be taken off the client's new usage.
    ///
    /// # Errors
    ///
    /// If there is no such limit, no client can have that name, or the store cannot be reached.
    pub async fn reset(
        &self,
        limit: impl Into<LimitRef<'_>>,
        key: impl ToKey,
    ) -> Result<(), Error> {
        self.operate(self.checked_claim(limit.into(), &key.to_key())?, Action::Reset).await
    }

    /// Lifts one client's ban and leaves its usage. If it is still over the limit, its next
    /// request starts a new ban; [`reset`](Self::reset) clears both.
    ///
    /// # Errors
    ///
    /// If there is no such limit, no client can have that name, or the store cannot be reached.
    pub async fn unban(
        &self,
        limit: impl Into<LimitRef<'_>>,
        key: impl ToKey,
    ) -> Result<(), Error> {
        self.operate(self.checked_claim(limit.into(), &key.to_key())?, Action::Unban).await
    }

    /// Refuses one client on all instances for this long, at most 366 days. It is for an upstream that
    /// has answered 429: pass its `Retry-After`, and calls that wait for the limit hold back.
    ///
    /// A pause never shortens an earlier one or a ban, and [`unban`](Self::unban) ends it.
    ///
    /// # Errors
    ///
    /// If there is no such limit, no client can have that name, or the store cannot be reached.
    pub async fn pause(
        &self,
        limit: impl Into<LimitRef<'_>>,
        key: impl ToKey,
        duration: Duration,
    ) -> Result<(), Error> {
        let pause = Action::Pause(duration.min(LONGEST_DURATION).into());
        self.operate(self.checked_claim(limit.into(), &key.to_key())?, pause).await
    }

    async fn operate(&self, claim: Claim, action: Action) -> Result<(), Error> {
        claim.check_quota().map_err(Error::invalid)?;
        if let Some(engine) = self.ready_engine().await {
            engine.store.operate(engine.resolve(&claim).op.doing(action)).await?;
        }
        Ok(())
    }

    /// For a client that a list has by its hash. `None` if the limit is another program's.
    pub(crate) fn listed_claim(&self, limit: &str, client: StoredClient) -> Option<Claim> {
        let limit = self.0.limits.has(limit).then_some(limit)?;
        self.checked_claim(limit.into(), &Key::of_stored(client, None)).ok()
    }

    pub(crate) fn checked_claim(&self, limit: LimitRef, key: &Key) -> Result<Claim, Error> {
        let (limit, identities) = (limit.resolve(&self.0.limits)?, &self.0.identities);
        Ok(Claim::direct(limit, identities.of_possible_key(limit, key)?, identities))
    }
}
