//! Checks the limits of one layer or handler, as far as they need nothing but the request's head.
//!
//! Nothing here is a future unless the overrides, the verifier or the store must be waited for.

use axum::http::Method;
use axum::http::request::Parts;
use axum::response::Response;

use super::deferred::Deferred;
use super::gate::{Gate, Later};
use super::{Protocol, Tracker};
use crate::identity::{Evidence, KnownFacts, RequestFacts, Unidentified};
use crate::limit::{ChargeOn, Rule, registry};
use crate::reservation::{Awaits, Claim, Decided, Engine, Level, Reservation};
use crate::store::Unanswered;

/// The rules of one layer or handler.
#[derive(Clone, Copy)]
pub(super) struct Stage<'a> {
    pub(super) rules: &'a [Rule],
    pub(super) owner: Owner,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// More limits may follow inside it.
    Layer,
    Handler(Arguments),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arguments {
    None,
    WithoutCharge,
    /// So a cost may be an estimate.
    WithCharge,
}

pub(super) enum Admission {
    Decided(Result<Gate, Response>),
    Waiting(Box<Waiting>),
}

pub(super) struct Waiting(Attempt, Wait);

enum Wait {
    Overrides,
    Verifier,
    Store(Unanswered),
}

/// A request on its way through a stage.
struct Attempt {
    gate: Gate,
    known: KnownFacts,
    reservation: Reservation,
}

impl Stage<'_> {
    pub(super) fn admit(self, parts: &mut Parts) -> Admission {
        let is_head = parts.method == Method::HEAD;
        let tracker = match Tracker::of(parts) {
            Ok(tracker) => tracker,
            Err(refusal) => return Admission::Decided(Err(refusal)),
        };
        let gate = Gate::open(tracker, self.rules, self.owner == Owner::Layer, is_head);
        let known = std::mem::take(&mut tracker.known);
        let mut attempt = Attempt { gate, known, reservation: Reservation::default() };
        let checked = match &attempt.gate.state.setup.engine {
            Some(engine) if !engine.poller.is_ready() => Err(Wait::Overrides),
            _ => attempt.check(self, parts),
        };
        match checked {
            Ok(decided) => Admission::Decided(attempt.conclude(decided, self, parts)),
            Err(wait) => Admission::Waiting(Box::new(Waiting(attempt, wait))),
        }
    }

    /// Adds the claims that can be made now to `reservation`, and leaves the others with the gate.
    #[inline]
    fn claim(
        self,
        engine: &Engine,
        facts: &mut RequestFacts,
        reservation: &mut Reservation,
        later: &mut Later,
    ) -> Result<(), Unidentified> {
        let identities = facts.identities;
        let has_verifier = identities.verifier.is_some();
        let is_exempt = engine
            .screen(facts)
            .inspect_err(|refusal| engine.report_screening(refusal, facts, self.rules))?;
        if facts.lacked_caller() && !self.rules.iter().any(|rule| rule.has_caller) {
            identities.callers.note_absent(evidence(self.owner != Owner::Layer && !has_verifier));
        }
        reservation.begin(self.rules.len());
        for (number, rule) in self.rules.iter().enumerate() {
            let rule = &rule.sharing_caller(&engine.limits);
            let applies = !is_exempt && applies(rule, engine, facts)?;
            let (limit, awaits) = (rule.limit, self.awaits(rule));
            let deferred = |identity| Deferred::new(number, *rule, awaits, identity, identities);
            if rule.has_caller {
                let stage = later.deferred.get_or_insert_default();
                if applies {
                    facts.save(limit, rule.key_by.is_some(), &mut stage.head)?;
                }
                stage.rules.extend(applies.then(|| deferred(None)));
                continue;
            }
            let identity = if applies { engine.identify(facts, rule) } else { Ok(None) };
            if facts.lacked_caller() {
                later.lacks_caller = true;
                let expects_no_guests = identity.is_err() && !has_verifier;
                // A limit that counts by API key gets its callers from the verifier.
                if !limit.0.names().needs_verifier {
                    identities
                        .callers
                        .note_absent(evidence(expects_no_guests || rule.key_by.is_some()));
                }
            }
            if rule.is_deferred {
                let rules = &mut later.deferred.get_or_insert_default().rules;
                rules.extend(identity?.map(|identity| deferred(Some(identity))));
            } else if let Some(identity) = identity? {
                if self.owner == Owner::Layer && !identity.has_caller {
                    later.layer_without_caller = Some(limit);
                }
                let claim = Claim::new(limit, identity, identities).under(rule, awaits);
                claim.check_quota().map_err(Unidentified::SetUp)?;
                reservation.add(engine, &claim);
            }
        }
        if let Some(stage) = &mut later.deferred {
            facts.save_known(&mut stage.head);
        }
        reservation.screen(engine)
    }

    /// What may change the charge of one of the rules.
    #[inline]
    fn awaits(self, rule: &Rule) -> Awaits {
        let declared = &rule.limit.0.declared;
        let (has_later_stage, is_estimate) = match self.owner {
            // A layer cannot know whether the handler will settle, but that is what its `cost` is for.
            Owner::Layer => (true, rule.cost.is_some()),
            Owner::Handler(arguments) => {
                let is_metered =
                    || rule.cost.is_some() || self.rules.iter().all(|other| other.cost.is_none());
                let any_deferred = self.rules.iter().any(|other| other.is_deferred);
                (
                    any_deferred && !rule.is_deferred,
                    arguments == Arguments::WithCharge && is_metered(),
                )
            }
        };
        Awaits {
            stages: has_later_stage && !matches!(declared.charge_on, ChargeOn::Any),
            outcome: declared.watches_status(),
            settlement: is_estimate,
        }
    }
}

