//! One request's reservation, and what HTTP has to say about how it ends.

use std::sync::Weak;

use axum::http::{HeaderMap, Response, StatusCode};
use smallvec::SmallVec;

use super::meter::Meter;
use super::refusal::OurRefusal;
use super::{Setup, grpc};
use crate::limit::{ChargeOn, Limit, Rule, StatusSet};
use crate::observe;
use crate::quantity::{Micros, Units};
use crate::reservation::{Amendments, CounterCharge, Engine, Fate, Level, Reservation};

#[derive(Default)]
pub(super) struct Progress {
    pub(super) reservation: Reservation,
    /// `Some` once something has had a way to settle the estimates.
    pub(super) meter: Option<Weak<Meter>>,
    /// Those of a dropped `Charge`, which could not wait for them. The response does.
    pub(super) unconfirmed: Option<Box<Amendments>>,
    /// What the gates with a `charge_on` or `reset_on` saw on the way out.
    pub(super) seen: Vec<Seen>,
    phase: Phase,
    next_level: Level,
    metered: Metered,
    /// Of all gates so far, whether or not they have charged the request.
    limits: SmallVec<[Limit; 4]>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Running,
    /// By us, with this status. Something may yet serve the request in spite of that.
    Refused(StatusCode),
    Answered,
    /// With a refusal of ours, whose headers describe the limit that refused.
    AnsweredWithRefusal,
}

/// The limits that a settlement corrects.
#[derive(Clone, Copy, Default)]
struct Metered {
    level: Level,
    /// They have a `cost`.
    is_priced: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub(super) level: Level,
    /// `None` until the trailers of a gRPC response have come.
    pub(super) status: Option<StatusCode>,
    /// The gate had a copy of the request, so the client's response may be about something else.
    pub(super) is_copy: bool,
}

impl Progress {
    #[inline]
    pub(super) fn first(rules: &[Rule], reservation: Reservation) -> Self {
        let mut progress = Self { reservation, ..Self::default() };
        progress.enter(Level::FIRST, rules);
        progress
    }

    /// Whether a gate may charge at `level`. Each level takes one gate, so that retries and
    /// sub-requests cannot refund each other.
    #[inline]
    pub(super) fn enter(&mut self, level: Level, rules: &[Rule]) -> bool {
        if self.is_answered() || self.next_level != level {
            return false;
        }
        self.next_level = level.next();
        let mut is_priced = false;
        for rule in rules {
            self.limits.push(rule.limit);
            is_priced |= rule.cost.is_some();
        }
        // The innermost limits with a `cost`, or if none has one, the innermost limits.
        if is_priced || !self.metered.is_priced {
            self.metered = Metered { level, is_priced };
        }
        true
    }

    /// `waited` is how long the request has waited for the store, as far as the refuser knows.
    pub(super) fn note_refusal(&mut self, status: StatusCode, waited: Micros) {
        self.reservation.waited = self.reservation.waited.max(waited);
        if !self.is_answered() {
            self.phase = Phase::Refused(status);
        }
    }

