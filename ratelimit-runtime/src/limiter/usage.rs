//! What one caller has used of every limit.

use std::borrow::Borrow;

use serde::Serialize;

use super::RateLimiter;
use crate::algorithm::{Action, Op, Reading};
use crate::error::Error;
use crate::identity::{Caller, Identities};
use crate::limit::{Limit, registry};
use crate::overrides::Mode;
use crate::reservation::{Claim, Engine, LimitStatus, Resolved};

/// What a caller has used of one limit. See [`RateLimiter::usage`].
///
/// On an unlimited plan nothing is counted, and all but the name is `None`. If a handler gives the
/// limit a `quota`, only `used` is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// The limit's `name`.
    pub name: &'static str,
    /// The count that applies to this caller, or a token bucket's burst.
    pub limit: Option<u64>,
    /// The units in use. With overage, that can be more than `limit`.
    pub used: Option<u64>,
    /// The units that are left.
    pub remaining: Option<u64>,
    /// The seconds until more units are available, rounded up.
    pub reset_after: Option<u64>,
}

impl RateLimiter {
    /// Lists, by name, what `caller` has used of every named limit whose key is made of `user`,
    /// `tenant`, `caller(…)` and `api_key` alone, under the caller's plan and quotas. It takes one round trip, and spends nothing.
    ///
    /// The list is fit to show to the caller, so it leaves out limits that are off or in shadow. It
    /// also leaves out those that count the caller together with a `key_by`. It
    /// cannot know of a quota that a direct call gives apart from the caller; [`peek`](Self::peek) takes one.
    ///
    /// ```standalone_crate
    /// # use ratelimit_runtime::{Caller, Limit, RateLimiter, limit};
    /// static API: Limit = limit!(100, per = "calendar month", key = "tenant", name = "api");
    ///
    /// # #[tokio::main] async fn main() -> Result<(), ratelimit_runtime::Error> {
    /// let limiter = RateLimiter::in_memory().build()?;
    /// let caller = Caller::new("ann").tenant("acme");
    /// assert!(limiter.check(&API, &caller).cost(30).await.is_allowed());
    /// assert_eq!(limiter.usage(&caller).await?[0].remaining, Some(70));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If a limit cannot follow the caller's quota, or the store cannot be reached.
    pub async fn usage(&self, caller: impl Borrow<Caller>) -> Result<Vec<Usage>, Error> {
        let Some(engine) = self.ready_engine().await else { return Ok(Vec::new()) };
        let limits = engine.limits.all();
        let namesakes = limits.chunk_by(|a, b| a.name() == b.name());
        let lookups: Vec<Query> = namesakes
            .filter_map(|limits| Query::new(engine, &self.0.identities, limits[0], caller.borrow()))
            .collect();

        if let Some(fix) = lookups.iter().find_map(|lookup| lookup.mistake) {
            return Err(Error::invalid(fix));
        }
        let peeks: Vec<Op> = lookups.iter().filter_map(|lookup| lookup.peek).collect();
        let mut readings = engine.store.peek_all(&peeks).await?.into_iter();
        Ok(lookups.iter().filter_map(|lookup| lookup.usage(&mut readings)).collect())
    }
}

struct Query {
    limit: Limit,
    /// `None` if the caller's plan is unlimited.
    peek: Option<Op>,
    has_quota: bool,
    /// The limit cannot follow the caller's quota.
    mistake: Option<&'static str>,
    /// Every handler that uses the limit adds a `key_by`, so only a layer or a direct call can count
    /// the caller alone.
    is_always_extended: bool,
}

impl Query {
    /// `None` if the limit is not listed.
    fn new(
        engine: &Engine,
        identities: &Identities,
        limit: Limit,
        caller: &Caller,
    ) -> Option<Self> {
        let declared = &limit.0.declared;
        if declared.name.is_none() || declared.key_by.is_some() {
            return None;
        }
        let claim = Claim::new(limit, identities.of_caller(limit, caller)?, identities);
        let claim = Claim { cost: None, ..claim };
        let Resolved { op, mode: Mode::Enforce, is_counted } = engine.resolve(&claim) else {
            return None;
        };
        let has_quota =
            registry::rules_of(limit).any(|rule| rule.has_quota && rule.key_by.is_none());
        let peek = (is_counted || has_quota).then(|| op.doing(Action::Peek));
        let mut rules = registry::rules_of(limit).peekable();
        let is_always_extended = rules.peek().is_some() && rules.all(|rule| rule.key_by.is_some());
        Some(Self {
            limit,
            peek,
            has_quota,
            mistake: claim.check_quota().err(),
            is_always_extended,
        })
    }

    /// Takes the reading of its peek, if it has one. `None` if nothing counts the caller alone.
    fn usage(&self, readings: &mut impl Iterator<Item = Reading>) -> Option<Usage> {
        let mut usage = Usage { name: self.limit.name(), ..Usage::default() };
        let Some(peek) = &self.peek else { return (!self.is_always_extended).then_some(usage) };
        let status =
            LimitStatus::new(self.limit, &peek.terms, &readings.next().unwrap_or_default());
        usage.used = Some(status.used.get());
        if !self.has_quota {
            usage.limit = Some(status.capacity.get());
            usage.remaining = Some(status.remaining.get());
            usage.reset_after = Some(status.reset.seconds_rounded_up());
        }
        (!self.is_always_extended || usage.used > Some(0)).then_some(usage)
    }
}
