//! What one request has been charged, across all its stages.

use std::borrow::Borrow;
use std::ops::{Deref, Range};
use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{Extensions, StatusCode};
use axum::response::Response;
use parking_lot::Mutex;

use super::refusal::Responder;
use crate::engine::{Claim, Claims};
use crate::limiter::{RateLimiter, Shared};
use crate::quantity::Units;

const NO_LIMITER: &str = "no limiter is installed; serve the app with \
    `limiter.make_service(app)?`, or add `.layer(limiter.clone())` after its routes and after \
    any `RateLimitLayer`";

/// In-flight slots are held for as long as this lives.
pub(super) struct Visit {
    pub(super) limiter: Arc<RateLimiter>,
    pub(super) ledger: Mutex<Ledger>,
}

/// An `Arc<Visit>` for handlers' futures to hold. It hides the types behind it, whose debug info
/// would otherwise be generated again whenever a handler is edited.
#[derive(Clone)]
pub(super) struct Opaque(Arc<dyn Borrow<Visit> + Send + Sync>);

impl Deref for Opaque {
    type Target = Visit;

    fn deref(&self) -> &Visit {
        (*self.0).borrow()
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) claims: Claims,
    /// How many gates have joined.
    gates: u32,
    /// The status that one of them refused the request with.
    pub(super) refused: Option<StatusCode>,
    /// Where the claims of the innermost gate begin.
    pub(super) innermost: usize,
    /// A limit of that gate has a `cost`, even if this client is exempt from it.
    pub(super) priced: bool,
    pub(super) settling: Settling,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Settling {
    #[default]
    Impossible,
    /// The handler has a `Charge`.
    Possible,
    Done,
}

/// What a request carries in its extensions. An app may copy those into retries and sub-requests,
/// so a ticket admits one gate to the ledger, and any later holder gets a ledger of its own.
#[derive(Clone)]
struct Ticket {
    visit: Arc<Visit>,
    gate: u32,
}

/// What opens a gate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// It passes the ticket on, to the gates inside it.
    Layer,
    Handler,
}

impl Ticket {
    fn new(limiter: &Arc<RateLimiter>) -> Self {
        Self {
            visit: Arc::new(Visit { limiter: Arc::clone(limiter), ledger: Mutex::default() }),
            gate: 0,
        }
    }
}

impl Visit {
    /// A limiter that is installed twice keeps one ledger, so that refunds reach every stage.
    pub(super) fn begin(limiter: &Arc<RateLimiter>, extensions: &mut Extensions) {
        if let Some(outer) = extensions.insert(Ticket::new(limiter))
            && Arc::ptr_eq(&outer.visit.limiter.0, &limiter.0)
        {
            extensions.insert(outer);
        }
    }

    pub(super) fn limiter(&self) -> &Shared {
        &self.limiter.0
    }

    pub(super) fn of(parts: &Parts) -> Result<Arc<Self>, Response> {
        parts
            .extensions
            .get()
            .map(|ticket: &Ticket| Arc::clone(&ticket.visit))
            .ok_or_else(no_limiter)
    }

    /// Admits a gate. Gives the visit, where the gate's claims begin, and whether it is the first.
    pub(super) fn join(
        parts: &mut Parts,
        owner: Owner,
        priced: bool,
    ) -> Result<(Opaque, usize, bool), Response> {
        let ticket: &mut Ticket = parts.extensions.get_mut().ok_or_else(no_limiter)?;
        loop {
            let mut ledger = ticket.visit.ledger.lock();
            if ledger.gates == ticket.gate {
                ledger.mark_refundable(0);
                ledger.gates += 1;
                (ledger.innermost, ledger.priced) = (ledger.claims.len(), priced);
                ticket.gate += u32::from(owner == Owner::Layer);
                return Ok((Opaque(ticket.visit.clone()), ledger.innermost, ledger.gates == 1));
            }
            drop(ledger);
            *ticket = Ticket::new(&ticket.visit.limiter);
        }
    }

    /// Concludes the claims in `range` that `keep` has a verdict on.
    pub(super) async fn conclude(
        &self,
        range: Range<usize>,
        keep: impl Fn(&Claim) -> Option<bool>,
    ) {
        let Some(engine) = &self.limiter().engine else { return };
        let changes: Vec<_> = self
            .ledger
            .lock()
            .claims
            .iter_mut()
            .enumerate()
            .filter(|(index, _)| range.contains(index))
            .filter_map(|(index, claim)| Some((index, engine.conclude(claim, keep(claim)?))))
            .collect();
        for (index, change) in changes {
            if let Some(reading) = change.await {
                self.ledger.lock().claims[index].reading = Some(reading);
            }
        }
    }

    /// Corrects the cost of the innermost gate's limits: those with a `cost`, if any has one.
    pub(super) async fn settle(&self, actual: Units) {
        let Some(engine) = &self.limiter().engine else { return };
        let changes: Vec<_> = {
            let mut ledger = self.ledger.lock();
            if std::mem::replace(&mut ledger.settling, Settling::Done) == Settling::Done {
                return;
            }
            let (innermost, priced) = (ledger.innermost, ledger.priced);
            let claims = ledger.claims.iter_mut().enumerate().skip(innermost);
            let metered = claims.filter(|(_, claim)| claim.priced == priced);
            metered.map(|(index, claim)| (index, engine.settle(claim, actual))).collect()
        };
        for (index, change) in changes {
            if let Some(settlement) = change.await {
                self.ledger.lock().claims[index].add_settlement(settlement);
            }
        }
    }
}

fn no_limiter() -> Response {
    Responder::default().set_up_mistake(NO_LIMITER)
}

impl Ledger {
    /// Notes that the claims so far may be given back, so that their refusals are not remembered.
    pub(super) fn mark_refundable(&self, from: usize) {
        self.claims.iter().skip(from).for_each(|claim| claim.limit.0.mark_refundable());
    }
}