    /// The name of the limit that answers to `word`. If several do, or none, that is the word itself.
    pub(super) fn only_name_of<'a>(&self, word: &'a str) -> &'a str {
        let mut names = self.limits.iter().filter(|limit| limit.answers_to(word)).map(Limit::name);
        names.next().filter(|first| names.all(|other| other == *first)).unwrap_or(word)
    }

    pub(super) fn settle(
        &mut self,
        engine: &Engine,
        name: Option<&str>,
        actual: Units,
    ) -> Amendments {
        if name.is_some_and(|name| !self.limits.iter().any(|limit| limit.answers_to(name))) {
            observe::set_up_mistake(
                "`charge.of` was given a word that is not the `name` or `headers` of any limit of this \
         request, so the estimate stays",
            );
        }
        let Metered { level, is_priced } = self.metered;
        self.reservation.settle(engine, actual, |charge| match name {
            Some(name) => charge.limit.answers_to(name),
            None => charge.level == level && charge.is_priced == is_priced,
        })
    }

    /// Keeps or refunds each charge as `response` calls for, and adds the headers. If the store has
    /// yet to answer, this gives what to confirm, and [`describe`](Self::describe) must follow.
    pub(super) fn finish<B>(
        &mut self,
        setup: &Setup,
        response: &mut Response<B>,
    ) -> Option<Amendments> {
        let engine = setup.engine.as_ref().filter(|_| !self.is_answered())?;
        let is_marked = response.extensions().get::<OurRefusal>().is_some();
        let mut amendments = match self.phase {
            Phase::Refused(status) if is_marked || status == response.status() => {
                self.phase = Phase::AnsweredWithRefusal;
                self.finish_refused(engine, status)
            }
            _ => {
                // A handler may pass on the refusal of a direct call.
                let is_described = is_marked && setup.responder.style.is_in(response.headers());
                self.phase =
                    if is_described { Phase::AnsweredWithRefusal } else { Phase::Answered };
                self.decide_fates(engine, |_| true, || grpc::outcome(response))
            }
        };
        if let Some(earlier) = self.unconfirmed.take() {
            amendments = earlier.and(amendments);
        }
        if !amendments.is_empty() {
            return Some(amendments);
        }
        self.describe(setup, response.headers_mut());
        None
    }

    /// Keeps or refunds the charges of one level, now that a gRPC response has told its status.
    pub(super) fn finish_level(
        &mut self,
        engine: &Engine,
        level: Level,
        status: StatusCode,
    ) -> Amendments {
        for seen in self.seen.iter_mut().filter(|seen| seen.level == level) {
            seen.status = Some(status);
        }
        // Middleware may have read the whole body before the response gets out.
        if !self.is_answered() {
            return Amendments::default();
        }
        self.decide_fates(engine, |charge| charge.level == level && charge.awaits.outcome, || None)
    }

    #[inline]
    pub(super) fn describe(&self, setup: &Setup, headers: &mut HeaderMap) {
        let (style, statuses) = (setup.responder.style, self.reservation.statuses());
        if self.phase == Phase::AnsweredWithRefusal {
            style.write_own(&statuses, headers, false);
        } else {
            style.write(&statuses, headers);
        }
    }

    /// A refused request costs nothing, even if its client leaves before the response.
    #[inline]
    pub(super) fn close(&mut self, engine: &Engine) {
        if let Phase::Refused(status) = self.phase {
            drop(self.finish_refused(engine, status));
        }
        self.reservation.close(engine);
    }

    fn is_answered(&self) -> bool {
        matches!(self.phase, Phase::Answered | Phase::AnsweredWithRefusal)
    }

    /// `status` gives that of the client's response, if it is known.
    #[inline]
    fn decide_fates(
        &mut self,
        engine: &Engine,
        is_due: impl Fn(&CounterCharge) -> bool,
        status: impl Fn() -> Option<StatusCode>,
    ) -> Amendments {
        let kept = self.kept();
        self.reservation.finish(engine, |charge| {
            if !is_due(charge) {
                Fate::Undecided
            } else if charge.limit.0.declared.watches_status() {
                fate_by_status(charge, &self.seen, status()).unwrap_or(kept)
            } else {
                kept
            }
        })
    }

    fn finish_refused(&mut self, engine: &Engine, status: StatusCode) -> Amendments {
        let kept = self.kept();
        self.reservation.finish(engine, |charge| match charge.limit.0.declared.charge_on {
            // Our 500 and 503 are none of the client's doing.
            _ if status.is_server_error() => Fate::Undone,
            ChargeOn::Any => kept,
            ChargeOn::Admission | ChargeOn::Status(_) => Fate::Refunded,
        })
    }

    fn kept(&self) -> Fate {
        if self.meter.is_some() { Fate::KeptForSettlement } else { Fate::Kept }
    }
}

/// What becomes of a charge that depends on the response, unless it is simply kept.
fn fate_by_status(
    charge: &CounterCharge,
    seen: &[Seen],
    status: Option<StatusCode>,
) -> Option<Fate> {
    let declared = &charge.limit.0.declared;
    let seen = seen.iter().find(|seen| seen.level == charge.level);
    let at_the_gate = seen.and_then(|seen| seen.status);
    let status = status.filter(|_| !seen.is_some_and(|seen| seen.is_copy)).or(at_the_gate);
    let Some(status) = status else { return Some(Fate::Undecided) };
    // Middleware may make a wrong password look like a success, so the gate must agree.
    if let Some(StatusSet(resets)) = declared.reset_on
        && at_the_gate.is_some_and(|seen| resets(seen) && resets(status))
    {
        return Some(Fate::Forgiven);
    }
    let ChargeOn::Status(StatusSet(counts)) = declared.charge_on else { return None };
    // A wrong password still counts when middleware has turned its 401 into a redirect.
    let has_failed = at_the_gate.is_some_and(|seen| seen.is_client_error() && counts(seen));
    (!has_failed && !counts(status)).then_some(Fate::Refunded)
}
