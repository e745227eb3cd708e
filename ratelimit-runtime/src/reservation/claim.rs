//! What one request wants of one limit, and the terms that it gets under the plans, quotas and overrides
//! in force.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Engine;
use crate::algorithm::{Action, Algorithm, CounterKey, Op, Period, Terms};
use crate::identity::{Identities, Identity, Label, RequestFacts, StoredClient, Unidentified};
use crate::limit::{Limit, Plan, Quota, Rule};
use crate::overrides::{Amount, Mode};
use crate::quantity::{Micros, Units};

/// Those of a direct call.
pub(crate) type Claims = SmallVec<[Claim; 1]>;

#[derive(Clone, PartialEq)]
pub(crate) struct Claim {
    /// As it is configured.
    pub(crate) limit: Limit,
    pub(crate) client: StoredClient,
    pub(crate) label: Option<Arc<Label>>,
    pub(crate) plan: Option<&'static Plan>,
    /// `None` if no cost is written, and then it is 1.
    pub(crate) cost: Option<Units>,
    pub(crate) quota: Option<Quota>,
    /// This request or an earlier one may have brought a quota with a period of its own.
    pub(crate) may_have_quota: bool,
    /// It is of a call that waits, which starts no ban.
    pub(crate) is_waiting: bool,
    pub(crate) awaits: Awaits,
}

/// What can still change a charge. While anything can, the charge is a hold.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Awaits {
    /// A later stage may refuse the request.
    pub(crate) stages: bool,
    /// The response decides whether it is kept.
    pub(crate) outcome: bool,
    /// The cost is an estimate.
    pub(crate) settlement: bool,
}

impl Awaits {
    pub(crate) const NOTHING: Self = Self { stages: false, outcome: false, settlement: false };
}

impl Claim {
    /// For the declared cost, as a final charge.
    #[inline]
    pub(crate) fn new(limit: Limit, identity: Identity, identities: &Identities) -> Self {
        Self {
            limit,
            client: identities.conceal(&identity),
            label: identity.label,
            plan: identity.plan,
            cost: limit.0.declared.cost,
            quota: None,
            may_have_quota: true,
            is_waiting: false,
            awaits: Awaits::NOTHING,
        }
    }

    /// For what a handler's or layer's rule asks.
    #[inline]
    pub(crate) fn under(self, rule: &Rule, awaits: Awaits) -> Self {
        Self { cost: rule.cost, may_have_quota: rule.has_quota, awaits, ..self }
    }

    pub(crate) fn counter(&self) -> CounterKey {
        CounterKey::new(self.limit.0.names().budget_id, self.limit.0.declared.name, self.client.0)
    }

    /// Fails, with the fix, if the limit cannot follow the quota.
    pub(crate) fn check_quota(&self) -> Result<(), &'static str> {
        self.quota.map_or(Ok(()), |quota| quota.check(self.limit.algorithm()))
    }

    /// The count and the burst, unless they are unlimited. An override comes first, then the quota,
    /// then the plan.
    #[inline]
    fn amounts(&self, change: Option<Amount>) -> Option<(Units, Option<Units>)> {
        let (count, burst) = match (&self.quota, self.plan) {
            (Some(quota), _) => (quota.count, quota.burst),
            (None, Some(plan)) => (plan.count, None),
            (None, None) => (Some(self.limit.0.declared.count), None),
        };
        match change {
            // Whoever is suspended stays so.
            _ if count == Some(Units::ZERO) => Some((Units::ZERO, None)),
            Some(Amount::Count(count)) => Some((count, None)),
            Some(Amount::Scale(scale)) => Some((scale.of(count?), burst.map(|b| scale.of(b)))),
            None => Some((count?, burst)),
        }
    }

    #[inline]
    fn period(&self) -> (Micros, Period) {
        let declared = &self.limit.0.declared;
        let own_window = self.quota.and_then(|quota| quota.window);
        let calendar = declared.calendar.filter(|_| own_window.is_none());
        let period = match (self.quota.and_then(|quota| quota.until), calendar) {
            (Some(end), _) => Period::Until(end, calendar),
            (None, Some(calendar)) => Period::Calendar(calendar),
            (None, None) if self.may_have_quota => Period::Variable { declared: declared.window },
            (None, None) => Period::Declared,
        };
        (own_window.unwrap_or(declared.window), period)
    }
}

/// A claim with its terms.
pub(crate) struct Resolved {
    /// The charge. For a client whose count is unlimited, it has the declared count.
    pub(crate) op: Op,
    pub(crate) mode: Mode,
    /// The limit is not off, and the count is not unlimited.
    pub(crate) is_counted: bool,
}

impl Engine {
    /// Works out the terms of a claim. Checks, peeks, resets, pauses and lists of usage all call this.
    #[inline]
    pub(crate) fn resolve(&self, claim: &Claim) -> Resolved {
        let declared = &claim.limit.0.declared;
        let change = self.overrides.find(claim.limit, Some(claim.client), claim.plan);
        let mode = change.mode.unwrap_or(Mode::declared(claim.limit));
        let amounts = claim.amounts(change.amount);
        let (count, burst) = amounts.unwrap_or((declared.count, None));
        let count = count.min(declared.algorithm.largest_count());
        let burst = burst.filter(|_| declared.algorithm == Algorithm::TokenBucket);
        let (window, period) = match declared.algorithm {
            Algorithm::Concurrent => (self.slots.lease, Period::Declared),
            _ => claim.period(),
        };
        let terms = Terms {
            algorithm: declared.algorithm,
            window,
            period,
            count: count.max(Units::ONE),
            capacity: burst.unwrap_or_else(|| declared.capacity(count)),
            cost: claim.cost.unwrap_or(Units::ONE),
            ban: declared.ban,
            is_forgivable: declared.reset_on.is_some(),
            allows_prefetch: claim.limit.0.names().allows_prefetch,
            is_estimate: claim.awaits.settlement,
            shadow: mode == Mode::Shadow,
            hold: false,
        };
        let op = Op { key: claim.counter(), terms, action: Action::Charge };
        Resolved { op, mode, is_counted: mode != Mode::Off && amounts.is_some() }
    }

    /// Whether the request is on the allowlist. It fails if the client is blocked or on the denylist.
    #[inline]
    pub(crate) fn screen(&self, facts: &mut RequestFacts) -> Result<bool, Unidentified> {
        self.overrides.check_blocks(|blocks| facts.check_against(&blocks.clients))?;
        facts.is_exempt()
    }

    /// Whom `limit` counts for this request. `None` if it lets the request through uncounted.
    #[inline]
    pub(crate) fn identify(
        &self,
        facts: &mut RequestFacts,
        limit: Limit,
        rule: &Rule,
    ) -> Result<Option<Identity>, Unidentified> {
        let mode = || self.overrides.find(limit, None, None).mode.unwrap_or(Mode::declared(limit));
        match facts.identify(limit, rule.key_by.is_some()) {
            Ok(identity) => Ok(Some(identity)),
            Err(unidentified @ (Unidentified::Unverified | Unidentified::SetUp(_))) => {
                Err(unidentified)
            }
            Err(unidentified) if mode() == Mode::Enforce => Err(unidentified),
            // A limit that is not enforced refuses nobody, not even for lack of a key.
            Err(_) => Ok(None),
        }
    }
}
