//! How one client stands under one limit, as far as that can be known without a request.

use ipnet::IpNet;
use serde::Serialize;
use serde_json::Value;

use super::overview::{block_request, with_version};
use super::query::Query;
use crate::algorithm::{Action, Op, Reading, Verdict};
use crate::identity::{Caller, Identities, Label, List, Part, StoredClient};
use crate::limit::registry;
use crate::overrides::{ActiveOverride, Amount, Blocked, Mode};
use crate::quantity::{Micros, Units};
use crate::reservation::{Claim, Engine, LimitStatus, Resolved};

/// A client under a limit.
pub(super) struct Subject {
    /// With a label.
    pub(super) claim: Claim,
    /// The app has said that it is this caller.
    pub(super) caller: Option<Caller>,
    /// The one that was searched for. An IPv6 client has many.
    address: Option<IpNet>,
}

/// What the client's next request would get.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Prospect {
    Blocked,
    /// By the denylist.
    Denied,
    Banned,
    Refused,
    /// It passes only because the limit is a shadow.
    ShadowRefused,
    Unknown,
    Allowed,
    /// It is on the allowlist, its count is unlimited or the limit is off.
    NotLimited,
}

#[derive(Serialize)]
pub(super) struct Standing {
    pub(super) limit: &'static str,
    pub(super) client: String,
    hash: StoredClient,
    pub(super) verdict: Prospect,
    /// Why the count is not known.
    pub(super) unknown: Option<&'static str>,
    mode: Mode,
    plan: Option<String>,
    has_quota: bool,
    count: Option<u64>,
    pub(super) used: u64,
    /// Of the dearest handler whose cost is a constant.
    highest_cost: Option<u64>,
    pub(super) remaining: Option<u64>,
    /// This and the next are in seconds.
    pub(super) retry_after: Option<u64>,
    pub(super) banned_for: Option<u64>,
    overrides: Vec<Value>,
    pub(super) blocks: Vec<Value>,
    /// What would block it.
    block: Option<Value>,
    /// Something is stored about this very client.
    pub(super) has_traces: bool,
}

impl Subject {
    pub(super) fn new(claim: Claim) -> Self {
        // The attribute's own cost is in its rule.
        let rules = registry::rules_of(claim.limit).filter(|_| !claim.limit.0.declared.is_shared);
        let cost = rules.map(|rule| rule.cost).min().unwrap_or(claim.cost);
        Self { claim: Claim { cost, ..claim }, caller: None, address: None }
    }

    /// With what the search says of it.
    pub(super) fn found(claim: Claim, query: &Query) -> Self {
        let mut subject =
            Self { address: query.terms.iter().find_map(|term| term.range), ..Self::new(claim) };
        subject.take_caller(query.callers().next());
        subject
    }

    /// Goes by the plan and quotas of `caller`, if this client is everyone, or is made of its id, its tenant or its attributes.
    pub(super) fn take_caller(&mut self, caller: Option<&Caller>) {
        let is_it = |caller: &&Caller| {
            let is_own = |part: &Part| match part {
                Part::Caller(id) => caller.id().trim() == &**id,
                Part::Tenant(id) => caller.tenant_id().map(str::trim) == Some(id),
                Part::Text(text) => {
                    caller.attributes.iter().any(|(_, value)| value.trim() == &**text)
                }
                Part::Address(_) | Part::Hidden(_) => false,
            };
            let is_anothers =
                |part: &Part| matches!(part, Part::Caller(_) | Part::Tenant(_)) && !is_own(part);
            let parts = &self.label().0;
            parts.is_empty() || parts.iter().any(is_own) && !parts.iter().any(is_anothers)
        };
        if let Some(caller) = caller.filter(is_it) {
            self.claim.entitlements.clone_from(&caller.entitlements);
            self.caller = Some(caller.clone());
        }
    }

    pub(super) fn peek(&self, engine: &Engine) -> Op {
        engine.resolve(&self.claim).op.doing(Action::Peek)
    }

