//! The owner of all that one request or direct call has been charged.
//!
//! ```text
//! open ──admit──▶ admitted ──finish──▶ finished ──drop──▶ closed
//!  ↺ charge        ↺ settle             ↺ settle
//! ```
//!
//! `finish` and the drop can come in any earlier state too. docs/architecture.md explains each step.

use std::future::{Ready, ready};
use std::sync::Arc;

use futures_util::future::{BoxFuture, Either};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::charged::{Charged, Sent};
use super::status::LimitStatuses;
use super::{Awaits, Claim, Claims, Context, Denial, Engine};
use crate::algorithm::{Action, Op, Ops, Reading};
use crate::quantity::{Micros, Units};
use crate::store::{Amendment, Origin};

/// Dropping it keeps whatever is undecided, and frees its slots.
#[derive(Default)]
pub(crate) struct Reservation {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    charges: SmallVec<[Charged; 1]>,
    /// Something has a way to settle the estimates.
    may_settle: bool,
    /// For the store, over all stages and amendments. They share one bound.
    waited: Micros,
    /// Only if dropping has work to do, since all cores would contend for its reference count.
    engine: Option<Arc<Engine>>,
}

/// How a request ended.
pub(crate) enum Ending<'a> {
    /// It was answered or refused. The function tells what becomes of each charge.
    Answered(&'a dyn Fn(&Claim) -> Fate),
    /// A fault of ours or of the store kept it from being served.
    Unavailable,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Kept,
    /// A later call to `finish` will tell.
    Undecided,
    Refunded,
    /// Refunded, along with the client's earlier charges.
    Forgiven,
}

impl Fate {
    pub(crate) fn kept_if(is_kept: bool) -> Self {
        if is_kept { Self::Kept } else { Self::Refunded }
    }
}

/// Changes that the store has yet to answer, each with the number of its charge.
#[derive(Default)]
#[must_use]
pub(crate) struct Amendments(Vec<(usize, Amendment)>);

type Charging<'a> = Either<Ready<Result<(), Denial>>, BoxFuture<'a, Result<(), Denial>>>;

pub(crate) enum Finished {
    Now(LimitStatuses),
    OnceConfirmed(Amendments),
}

impl Reservation {
    /// Waits until the overrides are current.
    #[inline]
    pub(crate) async fn prepare(&self, engine: &Engine) {
        if let Some(waited) = engine.background.ready().await {
            self.state.lock().waited += waited;
        }
    }

