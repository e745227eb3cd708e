//! Works out what a request asks of each of a stage's limits.

use super::ask::{ask, screen, screen_claims};
use super::deferred::DeferredStage;
use crate::identity::{Evidence, Requester, Unidentified};
use crate::limit::{ChargeOn, Rule, registry};
use crate::reservation::{Awaits, Claim, Claims, Engine, Labels, Level};

/// What a set of rules belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// More limits may follow inside it.
    Layer,
    Handler,
}

/// The rules of one layer or handler.
#[derive(Clone, Copy)]
pub(super) struct Stage<'a> {
    pub(super) engine: &'a Engine,
    pub(super) rules: &'a [Rule],
    pub(super) owner: Owner,
    pub(super) level: Level,
}

/// What is left to do once the early claims are charged.
#[derive(Default)]
pub(super) struct Rest {
    /// `None` if no rule waits for the extractors.
    pub(super) deferred: Option<Box<DeferredStage>>,
    /// A limit wanted the caller, and there was none.
    pub(super) lacked_caller: bool,
}

impl Stage<'_> {
    /// Adds the claims that need nothing but the request's head.
    pub(super) fn early(
        self,
        requester: &mut Requester,
        claims: &mut Claims,
        labels: &mut Labels,
    ) -> Result<Rest, Unidentified> {
        let mut rest = Rest::default();
        let is_exempt = screen(self.engine, requester)?;
        if requester.lacked_caller() && !self.rules.iter().any(|rule| rule.has_caller) {
            let has_no_source =
                self.owner == Owner::Handler && requester.identities.verifier.is_none();
            requester.identities.callers.note_absent(evidence(has_no_source));
        }
        for rule in self.rules {
            let applies = !is_exempt && applies(rule, requester)?;
            let limit = self.engine.limits.get(rule.limit);
            let awaits = self.awaits(rule);
            if rule.has_caller {
                let deferred = rest.deferred.get_or_insert_default();
                deferred.add_for_caller(
                    applies.then_some((Rule { limit, ..*rule }, awaits)),
                    requester,
                )?;
                continue;
            }
            let ask = if applies { ask(self.engine, requester, limit, rule) } else { Ok(None) };
            if requester.lacked_caller() {
                rest.lacked_caller = true;
                let expects_no_guests = ask.is_err() && requester.identities.verifier.is_none();
                // A limit that counts by API key gets its callers from the verifier.
                if !limit.0.names().needs_verifier {
                    let evidence = evidence(expects_no_guests || rule.key_by.is_some());
                    requester.identities.callers.note_absent(evidence);
                }
            }
            if rule.is_deferred {
                let deferred = rest.deferred.get_or_insert_default();
                deferred.add(ask?, rule, awaits, requester);
            } else if let Some(claim) = ask?.as_ref().and_then(|ask| self.engine.claim(ask)) {
                claims.push(Claim { level: self.level, ..claim.awaiting(awaits) });
                if requester.identities.wants_labels {
                    labels.push((claim.op.key.id, requester.take_label()));
                }
            }
        }
        screen_claims(self.engine, claims)?;
        Ok(rest)
    }

    /// What may change the charge of one of the rules.
    fn awaits(self, rule: &Rule) -> Awaits {
        let declared = &rule.limit.0.declared;
        let (has_later_stage, is_estimate) = match self.owner {
            // A layer cannot know whether the handler will settle, but that is what its `cost` is for.
            Owner::Layer => (true, rule.cost.is_some()),
            Owner::Handler => {
                let is_metered =
                    || rule.cost.is_some() || self.rules.iter().all(|other| other.cost.is_none());
                let any_deferred = self.rules.iter().any(|other| other.is_deferred);
                (any_deferred && !rule.is_deferred, rule.may_settle && is_metered())
            }
        };
        Awaits {
            stages: has_later_stage && !matches!(declared.charge_on, ChargeOn::Any),
            outcome: declared.watches_status(),
            settlement: is_estimate,
        }
    }
}

fn evidence(is_strong: bool) -> Evidence {
    if is_strong { Evidence::Strong } else { Evidence::Weak }
}

fn applies(rule: &Rule, requester: &Requester) -> Result<bool, Unidentified> {
    if let Some(conflict) = registry::conflict(rule.limit) {
        return Err(Unidentified::SetUp(conflict));
    }
    let declared = &rule.limit.0.declared;
    if declared.reset_on.is_some() && rule.key_by.is_none() && declared.resets_across_accounts() {
        return Err(Unidentified::SetUp(Rule::NEEDS_AN_ACCOUNT));
    }
    Ok(!requester.parts().is_some_and(|parts| rule.skips(parts)))
}