    /// `overrides` are all that are in force.
    pub(super) fn standing(
        &self,
        reading: &Reading,
        overrides: &[ActiveOverride],
        engine: &Engine,
        identities: &Identities,
    ) -> Standing {
        let Claim { limit, client, .. } = self.claim;
        let Resolved { op, mode, is_counted } = engine.resolve(&self.claim);
        let status = LimitStatus::new(limit, &op.terms, reading);
        let blocks = engine.overrides.list_blocks(|blocked| self.is_named_by(blocked, &op));
        let overrides = self.applying(overrides);
        let unknown = self.doubt(engine, identities, &status).filter(|_| mode != Mode::Off);
        let verdict = match status.verdict {
            _ if !blocks.is_empty() => Prospect::Blocked,
            _ if self.is_on(&identities.denied) => Prospect::Denied,
            _ if self.is_on(&identities.allowed) => Prospect::NotLimited,
            _ if !is_counted && unknown.is_none() => Prospect::NotLimited,
            _ if status.is_banned && mode == Mode::Enforce => Prospect::Banned,
            _ if unknown.is_some() => Prospect::Unknown,
            Verdict::Fits => Prospect::Allowed,
            _ if mode == Mode::Shadow => Prospect::ShadowRefused,
            _ => Prospect::Refused,
        };

        let has_count = is_counted && unknown.is_none();
        let wait = match (verdict, status.verdict) {
            (Prospect::Banned, _) if unknown.is_some() => Some(reading.banned),
            (Prospect::Banned | Prospect::Refused, Verdict::Wait(wait)) => Some(wait),
            _ => None,
        };
        Standing {
            limit: limit.name(),
            client: self.label().text(client),
            hash: client,
            verdict,
            unknown,
            mode,
            plan: self.caller.as_ref().and_then(Caller::plan_name).map(str::to_owned),
            has_quota: self.claim.quota().is_some(),
            count: has_count.then(|| status.capacity.get()),
            used: status.used.get(),
            highest_cost: registry::rules_of(limit)
                .filter_map(|rule| rule.cost)
                .max()
                .map(Units::get),
            remaining: match verdict {
                Prospect::Blocked | Prospect::Denied | Prospect::Banned => Some(0),
                Prospect::Unknown | Prospect::NotLimited => None,
                _ => Some(status.remaining.get()),
            },
            retry_after: wait.map(Micros::seconds_rounded_up),
            banned_for: status.is_banned.then(|| reading.banned.seconds_rounded_up()),
            has_traces: status.used.get() > 0
                || status.is_banned
                || overrides.iter().any(|entry| entry.client.is_some())
                || blocks.iter().any(|entry| entry.kind == "counter"),
            overrides: overrides.iter().map(|entry| with_version(entry, entry.version)).collect(),
            blocks: blocks.iter().map(|entry| with_version(entry, entry.version)).collect(),
            block: Blocked::of(self.label(), op.key.id).as_ref().map(block_request),
        }
    }

    pub(super) fn label(&self) -> &Label {
        self.claim.label()
    }

    /// Why a request might be held to another count than this claim is.
    fn doubt(
        &self,
        engine: &Engine,
        identities: &Identities,
        status: &LimitStatus,
    ) -> Option<&'static str> {
        let Claim { limit, client, .. } = self.claim;
        let configured_plans = engine.limits.has_plans(limit);
        let has_plan_overrides = || {
            engine
                .overrides
                .list()
                .iter()
                .any(|entry| entry.limit == limit.name() && entry.plan.is_some())
        };
        // Such an override replaces every plan and quota but those of 0, which refuse as well.
        if let Some(Amount::Count(_)) = engine.overrides.find(limit, Some(client), None).amount
            && status.verdict != Verdict::Fits
            && !has_plan_overrides()
        {
            return None;
        }

        let counts_callers = limit
            .0
            .declared
            .key
            .iter()
            .copied()
            .flatten()
            .any(|source| source.is_told_by_a_caller());
        let is_guest = self.label().0.iter().all(|part| matches!(part, Part::Address(_)));
        let may_have_a_plan = if counts_callers { !is_guest } else { configured_plans };
        if registry::rules_of(limit).any(|rule| rule.has_quota) {
            Some("the handler works out its quota for each request")
        } else if self.caller.is_some() || !may_have_a_plan {
            None
        } else if !counts_callers {
            Some("the count depends on the plan of whoever sends the request")
        } else if identities.finder.is_none() {
            Some(
                "its plan and quotas are unknown, since the limiter's builder has no `find_caller`",
            )
        } else {
            Some(
                "its plan and quotas are unknown, since the app's `find_caller` gave no caller for it",
            )
        }
    }

    fn applying<'a>(&self, overrides: &'a [ActiveOverride]) -> Vec<&'a ActiveOverride> {
        let hash = String::from(self.claim.client.0);
        let own_plan = self.caller.as_ref().and_then(Caller::plan_name);
        let applies = |entry: &&ActiveOverride| {
            entry.limit == self.claim.limit.name()
                && entry.client.as_ref().is_none_or(|client| *client == hash)
                && entry.plan.as_ref().is_none_or(|plan| {
                    own_plan.is_some_and(|own| own.trim().eq_ignore_ascii_case(plan))
                })
        };
        overrides.iter().filter(applies).collect()
    }

    fn is_named_by(&self, blocked: &Blocked, op: &Op) -> bool {
        let (parts, caller) = (&self.label().0, self.caller.as_ref());
        match blocked {
            Blocked::Range(range) => self.addresses().any(|own| range.contains(&own)),
            Blocked::Caller(id) => {
                parts.contains(&Part::Caller(id.as_str().into()))
                    || caller.is_some_and(|caller| caller.id().trim() == id)
            }
            Blocked::Tenant(id) => {
                parts.contains(&Part::Tenant(id.as_str().into()))
                    || caller.and_then(Caller::tenant_id).is_some_and(|tenant| tenant.trim() == id)
            }
            Blocked::Counter(id) => *id == op.key.id,
        }
    }

    fn is_on(&self, list: &List) -> bool {
        let is_listed =
            |part: &Part| matches!(part, Part::Caller(id) if list.callers.contains(&**id));
        let has = |address| list.has(Some(address), [None, None]);
        self.addresses().any(|own| has(own.network()) && has(own.broadcast()))
            || list.has(None, [self.caller.as_ref(), None])
            || self.label().0.iter().any(is_listed)
    }

    fn addresses(&self) -> impl Iterator<Item = IpNet> {
        let own = self.label().0.iter().filter_map(|part| match part {
            Part::Address(range) => {
                Some(self.address.filter(|typed| range.contains(typed)).unwrap_or(*range))
            }
            _ => None,
        });
        own.chain(self.address.filter(|_| self.label().0.is_empty()))
    }
}
