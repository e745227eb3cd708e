//! The limits that wait for values from the handler's arguments.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use smallvec::SmallVec;

use super::linger::UnreadBody;
use super::{NO_REQUEST, Protocol, Setup};
use crate::identity::{
    Caller, Entitlements, Grouping, Identities, Identity, Key, RequestFacts, SavedHead,
    Unidentified,
};
use crate::limit::{Quota, Rule};
use crate::overrides::Mode;
use crate::quantity::Units;
use crate::reservation::{Awaits, Claim, Denial, Engine, Reservation, Resolved};

#[derive(Default)]
pub(super) struct DeferredStage {
    /// The deferred rules of a handler that are not skipped.
    pub(super) rules: SmallVec<[Deferred; 1]>,
    /// Of the handler's one `caller`, if that has quotas.
    pub(super) entitlements: Option<Arc<Entitlements>>,
    pub(super) head: SavedHead,
    /// A `caller` is on the allowlist.
    pub(super) is_exempt: bool,
    /// Why a `caller` gave no client.
    refusal: Option<Unidentified>,
    protocol: Protocol,
    /// A copy of the head, if the app's own refusals or its hook may read it.
    pub(super) request: Option<Box<Parts>>,
    pub(super) body: Option<Arc<UnreadBody>>,
}

/// A rule whose values are being supplied.
#[allow(missing_debug_implementations, reason = "only generated code holds one")]
pub struct Deferred {
    /// Among all rules of its handler.
    number: usize,
    ///  It has a `key_by` until that is supplied.
    rule: Rule,
    awaits: Awaits,
    /// `None` until its `caller` is supplied.
    identity: Option<Identity>,
    quota: Option<Quota>,
    grouping: Grouping,
}

impl Deferred {
    pub(super) fn new(
        number: usize,
        rule: Rule,
        awaits: Awaits,
        identity: Option<Identity>,
        identities: &Identities,
    ) -> Self {
        Self { number, rule, awaits, identity, quota: None, grouping: identities.grouping }
    }

    /// Supplies the value of `key_by`.
    #[allow(clippy::needless_pass_by_value, reason = "the temporary must end in generated code")]
    pub fn key(&mut self, key: Key) {
        if let Some(identity) = &mut self.identity
            && identity.add_key(&key, self.rule.limit, self.grouping)
        {
            self.rule.key_by = None;
        }
    }

    /// Supplies the value of `cost`.
    pub fn cost(&mut self, cost: impl TryInto<u64>) {
        self.rule.cost = Some(Units::of_cost(cost));
    }

    /// Supplies the value of `quota`.
    pub fn quota(&mut self, quota: Option<Quota>) {
        self.quota = quota;
    }
}

impl DeferredStage {
    /// Keeps what a refusal or the hook will need once the extractors have used up the head.
    pub(super) fn keep_head(&mut self, parts: &Parts, setup: &Setup) {
        self.protocol = Protocol::of(&parts.headers);
        let has_hook = setup.engine.as_ref().is_some_and(|engine| engine.hook.is_some());
        self.request =
            (has_hook || setup.responder.reads_requests()).then(|| Box::new(parts.clone()));
    }

    /// Supplies the value of `caller`.
    pub(super) fn set_caller(
        &mut self,
        index: Option<usize>,
        caller: Option<&Caller>,
        engine: &Engine,
        identities: &Identities,
    ) {
        let mut facts = RequestFacts::after_extractors(identities, &self.head, caller);
        match engine.screen(&mut facts) {
            Ok(is_exempt) => self.is_exempt |= is_exempt,
            Err(refusal) => {
                let is_of_this_caller =
                    |rule: &&Deferred| index.is_none_or(|index| index == rule.number);
                engine.report_screening(
                    &refusal,
                    &mut facts,
                    self.rules
                        .iter()
                        .filter(is_of_this_caller)
                        .filter(|rule| rule.rule.has_caller)
                        .map(|rule| &rule.rule),
                );
                self.refusal = Some(refusal);
            }
        }
        if index.is_none() {
            let entitlements = caller.and_then(|caller| caller.entitlements.as_ref());
            self.entitlements = entitlements.filter(|own| !own.quotas.is_empty()).cloned();
        }
        for Deferred { number, rule, identity, .. } in &mut self.rules {
            if rule.has_caller && index.is_none_or(|index| index == *number) {
                match engine.identify(&mut facts, rule) {
                    Ok(found) => *identity = found,
                    Err(refusal) => self.refusal = self.refusal.take().or(Some(refusal)),
                }
            }
        }
    }

    /// The rule with this number, unless it is skipped.
    pub(super) fn rule(&mut self, index: usize) -> Option<&mut Deferred> {
        let found = self.rules.iter_mut().find(|rule| rule.number == index);
        found.filter(|rule| rule.identity.is_some() && !self.is_exempt)
    }

    /// Adds the claims to `stage`, now that all values have been supplied.
    pub(super) fn claim(
        &mut self,
        engine: &Engine,
        identities: &Identities,
        stage: &mut Reservation,
    ) -> Result<(), Unidentified> {
        match self.refusal.take() {
            Some(forbidden @ Unidentified::Forbidden) => return Err(forbidden),
            _ if self.is_exempt => return Ok(()),
            Some(refusal) => return Err(refusal),
            None => stage.begin(self.rules.len()),
        }
        for Deferred { rule, awaits, identity, quota, .. } in &mut self.rules {
            let Some(identity) = identity.take() else { continue };
            let claim = Claim {
                quota: *quota,
                ..Claim::new(rule.limit, identity, identities).under(rule, *awaits)
            };
            claim.check_quota().map_err(Unidentified::SetUp)?;
            match rule.key_by {
                None => stage.add(engine, &claim),
                Some(subject) => {
                    if let Resolved { mode: Mode::Enforce, is_counted: true, .. } =
                        engine.resolve(&claim)
                    {
                        return Err(Unidentified::Blank(subject));
                    }
                }
            }
        }
        stage.screen(engine)
    }

    pub(super) fn refuse(&self, setup: &Setup, denial: &Denial) -> (Response, StatusCode) {
        if let Some(body) = &self.body {
            body.note_refusal();
        }
        setup.refuse(denial, self.request.as_deref().unwrap_or(&NO_REQUEST), &self.protocol)
    }
}
