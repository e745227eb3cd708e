//! What one request wants of one limit.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Engine;

use crate::identity::{
    Entitlements, Identities, Identity, Label, RequestFacts, StoredClient, Unidentified,
};
use crate::limit::{Limit, Quota, Rule};
use crate::overrides::Mode;
use crate::quantity::Units;

/// Those of a direct call.
pub(crate) type Claims = SmallVec<[Claim; 1]>;

#[derive(Clone, PartialEq)]
pub(crate) struct Claim {
    pub(crate) limit: Limit,
    pub(crate) client: StoredClient,
    pub(crate) label: Option<Arc<Label>>,
    pub(crate) entitlements: Option<Arc<Entitlements>>,
    /// `None` if no cost is written, and then it is 1.
    pub(crate) cost: Option<Units>,
    /// From the attribute or the direct call.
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
            entitlements: identity.entitlements,
            cost: limit.0.declared.cost,
            quota: None,
            may_have_quota: identity.has_caller,
            is_waiting: false,
            awaits: Awaits::NOTHING,
        }
    }

    /// For a direct call or a view, which may bring a quota at any time.
    #[inline]
    pub(crate) fn direct(limit: Limit, identity: Identity, identities: &Identities) -> Self {
        Self { may_have_quota: true, ..Self::new(limit, identity, identities) }
    }

    /// For what a handler's or layer's rule asks.
    #[inline]
    pub(crate) fn under(self, rule: &Rule, awaits: Awaits) -> Self {
        Self {
            cost: rule.cost,
            may_have_quota: self.may_have_quota || rule.has_quota,
            awaits,
            ..self
        }
    }

    /// Empty unless the client is needed in words.
    pub(crate) fn label(&self) -> &Label {
        self.label.as_deref().unwrap_or(Label::NONE)
    }

    /// Its own, or else its caller's.
    #[inline]
    pub(crate) fn quota(&self) -> Option<&Quota> {
        self.quota.as_ref().or_else(|| self.entitlements.as_ref()?.quota(self.limit))
    }

    /// Fails, with the fix, if the limit cannot follow the quota.
    #[inline]
    pub(crate) fn check_quota(&self) -> Result<(), &'static str> {
        self.quota().map_or(Ok(()), |quota| quota.check(self.limit.algorithm()))
    }
}

impl Engine {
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
        rule: &Rule,
    ) -> Result<Option<Identity>, Unidentified> {
        let limit = rule.limit;
        let mode = || self.overrides.find(limit, None, None).mode.unwrap_or(Mode::declared(limit));
        match facts.identify(limit, rule.key_by.is_some(), self.limits.has_plans(limit)) {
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
