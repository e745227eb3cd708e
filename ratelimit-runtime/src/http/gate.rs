//! Takes a request through the limits of one layer or handler, and its response back out.

use std::ops::Range;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use smallvec::SmallVec;

use super::body::HoldingBody;
use super::handler::Limited;
use super::refusal::Reason;
use super::visit::{Settling, Visit};
use crate::engine::{Ask, Claim, Claims, Denial, Engine, Mode, Standing};
use crate::identity::{Grouping, Key, Requester, Unidentified};
use crate::limit::{Quota, Rule, registry};
use crate::quantity::Units;

/// One layer's or handler's hold on a request that it has admitted.
#[allow(missing_debug_implementations, reason = "only generated code holds one")]
pub struct Gate {
    visit: Arc<Visit>,
    /// Which of the ledger's claims are this gate's.
    own: Range<usize>,
    outermost: bool,
    /// One for each late rule, unless the request is exempt from them all.
    late: SmallVec<[Option<Late>; 1]>,
}

/// A limit that waits for values from the handler's arguments.
#[allow(missing_debug_implementations, reason = "only generated code holds one")]
pub struct Late {
    ask: Ask,
    grouping: Grouping,
    /// What the `key_by` value is called, until it is supplied.
    lacks: Option<&'static str>,
}

impl Late {
    /// Supplies the value of `key_by`.
    #[allow(clippy::needless_pass_by_value, reason = "the temporary must end in generated code")]
    pub fn key(&mut self, key: Key) {
        if let Some(client) = key.extend(self.ask.client, self.grouping) {
            (self.ask.client, self.lacks) = (client, None);
        }
    }

    /// Supplies the value of `cost`.
    pub fn cost(&mut self, cost: impl TryInto<u64>) {
        self.ask.cost = Some(Units::of_cost(cost));
    }

    /// Supplies the value of `quota`.
    pub fn quota(&mut self, quota: Option<Quota>) {
        self.ask.quota = quota.or(self.ask.quota);
    }
}

impl Gate {
    /// Checks the rules that need nothing but the request's head.
    pub(super) async fn enter(parts: &mut Parts, rules: &[Rule]) -> Result<Self, Response> {
        let mut gate = Self::new(Visit::of(parts)?, rules);
        match gate.admit(parts, rules).await {
            Ok(()) => Ok(gate),
            Err(reason) => Err(gate.refuse(reason).await),
        }
    }

    fn new(visit: Arc<Visit>, rules: &[Rule]) -> Self {
        let mut ledger = visit.ledger.lock();
        let (first, outermost) = (ledger.claims.len(), !ledger.entered);
        ledger.mark_refundable(0);
        (ledger.entered, ledger.refused, ledger.innermost) = (true, false, first);
        ledger.priced = rules.iter().any(|rule| rule.cost.is_some());
        drop(ledger);
        Self { visit, own: first..first, outermost, late: SmallVec::new() }
    }

    async fn admit(&mut self, parts: &mut Parts, rules: &[Rule]) -> Result<(), Reason> {
        let limiter = &self.visit.limiter.0;
        let Some(engine) = &limiter.engine else { return Ok(()) };
        engine.ready().await;
        let mut requester = Requester::new(&limiter.identities, parts);
        let mut claims = Claims::new();
        let grouping = limiter.identities.grouping;
        while let Err(unidentified) =
            plan(engine, &mut requester, rules, grouping, &mut claims, &mut self.late)
        {
            match unidentified {
                Unidentified::Unverified => requester.verify().await,
                other => return Err(Reason::Unidentified(other)),
            }
        }
        self.own.end = charge(&self.visit, engine, &mut claims).await?;
        Ok(())
    }

    /// The late rule with this number, unless it is skipped.
    pub fn late(&mut self, index: usize) -> Option<&mut Late> {
        self.late.get_mut(index)?.as_mut()
    }

    /// Checks the late rules.
    ///
    /// # Errors
    ///
    /// The response to send instead of running the handler.
    pub async fn admit_late(&mut self) -> Result<(), Response> {
        match self.charge_late().await {
            Ok(()) => Ok(()),
            Err(reason) => Err(self.refuse(reason).await),
        }
    }

    async fn charge_late(&mut self) -> Result<(), Reason> {
        let Some(engine) = &self.visit.limiter.0.engine else { return Ok(()) };
        self.visit.ledger.lock().mark_refundable(0);
        let mut claims = Claims::new();
        for late in self.late.iter().flatten() {
            match late.lacks {
                None => claims.extend(engine.claim(late.ask)),
                Some(subject) if engine.mode(late.ask.limit) == Mode::Enforce => {
                    return Err(Reason::Blank(subject));
                }
                Some(_) => {}
            }
        }
        self.own.end = charge(&self.visit, engine, &mut claims).await?;
        Ok(())
    }

