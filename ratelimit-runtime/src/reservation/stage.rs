//! Turns the claims of one stage into a decision, and reports it.
//!
//! A stage begins as a reservation of its own. It is charged all or nothing, in one round trip.

use std::sync::Arc;

use axum::http::request::Parts;

use super::status::LimitStatuses;
use super::{Claim, CounterCharge, Engine, LimitStatus, Reservation, Resolved};
use crate::algorithm::{Ops, Reading, Verdict};
use crate::identity::Unidentified;
use crate::limit::OnStoreError;
use crate::observe::Outcome;
use crate::quantity::Micros;
use crate::store::{CheckOptions, Fault, Origin, Unanswered};

/// Why a request or a direct call does not pass.
#[derive(Clone, Debug)]
pub(crate) enum Denial {
    /// With all of the stage's limits.
    Limited(LimitStatuses),
    Unavailable,
    Unidentified(Unidentified),
}

pub(crate) type Decided = Result<(), Denial>;

impl Denial {
    /// `None` if waiting would not help.
    pub(crate) fn wait(&self) -> Option<Micros> {
        match self {
            Self::Limited(statuses) => match LimitStatus::tightest(statuses)?.verdict {
                Verdict::Wait(wait) => Some(wait),
                Verdict::Fits | Verdict::Never => None,
            },
            Self::Unavailable => Some(Micros::SECOND),
            Self::Unidentified(_) => None,
        }
    }
}

impl From<Unidentified> for Denial {
    fn from(unidentified: Unidentified) -> Self {
        Self::Unidentified(unidentified)
    }
}

impl Reservation {
    pub(crate) fn of(engine: &Engine, claims: &[Claim]) -> Self {
        let mut stage = Self::default();
        stage.begin(claims.len());
        for claim in claims {
            stage.add(engine, claim);
        }
        stage
    }

    /// Makes room for so many claims, in place of any that it has.
    #[inline]
    pub(crate) fn begin(&mut self, claims: usize) {
        self.charges = Vec::with_capacity(claims);
    }

    /// Adds a claim, unless its client is not limited.
    #[inline]
    pub(crate) fn add(&mut self, engine: &Engine, claim: &Claim) {
        let Resolved { op, is_counted: true, .. } = engine.resolve(claim) else { return };
        match self.charges.iter().position(|first| first.op.key.id == op.key.id) {
            Some(first) => self.charges[first].combine(&CounterCharge::new(engine, claim, op)),
            None => self.charges.push(CounterCharge::new(engine, claim, op)),
        }
    }

    /// Fails if the client of any claim is blocked by its hash.
    #[inline]
    pub(crate) fn screen(&self, engine: &Engine) -> Result<(), Unidentified> {
        engine
            .overrides
            .check_blocks(|blocks| {
                let is_blocked =
                    self.charges.iter().any(|charge| blocks.counters.contains(&charge.op.key.id));
                if is_blocked { Err(Unidentified::Forbidden) } else { Ok(()) }
            })
            .inspect_err(|_| {
                for charge in &self.charges {
                    engine.report_blocked(charge.limit, Some(charge.sender()));
                }
            })
    }

    /// Takes account of what the request's earlier stages have paid, and how long they have waited.
    pub(crate) fn credit(&mut self, earlier: &Self) {
        self.waited += earlier.waited;
        for charge in &mut self.charges {
            if let Some(earlier) = earlier.charges.iter().find(|old| old.op.key == charge.op.key) {
                charge.combine(earlier);
            }
        }
    }

    /// The same stage, for another call.
    pub(crate) fn repeated(&self) -> Self {
        Self { charges: self.charges.iter().map(CounterCharge::repeated).collect(), ..*self }
    }

    pub(crate) async fn charge(&mut self, engine: &Engine, request: Option<&Parts>) -> Decided {
        let later = match self.charge_at_once(engine, request) {
            Ok(decided) => return decided,
            Err(unanswered) => Box::pin(self.charge_later(engine, unanswered, request)),
        };
        later.await
    }

    /// Charges the stage, if this process can decide that. If not, `charge_later` must follow.
    #[inline]
    pub(crate) fn charge_at_once(
        &mut self,
        engine: &Engine,
        request: Option<&Parts>,
    ) -> Result<Decided, Unanswered> {
        let (readings, origin) = match &self.charges[..] {
            [] => return Ok(Ok(())),
            [only] => engine.store.answer_at_once(std::slice::from_ref(&only.op))?,
            _ => engine.store.answer_at_once(&self.ops())?,
        };
        Ok(self.decide(engine, &readings, origin, request))
    }