    /// Charges one stage, all or nothing, in one round trip.
    ///
    /// An answer from this process comes without a future being built, which saves a twentieth of
    /// a request to the memory store.
    #[inline]
    pub(crate) fn charge<'a>(
        &'a self,
        engine: &'a Arc<Engine>,
        claims: &'a mut Claims,
        context: Context<'a>,
    ) -> Charging<'a> {
        Claim::merge_by_counter(claims);
        self.state.lock().credit_earlier_stages(claims);
        let claims = &claims[..];
        if claims.is_empty() {
            return Either::Left(ready(Ok(())));
        }
        let check: Ops = claims.iter().map(Claim::charge).collect();
        let mut unanswered = match engine.store.answer_at_once(&check) {
            Ok((ref readings, origin)) => {
                return Either::Left(ready(
                    self.conclude(engine, claims, &check, readings, origin, context),
                ));
            }
            Err(unanswered) => unanswered,
        };
        Either::Right(Box::pin(async move {
            unanswered.waited = self.state.lock().waited;
            let answer = unanswered.check(&check, engine.check_options(claims)).await;
            self.state.lock().waited = unanswered.waited;
            match answer {
                Ok((readings, origin)) => {
                    self.conclude(engine, claims, &check, &readings, origin, context)
                }
                Err(fault) => engine.decide_without_store(claims, fault, context),
            }
        }))
    }

    pub(crate) fn conclude(
        &self,
        engine: &Arc<Engine>,
        claims: &[Claim],
        check: &[Op],
        readings: &[Reading],
        origin: Origin,
        context: Context,
    ) -> Result<(), Denial> {
        engine.decide(claims, check, readings, origin, context)?;
        self.state.lock().record(engine, claims, check, readings, origin);
        Ok(())
    }

    /// Notes that the request has passed its last stage.
    pub(crate) fn admit(&self, engine: &Engine) {
        for charged in &mut self.state.lock().charges {
            charged.claim.awaits.stages = false;
            charged.keep_if_final(engine);
        }
    }

    /// Gives back all that has been charged so far, and tells the client nothing of it.
    pub(crate) fn waive(&self, engine: &Engine) -> Amendments {
        self.state.lock().amend_each(|charged| {
            let sent = charged.refund(engine, Action::Undo);
            charged.is_waived = true;
            sent
        })
    }

    /// Keeps estimates open after `finish`, until they are settled or this is dropped.
    pub(crate) fn expect_settlement(&self) {
        self.state.lock().may_settle = true;
    }

    /// Corrects the cost of the charges that are `chosen`, unless that has been done.
    pub(crate) fn settle(
        &self,
        engine: &Engine,
        actual: Units,
        chosen: impl Fn(&Claim) -> bool,
    ) -> Amendments {
        self.state.lock().amend_each(|charged| {
            if !chosen(&charged.claim) || std::mem::replace(&mut charged.is_settled, true) {
                return Sent::new();
            }
            let mut sent = charged.settle(engine, actual);
            charged.claim.awaits.settlement = false;
            sent.extend(charged.keep_if_final(engine));
            sent
        })
    }

    /// Keeps or refunds each charge. Slots that are kept last until this is dropped.
    pub(crate) fn finish(&self, engine: &Engine, ending: &Ending) -> Finished {
        let mut state = self.state.lock();
        let may_settle = state.may_settle;
        // Most requests end with nothing to tell the store.
        if let Ending::Answered(fate) = ending
            && state.engine.is_none()
            && state.charges.iter().all(|Charged { claim, .. }| {
                !claim.op.terms.is_estimate && fate(claim) == Fate::Kept
            })
        {
            return Finished::Now(state.statuses());
        }
        let amendments = state.amend_each(|charged| {
            let Ending::Answered(fate) = ending else {
                return charged.refund(engine, Action::Undo);
            };
            match fate(&charged.claim) {
                Fate::Undecided => Sent::new(),
                Fate::Refunded => charged.refund(engine, Action::Refund),
                Fate::Forgiven => charged.forgive(engine),
                Fate::Kept => {
                    let settlement = charged.claim.awaits.settlement && may_settle;
                    charged.claim.awaits = Awaits { settlement, ..Awaits::NOTHING };
                    charged.keep_if_final(engine)
                }
            }
        });
        if amendments.0.is_empty() {
            Finished::Now(state.statuses())
        } else {
            Finished::OnceConfirmed(amendments)
        }
    }

    /// Waits until the store has applied the changes, or is known to be out, or the request has
    /// waited long enough. They arrive in any case.
    pub(crate) async fn confirm(&self, engine: &Engine, amendments: Amendments) {
        if amendments.0.is_empty() {
            return;
        }
        let applied = async {
            for (number, amendment) in amendments.0 {
                if let Some(reading) = amendment.applied().await {
                    self.state.lock().charges[number].reading = reading;
                }
            }
        };
        let waited = self.state.lock().waited;
        let waited = Box::pin(engine.store.wait_for(applied, waited)).await;
        self.state.lock().waited = waited;
    }

    pub(crate) fn statuses(&self) -> LimitStatuses {
        self.state.lock().statuses()
    }

    /// The statuses, and whether dropping this would end any hold.
    pub(crate) fn summary(&mut self) -> (LimitStatuses, bool) {
        let state = self.state.get_mut();
        (state.statuses(), state.engine.is_some())
    }

    pub(crate) fn has_slots(&self) -> bool {
        self.state.lock().charges.iter().any(Charged::has_slots)
    }
}

impl State {
    fn credit_earlier_stages(&self, claims: &mut [Claim]) {
        for claim in claims {
            if let Some(earlier) = self.charges.iter().find(|old| old.claim.op.key == claim.op.key)
            {
                claim.absorb(&earlier.claim);
                claim.paid = earlier.paid();
            }
        }
    }

    fn statuses(&self) -> LimitStatuses {
        self.charges.iter().filter_map(Charged::status).collect()
    }

    fn record(
        &mut self,
        engine: &Arc<Engine>,
        claims: &[Claim],
        check: &[Op],
        readings: &[Reading],
        origin: Origin,
    ) {
        if claims.len() > 1 {
            self.charges.reserve_exact(claims.len());
        }
        for ((claim, op), reading) in claims.iter().zip(check).zip(readings) {
            let earlier = self.charges.iter().position(|old| old.claim.op.key == op.key);
            let number = earlier.unwrap_or_else(|| {
                self.charges.push(Charged::new(claim));
                self.charges.len() - 1
            });
            let charged = &mut self.charges[number];
            if earlier.is_some() {
                charged.claim = *claim;
            }
            charged.record(engine, op, reading, origin);
            if charged.needs_ending() && self.engine.is_none() {
                self.engine = Some(Arc::clone(engine));
            }
        }
    }

    fn amend_each(&mut self, mut amend: impl FnMut(&mut Charged) -> Sent) -> Amendments {
        let mut unanswered = Vec::new();
        for (number, charged) in self.charges.iter_mut().enumerate() {
            for amendment in amend(charged) {
                match amendment.now() {
                    Ok(reading) => charged.reading = reading.unwrap_or(charged.reading),
                    Err(amendment) => unanswered.push((number, amendment)),
                }
            }
        }
        Amendments(unanswered)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let State { charges, engine: Some(engine), .. } = self.state.get_mut() else { return };
        for charged in charges {
            charged.claim.awaits = Awaits::NOTHING;
            charged.keep_if_final(engine);
            charged.release_slots(engine);
        }
    }
}
