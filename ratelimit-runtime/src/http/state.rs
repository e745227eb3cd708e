//! One request's reservation, and what HTTP has to say about how it ends.

use std::sync::Arc;

use axum::http::{Response, StatusCode};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::grpc;
use super::refusal::OurRefusal;
use super::setup::SetupHandle;
use crate::limit::{ChargeOn, Limit, Rule, StatusSet};
use crate::observe;
use crate::quantity::Units;
use crate::reservation::{
    Amendments, Claim, Ending, Fate, Finished, Level, LimitStatus, Reservation,
};

/// It lives for as long as the outermost service's future, a gate, a `Charge` or a response body
/// with slots does. The request itself refers to it only weakly.
pub(super) struct RequestState {
    pub(super) setup: SetupHandle,
    pub(super) reservation: Reservation,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    next_level: Level,
    metered: Metered,
    /// Of all gates so far, whether or not they have charged the request.
    limits: SmallVec<[Limit; 4]>,
    refusal: Option<Refused>,
    /// What the gates with a `charge_on` or `reset_on` saw on the way out.
    seen: SmallVec<[Seen; 2]>,
    is_finished: bool,
}

/// The limits that a settlement corrects.
#[derive(Clone, Copy, Default)]
struct Metered {
    level: Level,
    /// They have a `cost`.
    priced: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Refused(pub(super) StatusCode);

#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub(super) level: Level,
    /// `None` until the trailers of a gRPC response have come.
    pub(super) status: Option<StatusCode>,
    /// The gate had a copy of the request, so the client's response may be about something else.
    pub(super) is_copy: bool,
}

impl RequestState {
    pub(super) fn new(setup: &SetupHandle) -> Arc<Self> {
        let setup = Arc::clone(setup);
        Arc::new(Self { setup, reservation: Reservation::default(), progress: Mutex::default() })
    }

    /// Whether a gate may charge at `level`. Each level takes one gate, so that retries and
    /// sub-requests cannot refund each other.
    pub(super) fn enter(&self, level: Level, rules: &[Rule]) -> bool {
        let mut progress = self.progress.lock();
        if progress.is_finished || progress.next_level != level {
            return false;
        }
        progress.next_level = level.next();
        progress.limits.extend(rules.iter().map(|rule| rule.limit));
        let priced = rules.iter().any(|rule| rule.cost.is_some());
        // The innermost limits with a `cost`, or if none has one, the innermost limits.
        if priced || !progress.metered.priced {
            progress.metered = Metered { level, priced };
        }
        true
    }

    pub(super) fn note_refusal(&self, refusal: Refused) {
        self.progress.lock().refusal = Some(refusal);
    }

    pub(super) fn note_status(&self, seen: Seen) {
        self.progress.lock().seen.push(seen);
    }

    /// Gives back what the earlier stages took, now that the caller turns out to be on the allowlist.
    pub(super) async fn exempt(&self) {
        if let Some(engine) = &self.setup.engine {
            self.confirm(self.reservation.waive(engine)).await;
        }
    }

    /// Settles the limits that answer to `name`, or without one those that are metered.
    pub(super) async fn settle(&self, name: Option<&str>, actual: Units) {
        let is_met = |name| self.progress.lock().limits.iter().any(|limit| limit.answers_to(name));
        if !name.is_none_or(is_met) {
            observe::set_up_mistake(
                "`charge.of` was given a word that is not the `name` or `headers` of any limit of this \
                 request, so the estimate stays",
            );
        }
        let Some(engine) = &self.setup.engine else { return };
        let metered = self.progress.lock().metered;
        let is_chosen = |claim: &Claim| match name {
            Some(name) => claim.limit.answers_to(name),
            None => claim.level == metered.level && claim.priced == metered.priced,
        };
        self.confirm(self.reservation.settle(engine, actual, is_chosen)).await;
    }

    /// Keeps or refunds each charge as `response` calls for, and adds the headers. If the store has
    /// yet to answer, this gives what to confirm, and [`describe`](Self::describe) must follow.
    pub(super) fn finish<B>(&self, response: &mut Response<B>) -> Option<Amendments> {
        let engine = self.setup.engine.as_ref()?;
        let mut progress = self.progress.lock();
        if std::mem::replace(&mut progress.is_finished, true) || progress.next_level == Level(0) {
            return None;
        }
        // Something may have served the request in spite of the refusal.
        let status = response.status();
        progress.refusal = progress.refusal.filter(|refusal| {
            refusal.0 == status || response.extensions().get::<OurRefusal>().is_some()
        });
        let fate = |claim: &Claim| {
            let watches_status = claim.limit.0.declared.watches_status();
            if watches_status { progress.fate(claim, grpc::outcome(response)) } else { Fate::Kept }
        };
        let finished = match progress.refusal {
            Some(refusal) => self.reservation.finish(engine, &refusal.ending()),
            None => self.reservation.finish(engine, &Ending::Answered(&fate)),
        };
        match finished {
            Finished::Now(statuses) => self.write_headers(&statuses, &progress, response),
            Finished::OnceConfirmed(amendments) => return Some(amendments),
        }
        None
    }