    /// Gives back whatever the earlier stages took.
    async fn refuse(&self, reason: Reason) -> Response {
        let charged = {
            let mut ledger = self.visit.ledger.lock();
            ledger.refused = true;
            ledger.entered &= !self.outermost;
            ledger.claims.len()
        };
        if charged > 0 {
            Box::pin(self.visit.conclude(0..charged, |_| Some(false))).await;
        }
        let limiter = &self.visit.limiter.0;
        limiter.responder.refuse(&reason, &limiter.identities.key_header)
    }

    /// Finishes the handler's response. It is converted at once, since it need not be `Send`.
    pub fn respond<R: IntoResponse>(self, output: R) -> impl Future<Output = Limited<R>> {
        futures_util::FutureExt::map(self.leave(output.into_response()), Limited::new)
    }

    /// Applies `charge_on`, and at the outermost gate adds the headers and ties slots to the body.
    pub(super) async fn leave(self, mut response: Response) -> Response {
        let status = response.status();
        let keeps = |claim: &Claim| claim.limit.0.declared.charge_on.map(|keeps| keeps(status));
        let undecided = |claim: &Claim| claim.limit.0.declared.charge_on.is_some();
        if self.visit.ledger.lock().claims[self.own.clone()].iter().any(undecided) {
            Box::pin(self.visit.conclude(self.own.clone(), keeps)).await;
        }
        if !self.outermost {
            return response;
        }
        let mut ledger = self.visit.ledger.lock();
        ledger.entered = false;
        if ledger.refused {
            return response;
        }
        let style = self.visit.limiter.0.responder.style;
        // A handler that refuses by a direct check describes that limit itself.
        let described = status == StatusCode::TOO_MANY_REQUESTS && style.is_in(response.headers());
        if let (Some(standing), false) = (Standing::tightest(&ledger.claims), described) {
            style.write(&standing, response.headers_mut());
        }
        let holds_slot = ledger.claims.iter().any(Claim::is_slot);
        drop(ledger);
        if holds_slot { response.map(|body| HoldingBody::wrap(body, self.visit)) } else { response }
    }
}

/// Works out what the request asks of each rule.
fn plan(
    engine: &Engine,
    requester: &mut Requester,
    rules: &[Rule],
    grouping: Grouping,
    claims: &mut Claims,
    late: &mut SmallVec<[Option<Late>; 1]>,
) -> Result<(), Unidentified> {
    claims.clear();
    late.clear();
    if requester.is_exempt()? {
        return Ok(());
    }
    for rule in rules {
        let ask = ask(engine, requester, rule)?;
        if rule.late {
            late.push(ask.map(|ask| Late { ask, grouping, lacks: rule.key_by }));
        } else {
            claims.extend(ask.and_then(|ask| engine.claim(ask)));
        }
    }
    Ok(())
}

fn ask(
    engine: &Engine,
    requester: &mut Requester,
    rule: &Rule,
) -> Result<Option<Ask>, Unidentified> {
    if let Some(conflict) = registry::conflict(rule.limit) {
        return Err(Unidentified::SetUp(conflict));
    }
    if rule.skips(requester.parts) {
        return Ok(None);
    }
    match requester.identify(rule) {
        Ok((client, quota)) => Ok(Some(Ask { limit: rule.limit, client, cost: rule.cost, quota })),
        Err(unidentified @ (Unidentified::Unverified | Unidentified::SetUp(_))) => {
            Err(unidentified)
        }
        Err(unidentified) if engine.mode(rule.limit) == Mode::Enforce => Err(unidentified),
        // A limit that is not enforced refuses nobody, not even for lack of a key.
        Err(_) => Ok(None),
    }
}

/// One stage. Gives the length of the ledger with its claims in it.
async fn charge(visit: &Visit, engine: &Arc<Engine>, claims: &mut Claims) -> Result<usize, Reason> {
    match engine.decide(claims).await {
        Ok(()) => {
            let mut ledger = visit.ledger.lock();
            ledger.claims.append(claims);
            if ledger.settling == Settling::Possible {
                ledger.mark_refundable(ledger.innermost);
            }
            Ok(ledger.claims.len())
        }
        Err(Denial::Limited) => {
            Err(Standing::tightest(claims).map_or(Reason::Unavailable, Reason::Limited))
        }
        Err(Denial::Unavailable) => Err(Reason::Unavailable),
    }
}