impl Attempt {
    /// Decides the stage, or tells what that must wait for.
    #[inline]
    fn check(&mut self, stage: Stage, parts: &mut Parts) -> Result<Decided, Wait> {
        let Gate { state, level, later, .. } = &mut self.gate;
        let Some(engine) = &state.setup.engine else { return Ok(Ok(())) };
        let mut facts =
            RequestFacts::new(&state.setup.identities, parts, std::mem::take(&mut self.known));
        let claimed = stage.claim(engine, &mut facts, &mut self.reservation, later);
        // A limit that needs no API key has not looked at its holder.
        for entitlements in facts.known_entitlements().filter(|own| !own.quotas.is_empty()) {
            self.reservation.note_late_quotas(entitlements);
            if *level != Level::FIRST {
                state.lock().reservation.note_late_quotas(entitlements);
            }
        }
        self.known = facts.into_known();
        match claimed {
            Ok(()) => {}
            Err(Unidentified::Unverified) => {
                *later = Later::default();
                return Err(Wait::Verifier);
            }
            Err(unidentified) => return Ok(Err(unidentified.into())),
        }
        if *level != Level::FIRST {
            self.reservation.credit(&state.lock().reservation);
        }
        self.reservation.charge_at_once(engine, Some(parts)).map_err(Wait::Store)
    }

    #[inline]
    fn conclude(self, decided: Decided, stage: Stage, parts: &mut Parts) -> Result<Gate, Response> {
        let Self { mut gate, known, reservation } = self;
        if let Err(denial) = decided {
            let (response, status) =
                gate.state.setup.refuse(&denial, parts, &Protocol::of(&parts.headers));
            // At the first gate there is nothing to refund.
            if gate.level != Level::FIRST {
                gate.state.lock().note_refusal(status, reservation.waited);
            }
            return Err(response);
        }
        let is_last = stage.owner != Owner::Layer && gate.later.deferred.is_none();
        if gate.level != Level::FIRST {
            gate.absorb(reservation, is_last);
        } else if let Err(reservation) = gate.state.begin(stage.rules, reservation) {
            gate.state = Tracker::of(parts)?.start_anew();
            gate.is_copy = true;
            let _ = gate.state.begin(stage.rules, reservation);
        }
        if let Some(deferred) = &mut gate.later.deferred {
            deferred.keep_head(parts, &gate.state.setup);
        }
        if stage.owner != Owner::Handler(Arguments::None) {
            let tracker = Tracker::of(parts)?;
            tracker.known = known;
            if stage.owner == Owner::Layer {
                tracker.level = gate.level.next();
            }
        }
        Ok(gate)
    }
}

impl Waiting {
    pub(super) async fn admit(
        mut self: Box<Self>,
        stage: Stage<'_>,
        parts: &mut Parts,
    ) -> Result<Gate, Response> {
        let Self(attempt, wait) = &mut *self;
        let decided = loop {
            let Attempt { gate, known, reservation } = &mut *attempt;
            let Some(engine) = &gate.state.setup.engine else { break Ok(()) };
            match std::mem::replace(wait, Wait::Overrides) {
                Wait::Overrides => {
                    reservation.waited += engine.poller.ready().await.unwrap_or_default();
                }
                Wait::Verifier => Box::pin(known.verify(&gate.state.setup.identities, parts)).await,
                Wait::Store(unanswered) => {
                    break reservation.charge_later(engine, unanswered, Some(parts)).await;
                }
            }
            match attempt.check(stage, parts) {
                Ok(decided) => break decided,
                Err(next) => *wait = next,
            }
        };
        self.0.conclude(decided, stage, parts)
    }
}

fn evidence(is_strong: bool) -> Evidence {
    if is_strong { Evidence::Strong } else { Evidence::Weak }
}

#[inline]
fn applies(rule: &Rule, engine: &Engine, facts: &RequestFacts) -> Result<bool, Unidentified> {
    if let Some(conflict) = registry::conflict(rule.limit) {
        return Err(Unidentified::SetUp(conflict));
    }
    engine.limits.meet(rule.limit).map_err(Unidentified::SetUp)?;
    let declared = &rule.limit.0.declared;
    if declared.reset_on.is_some() && rule.key_by.is_none() && declared.resets_across_accounts() {
        return Err(Unidentified::SetUp(Rule::NEEDS_AN_ACCOUNT));
    }
    Ok(!facts.parts().is_some_and(|parts| rule.skips(parts)))
}