    pub(crate) async fn charge_later(
        &mut self,
        engine: &Engine,
        unanswered: Unanswered,
        request: Option<&Parts>,
    ) -> Decided {
        let (check, options) = (self.ops(), self.check_options(engine));
        match engine.store.check(&check, unanswered, options, &mut self.waited).await {
            Ok((readings, origin)) => self.decide(engine, &readings, origin, request),
            Err(fault) => self.decide_without_store(engine, fault, request),
        }
    }

    fn ops(&self) -> Ops {
        self.charges.iter().map(|charge| charge.op).collect()
    }

    pub(crate) fn check_options(&self, engine: &Engine) -> CheckOptions {
        let fall_back = self.strictest(engine).unwrap_or_default() == OnStoreError::Local;
        CheckOptions { fall_back, patience: Micros::MAX }
    }

    /// `readings` has one entry for each charge.
    #[inline]
    pub(crate) fn decide(
        &mut self,
        engine: &Engine,
        readings: &[Reading],
        origin: Origin,
        request: Option<&Parts>,
    ) -> Decided {
        let is_refused = self
            .charges
            .iter()
            .zip(readings)
            .any(|(charge, reading)| charge.op.is_blocked_by(reading));
        for (charge, reading) in self.charges.iter().zip(readings) {
            if let (Some(watcher), Origin::Memory | Origin::Shared) = (&charge.watcher, origin) {
                Arc::clone(watcher).note(reading);
            }
            let outcome = match reading.verdict {
                Verdict::Fits if is_refused => continue,
                Verdict::Fits => Outcome::Allowed,
                _ if charge.op.terms.shadow => Outcome::ShadowRefused,
                _ => Outcome::Refused,
            };
            engine.report(
                charge,
                outcome,
                Some(origin),
                || Some(charge.status_at(reading)),
                request,
            );
            if reading.banned > Micros::ZERO {
                engine.report_ban(charge, reading.banned, origin);
            }
        }
        if is_refused {
            return Err(self.denial(readings));
        }
        // Only now, since a slot would have no owner if the app's recorder of metrics panicked above.
        for (charge, reading) in self.charges.iter_mut().zip(readings) {
            charge.record(engine, reading, origin);
        }
        Ok(())
    }

    /// At least one of the `readings` is a refusal.
    pub(crate) fn denial(&self, readings: &[Reading]) -> Denial {
        let enforced =
            self.charges.iter().zip(readings).filter(|(charge, _)| !charge.op.terms.shadow);
        // What an earlier stage paid is about to be refunded.
        let status = |(charge, reading): (&CounterCharge, &Reading)| {
            charge.status_at(&Reading { used: reading.used - charge.paid, ..*reading })
        };
        Denial::Limited(enforced.map(status).collect())
    }

    pub(crate) fn passes_without_store(&self, engine: &Engine, fault: Fault) -> bool {
        matches!(
            (self.strictest(engine), fault),
            (None, _) | (Some(OnStoreError::Open), Fault::Outage)
        )
    }

    pub(crate) fn decide_without_store(
        &mut self,
        engine: &Engine,
        fault: Fault,
        request: Option<&Parts>,
    ) -> Decided {
        let passes = self.passes_without_store(engine, fault);
        let outcome = if passes { Outcome::Unchecked } else { Outcome::Unavailable };
        for charge in self.charges.drain(..) {
            engine.report(&charge, outcome, None, || None, request);
        }
        if passes { Ok(()) } else { Err(Denial::Unavailable) }
    }

    /// Reports a refusal that its queue has given a waiting call.
    pub(crate) fn report_denial(&self, engine: &Engine, denial: &Denial) {
        for charge in &self.charges {
            let Denial::Limited(statuses) = denial else {
                engine.report(charge, Outcome::Unavailable, None, || None, None);
                continue;
            };
            if let Some(&status) = statuses.iter().find(|status| status.is_refusal_by(charge.limit))
            {
                engine.report(
                    charge,
                    Outcome::Refused,
                    Some(Origin::Remembered),
                    || Some(status),
                    None,
                );
            }
        }
    }

    /// `None` if every limit is a shadow.
    fn strictest(&self, engine: &Engine) -> Option<OnStoreError> {
        let enforced = self.charges.iter().filter(|charge| !charge.op.terms.shadow);
        enforced
            .map(|charge| charge.limit.0.declared.on_store_error.unwrap_or(engine.on_store_error))
            .max()
    }
}
