//! The limits that wait for values from the handler's arguments.

use std::sync::Arc;

use axum::http::request::Parts;
use smallvec::SmallVec;

use super::ask::{ask, screen, screen_claims};
use super::grpc::Protocol;
use super::linger::UnreadBody;
use super::refusal::Reason;
use crate::identity::{
    Caller, Grouping, Identities, Identity, Key, Label, Requester, SavedHead, Unidentified,
};
use crate::limit::{Quota, Rule};
use crate::quantity::Units;
use crate::reservation::{Ask, Awaits, Claim, Claims, Engine, Labels, Level};

/// One for each deferred rule of a handler, in order.
#[derive(Default)]
pub(super) struct DeferredStage {
    rules: SmallVec<[RuleState; 1]>,
    head: SavedHead,
    pub(super) identity: Identity,
    /// A `caller` is on the allowlist.
    pub(super) is_exempt: bool,
    /// Why a `caller` gave no client.
    refusal: Option<Unidentified>,
    pub(super) protocol: Protocol,
    /// A copy of the head, if the app's own refusals or its hook may read it.
    pub(super) request: Option<Box<Parts>>,
    pub(super) body: Option<Arc<UnreadBody>>,
}

enum RuleState {
    Skipped,
    /// The rule's limit is as it is configured.
    NeedsCaller(Rule, Awaits),
    Identified(Deferred),
}

/// A limit whose client is known, apart from any `key_by`.
#[allow(missing_debug_implementations, reason = "only generated code holds one")]
pub struct Deferred {
    ask: Ask,
    awaits: Awaits,
    grouping: Grouping,
    /// `None` unless the app wants labels.
    label: Option<Label>,
    /// What the `key_by` value is called, until it is supplied.
    lacks: Option<&'static str>,
}

impl Deferred {
    /// Supplies the value of `key_by`.
    #[allow(clippy::needless_pass_by_value, reason = "the temporary must end in generated code")]
    pub fn key(&mut self, key: Key) {
        if let Some(client) = key.extend(self.ask.client, self.grouping) {
            self.ask.client = client;
            self.lacks = None;
        }
        if let Some(label) = &mut self.label {
            key.extend_label(label, self.ask.limit.0.declared.show_key);
        }
    }

    /// Supplies the value of `cost`.
    pub fn cost(&mut self, cost: impl TryInto<u64>) {
        self.ask.cost = Some(Units::of_cost(cost));
    }

    /// Supplies the value of `quota`.
    pub fn quota(&mut self, quota: Option<Quota>) {
        self.ask.quota = quota;
    }
}

impl RuleState {
    fn of(ask: Option<Ask>, rule: &Rule, awaits: Awaits, requester: &mut Requester) -> Self {
        let Identities { grouping, wants_labels, .. } = *requester.identities;
        let label = wants_labels.then(|| requester.take_label());
        let deferred = |ask| Deferred { ask, awaits, grouping, label, lacks: rule.key_by };
        ask.map(deferred).map_or(Self::Skipped, Self::Identified)
    }
}

impl DeferredStage {
    pub(super) fn add(
        &mut self,
        ask: Option<Ask>,
        rule: &Rule,
        awaits: Awaits,
        requester: &mut Requester,
    ) {
        self.rules.push(RuleState::of(ask, rule, awaits, requester));
    }

    /// Adds a rule that has a `caller` option. `None` if it is skipped.
    pub(super) fn add_for_caller(
        &mut self,
        rule: Option<(Rule, Awaits)>,
        requester: &mut Requester,
    ) -> Result<(), Unidentified> {
        self.rules.push(match rule {
            Some((rule, awaits)) => {
                requester.save(rule.limit, rule.key_by.is_some(), &mut self.head)?;
                RuleState::NeedsCaller(rule, awaits)
            }
            None => RuleState::Skipped,
        });
        Ok(())
    }

    /// Supplies the value of `caller`.
    pub(super) fn set_caller(
        &mut self,
        index: usize,
        caller: Option<&Caller>,
        engine: &Engine,
        identities: &Identities,
    ) {
        let identity = self.identity.clone();
        let mut requester = Requester::after_extractors(identities, &self.head, identity, caller);
        match screen(engine, &mut requester) {
            Ok(is_exempt) => self.is_exempt |= is_exempt,
            Err(refusal) => self.refusal = Some(refusal),
        }
        let Some(&RuleState::NeedsCaller(rule, awaits)) = self.rules.get(index) else { return };
        match ask(engine, &mut requester, rule.limit, &rule) {
            Ok(ask) => self.rules[index] = RuleState::of(ask, &rule, awaits, &mut requester),
            Err(refusal) => self.refusal = self.refusal.take().or(Some(refusal)),
        }
    }

    /// The rule with this number, unless it is skipped.
    pub(super) fn rule(&mut self, index: usize) -> Option<&mut Deferred> {
        match self.rules.get_mut(index)? {
            RuleState::Identified(deferred) if !self.is_exempt => Some(deferred),
            _ => None,
        }
    }

    pub(super) fn claims(
        &mut self,
        engine: &Engine,
        level: Level,
        labels: &mut Labels,
    ) -> Result<Claims, Reason> {
        let mut claims = Claims::new();
        match self.refusal.take() {
            Some(denied @ Unidentified::Denied) => return Err(Reason::Unidentified(denied)),
            _ if self.is_exempt => return Ok(claims),
            Some(refusal) => return Err(Reason::Unidentified(refusal)),
            None => {}
        }
        for rule in &mut self.rules {
            let RuleState::Identified(Deferred { ask, awaits, lacks, label, .. }) = rule else {
                continue;
            };
            if let Some(Err(fix)) = ask.quota.map(|quota| quota.check(ask.limit.algorithm())) {
                return Err(Reason::Unidentified(Unidentified::SetUp(fix)));
            }
            let Some(claim) = engine.claim(ask) else { continue };
            labels.extend(label.take().map(|label| (claim.op.key.id, label)));
            match lacks {
                None => claims.push(Claim { level, ..claim.awaiting(*awaits) }),
                Some(_) if claim.op.terms.shadow => {}
                Some(subject) => return Err(Reason::Blank(subject)),
            }
        }
        screen_claims(engine, &claims).map_err(Reason::Unidentified)?;
        Ok(claims)
    }
}