    /// Keeps or refunds the charges of one level, now that a gRPC response has told its status.
    pub(super) async fn finish_level(&self, level: Level, status: StatusCode) {
        let Some(engine) = &self.setup.engine else { return };
        let finished = {
            let mut progress = self.progress.lock();
            for seen in progress.seen.iter_mut().filter(|seen| seen.level == level) {
                seen.status = Some(status);
            }
            // Middleware may have read the whole body before the response gets out.
            if !progress.is_finished {
                return;
            }
            let fate = |claim: &Claim| {
                let is_awaited = claim.level == level && claim.awaits.outcome;
                if is_awaited { progress.fate(claim, None) } else { Fate::Undecided }
            };
            self.reservation.finish(engine, &Ending::Answered(&fate))
        };
        if let Finished::OnceConfirmed(amendments) = finished {
            self.confirm(amendments).await;
        }
    }

    /// Lets go of the request. If that leaves anything to wait for, this gives it.
    #[inline]
    pub(super) fn release(self: Arc<Self>) -> Option<BoxFuture<'static, ()>> {
        let setup = self.setup.is_serverless.then(|| Arc::clone(&self.setup))?;
        drop(self);
        setup.last_deliveries()
    }

    pub(super) async fn confirm(&self, amendments: Amendments) {
        if let Some(engine) = &self.setup.engine {
            self.reservation.confirm(engine, amendments).await;
        }
    }

    pub(super) fn describe<B>(&self, response: &mut Response<B>) {
        self.write_headers(&self.reservation.statuses(), &self.progress.lock(), response);
    }

    fn write_headers<B>(
        &self,
        statuses: &[LimitStatus],
        progress: &Progress,
        response: &mut Response<B>,
    ) {
        let style = self.setup.responder.style;
        // A handler may pass on the refusal of a direct check, which describes that limit.
        let is_described = || {
            response.extensions().get::<OurRefusal>().is_some() && style.is_in(response.headers())
        };
        if progress.refusal.is_some() || is_described() {
            style.write_own(statuses, response.headers_mut(), false);
        } else {
            style.write(statuses, response.headers_mut());
        }
    }
}

/// A refused request costs nothing, even if its client leaves before the response.
impl Drop for RequestState {
    fn drop(&mut self) {
        if let Progress { refusal: Some(refusal), is_finished: false, .. } = self.progress.get_mut()
            && let Some(engine) = &self.setup.engine
        {
            drop(self.reservation.finish(engine, &refusal.ending()));
        }
    }
}

impl Refused {
    fn ending(self) -> Ending<'static> {
        // Our 500 and 503 are none of the client's doing.
        if self.0.is_server_error() {
            return Ending::Unavailable;
        }
        Ending::Answered(&|claim| {
            Fate::kept_if(matches!(claim.limit.0.declared.charge_on, ChargeOn::Any))
        })
    }
}

impl Progress {
    /// What becomes of a charge that depends on the response, if the client's has this status.
    fn fate(&self, claim: &Claim, status: Option<StatusCode>) -> Fate {
        let declared = &claim.limit.0.declared;
        let seen = self.seen.iter().find(|seen| seen.level == claim.level);
        let at_the_gate = seen.and_then(|seen| seen.status);
        let status = status.filter(|_| !seen.is_some_and(|seen| seen.is_copy)).or(at_the_gate);
        let Some(status) = status else { return Fate::Undecided };
        // Middleware may make a wrong password look like a success, so the gate must agree.
        if let Some(StatusSet(resets)) = declared.reset_on
            && at_the_gate.is_some_and(|seen| resets(seen) && resets(status))
        {
            return Fate::Forgiven;
        }
        let ChargeOn::Status(StatusSet(counts)) = declared.charge_on else { return Fate::Kept };
        // A wrong password still counts when middleware has turned its 401 into a redirect.
        let has_failed = at_the_gate.is_some_and(|seen| seen.is_client_error() && counts(seen));
        Fate::kept_if(has_failed || counts(status))
    }
}
