//! Looks at one client's budget without spending from it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

use super::{Decision, LimitRef, RateLimiter};
use crate::algorithm::Action;
use crate::error::Error;
use crate::identity::ToKey;
use crate::limit::Quota;
use crate::reservation::{Claim, Denial, LimitStatus, Resolved};

impl RateLimiter {
    /// Tells what [`check`](Self::check) would, and spends nothing. A [`Caller`](crate::Caller) is
    /// measured against its plan and quota. Await it as it is, or set a quota first. A shadow limit allows
    /// everything, and its figures tell what it has counted.
    ///
    /// It gives an error if there is no such limit, no client can have that name, or the store cannot be reached.
    pub fn peek<'a>(&self, limit: impl Into<LimitRef<'a>>, key: impl ToKey) -> Peek<'_> {
        Peek { limiter: self, claim: self.checked_claim(limit.into(), &key.to_key()), answer: None }
    }

    async fn look(&self, claim: Result<Claim, Error>) -> Result<Decision, Error> {
        let claim = claim?;
        claim.check_quota().map_err(Error::invalid)?;
        let Some(engine) = self.ready_engine().await else { return Ok(Decision::UNLIMITED) };
        let Resolved { op, is_counted: true, .. } = engine.resolve(&claim) else {
            return Ok(Decision::UNLIMITED);
        };
        let reading = engine.store.send_exact(&[op.doing(Action::Peek)]).await?[0];
        // Also for a shadow: whoever peeks at a limit on trial wants to see what it has counted.
        let status = LimitStatus::new(claim.limit, &op.terms, &reading);
        let denial = op.is_blocked_by(&reading).then(|| Denial::Limited([status].into()));
        Ok(Decision { status: Some(status), denial, open: None })
    }
}

/// The future of [`RateLimiter::peek`].
#[must_use = "a peek does nothing until it is awaited"]
pub struct Peek<'a> {
    limiter: &'a RateLimiter,
    claim: Result<Claim, Error>,
    answer: Option<BoxFuture<'a, Result<Decision, Error>>>,
}

impl Peek<'_> {
    /// The count and period for this client, instead of the declared ones or its plan's.
    pub fn quota(mut self, quota: Quota) -> Self {
        if let Ok(claim) = &mut self.claim {
            claim.quota = Some(quota);
        }
        self
    }
}

impl Future for Peek<'_> {
    type Output = Result<Decision, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { limiter, claim, answer } = self.get_mut();
        answer.get_or_insert_with(|| Box::pin(limiter.look(claim.clone()))).as_mut().poll(cx)
    }
}

impl fmt::Debug for Peek<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peek").finish_non_exhaustive()
    }
}
