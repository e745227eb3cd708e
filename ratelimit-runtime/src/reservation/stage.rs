//! Turns a store's answer to one stage into a decision, and reports it.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::status::LimitStatuses;
use super::{Claim, Context, Engine, Event, LimitStatus};
use crate::algorithm::{Op, Reading, Verdict, is_refused};
use crate::identity::{Label, StoredClient};
use crate::limit::OnStoreError;
use crate::observe::{self, Outcome};
use crate::quantity::Micros;
use crate::store::{CheckOptions, Fault, Origin};

#[derive(Clone, Debug)]
pub(crate) enum Denial {
    /// With all of the stage's limits.
    Limited(LimitStatuses),
    Unavailable,
}

impl Denial {
    /// `readings` has one entry for each claim, and at least one is a refusal.
    pub(crate) fn of(claims: &[Claim], readings: &[Reading]) -> Self {
        let enforced = claims.iter().zip(readings).filter(|(claim, _)| !claim.op.terms.shadow);
        let statuses = enforced.map(|(claim, reading)| {
            // What an earlier stage paid is about to be refunded.
            let reading = Reading { used: reading.used - claim.paid, ..*reading };
            LimitStatus::new(claim.limit, &claim.op.terms, &reading)
        });
        Self::Limited(statuses.collect())
    }

    /// `None` if the request can never fit.
    pub(crate) fn wait(&self) -> Option<Micros> {
        let Self::Limited(statuses) = self else { return Some(Micros::SECOND) };
        let Verdict::Wait(wait) = LimitStatus::tightest(statuses)?.verdict else { return None };
        Some(wait)
    }
}

impl Engine {
    pub(crate) fn check_options(&self, claims: &[Claim]) -> CheckOptions {
        CheckOptions {
            fall_back: self.strictest(claims).unwrap_or_default() == OnStoreError::Local,
            patience: Micros::MAX,
        }
    }

    /// `check` and `readings` have one entry for each claim.
    #[inline]
    pub(super) fn decide(
        &self,
        claims: &[Claim],
        check: &[Op],
        readings: &[Reading],
        origin: Origin,
        context: Context,
    ) -> Result<(), Denial> {
        let is_refused = is_refused(check, readings);
        for (claim, reading) in claims.iter().zip(readings) {
            let outcome = match reading.verdict {
                Verdict::Fits if is_refused => continue,
                Verdict::Fits => Outcome::Allowed,
                _ if claim.op.terms.shadow => Outcome::ShadowRefused,
                _ => Outcome::Refused,
            };
            let status = || Some(LimitStatus::new(claim.limit, &claim.op.terms, reading));
            self.report(claim, outcome, origin.as_str(), status, context);
        }
        if is_refused { Err(Denial::of(claims, readings)) } else { Ok(()) }
    }

    pub(crate) fn passes_without_store(&self, claims: &[Claim], fault: Fault) -> bool {
        matches!(
            (self.strictest(claims), fault),
            (None, _) | (Some(OnStoreError::Open), Fault::Outage)
        )
    }

    pub(crate) fn decide_without_store(
        &self,
        claims: &[Claim],
        fault: Fault,
        context: Context,
    ) -> Result<(), Denial> {
        let passes = self.passes_without_store(claims, fault);
        for claim in claims {
            let outcome = if passes { Outcome::Unchecked } else { Outcome::Unavailable };
            self.report(claim, outcome, "none", || None, context);
        }
        if passes { Ok(()) } else { Err(Denial::Unavailable) }
    }

    /// Reports a refusal that its queue has given a waiting call.
    pub(crate) fn report_denial(&self, claims: &[Claim], denial: &Denial, context: Context) {
        for claim in claims {
            let Denial::Limited(statuses) = denial else {
                self.report(claim, Outcome::Unavailable, "none", || None, context);
                continue;
            };
            if let Some(&status) = statuses.iter().find(|status| status.is_refusal_by(claim.limit))
            {
                self.report(
                    claim,
                    Outcome::Refused,
                    Origin::Remembered.as_str(),
                    || Some(status),
                    context,
                );
            }
        }
    }

    #[inline]
    fn report(
        &self,
        claim: &Claim,
        outcome: Outcome,
        source: &'static str,
        status: impl FnOnce() -> Option<LimitStatus>,
        context: Context,
    ) {
        let (limit, key) = (claim.limit, &claim.op.key);
        self.observer.decision(limit.name(), outcome, source);
        let activity = self.activity.get();
        if activity.is_none() && self.hook.is_none() {
            return;
        }
        let unnamed = Label::default();
        let label = context
            .labels
            .iter()
            .find(|(id, _)| *id == key.id)
            .map_or(&unnamed, |(_, label)| label);
        if let Some(activity) = activity.filter(|_| outcome != Outcome::Unavailable) {
            activity.count(limit, key, label, outcome == Outcome::Refused);
        }
        if let Some(hook) = &self.hook {
            let stored = StoredClient(key.id ^ limit.0.names().budget_id);
            let event = Event {
                limit,
                outcome,
                status: status(),
                request: context.request,
                label,
                stored,
                client: OnceCell::new(),
            };
            if catch_unwind(AssertUnwindSafe(|| hook(&event))).is_err() {
                observe::set_up_mistake("the `on_decision` hook panicked; the request went on");
            }
        }
    }

    /// `None` if every claim is a shadow.
    fn strictest(&self, claims: &[Claim]) -> Option<OnStoreError> {
        let enforced = claims.iter().filter(|claim| !claim.op.terms.shadow);
        enforced
            .map(|claim| claim.limit.0.declared.on_store_error.unwrap_or(self.on_store_error))
            .max()
    }
}
