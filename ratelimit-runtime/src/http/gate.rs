//! One layer's or handler's part in a request, from its stage until its response leaves.

use std::future::{Ready, ready};
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::future::{BoxFuture, Either};

use super::body::WatchedBody;
use super::deferred::{Deferred, DeferredStage};
use super::linger::{self, UnreadBody};
use super::progress::Seen;
use super::state::RequestState;
use super::{Tracker, grpc};
use crate::algorithm::Algorithm;
use crate::identity::{Caller, watch_for_caller, watch_for_quota};
use crate::limit::{Limit, Rule};
use crate::reservation::{CounterCharge, Denial, Level, Reservation};

/// What a layer or handler keeps of a request that it has let in.
#[allow(missing_debug_implementations, reason = "only generated code holds one")]
pub struct Gate {
    pub(super) state: Arc<RequestState>,
    pub(super) level: Level,
    pub(super) is_copy: bool,
    /// One of its limits counts only some responses.
    watches_status: bool,
    /// It is the first gate, and there may be slots to hold while the body is sent.
    watches_body: bool,
    pub(super) later: Later,
}

/// What a stage leaves to do once it has passed.
#[derive(Default)]
pub(super) struct Later {
    /// `None` if no rule waits for the extractors.
    pub(super) deferred: Option<Box<DeferredStage>>,
    /// A limit wanted the caller, and there was none.
    pub(super) lacks_caller: bool,
    /// The limit of a layer that has met no caller, and so no caller's quota.
    pub(super) layer_without_caller: Option<Limit>,
}

/// A response that is ready, or that must wait for a refund.
pub(super) type Leaving = Either<Ready<Response>, BoxFuture<'static, Response>>;

impl Gate {
    /// A gate within a layer joins the request's reservation now, or else starts one of its own. The
    /// first gate has no earlier charges to go by, so it waits until it has any.
    #[inline]
    pub(super) fn open(
        tracker: &mut Tracker,
        rules: &[Rule],
        is_layer: bool,
        is_head: bool,
    ) -> Self {
        let may_join = |state: &Arc<RequestState>| {
            tracker.level == Level::FIRST || state.lock().enter(tracker.level, rules)
        };
        let state =
            tracker.state.upgrade().filter(may_join).unwrap_or_else(|| tracker.start_anew());
        let has_slots = |rule: &Rule| rule.limit.algorithm() == Algorithm::Concurrent;
        let may_outlast = is_layer || state.setup.is_serverless || rules.iter().any(has_slots);
        Self {
            state,
            level: tracker.level,
            is_copy: tracker.is_copy,
            watches_status: rules.iter().any(|rule| rule.limit.0.declared.watches_status()),
            // Nobody reads the body of a response to `HEAD`.
            watches_body: tracker.level == Level::FIRST && may_outlast && !is_head,
            later: Later::default(),
        }
    }

    /// Adds a stage that has passed to the request's reservation.
    pub(super) fn absorb(&self, stage: Reservation, is_last: bool) {
        let reservation = &mut self.state.lock().reservation;
        reservation.absorb(stage, self.level);
        if let Some(engine) = self.state.setup.engine.as_ref().filter(|_| is_last) {
            reservation.admit(engine);
        }
    }

    /// Runs a piece of what lies behind the gate.
    #[inline]
    pub(super) fn watch<T>(&self, run: impl FnOnce() -> T) -> T {
        let run = || match self.later.layer_without_caller {
            Some(limit) => watch_for_quota(limit, run),
            None => run(),
        };
        if self.later.lacks_caller { watch_for_caller(run) } else { run() }
    }

    /// Keeps track of a body that a later refusal would leave unread.
    #[inline]
    pub(super) fn track_body(&mut self, parts: &Parts, body: &mut Body) {
        if let Some(deferred) = &mut self.later.deferred
            && linger::is_needed(parts, body)
        {
            deferred.body = Some(UnreadBody::new(body));
        }
    }

    /// The rule with this number, unless it is skipped.
    pub fn deferred(&mut self, index: usize) -> Option<&mut Deferred> {
        self.later.deferred.as_mut()?.rule(index)
    }

    /// Supplies the `caller` of the rule with this number, or without one of all that take it.
    pub fn caller(&mut self, index: Option<usize>, caller: Option<&Caller>) {
        let setup = &self.state.setup;
        if let (Some(deferred), Some(engine)) = (&mut self.later.deferred, &setup.engine) {
            deferred.set_caller(index, caller, engine, &setup.identities);
        }
    }

    /// Checks the rules that needed the handler's arguments.
    ///
    /// # Errors
    ///
    /// The response to send instead of running the handler.
    #[must_use]
    pub fn admit_deferred(&mut self) -> BoxFuture<'_, Result<(), Response>> {
        Box::pin(async move {
            let setup = &self.state.setup;
            let (Some(mut deferred), Some(engine)) = (self.later.deferred.take(), &setup.engine)
            else {
                return Ok(());
            };
            let mut stage = Reservation::default();
            let mut decided =
                deferred.claim(engine, &setup.identities, &mut stage).map_err(Denial::from);
            if decided.is_ok() {
                if deferred.is_exempt {
                    self.state.amend(|progress, engine| progress.reservation.waive(engine)).await;
                }
                {
                    let earlier = &self.state.lock().reservation;
                    if let Some(entitlements) = &deferred.entitlements {
                        earlier.note_late_quotas(entitlements);
                        stage.note_late_quotas(entitlements);
                    }
                    stage.credit(earlier);
                }
                decided = stage.charge(engine, deferred.request.as_deref()).await;
            }
            let Err(denial) = decided else {
                self.absorb(stage, true);
                return Ok(());
            };
            let (response, status) = deferred.refuse(setup, &denial);
            self.state.lock().note_refusal(status, stage.waited);
            Err(self.finish_if_own(response).await)
        })
    }

    /// Lets the response out.
    #[inline]
    pub fn leave(self, mut response: Response) -> Leaving {
        if self.watches_status || self.watches_body {
            self.observe(&mut response);
        }
        self.finish_if_own(response)
    }

    fn observe(&self, response: &mut Response) {
        let Self { level, is_copy, .. } = *self;
        let status = self.watches_status.then(|| grpc::outcome(response));
        let mut progress = self.state.lock();
        progress.seen.extend(status.map(|status| Seen { level, status, is_copy }));
        let has_slots = progress.reservation.charges().iter().any(CounterCharge::has_slots);
        drop(progress);
        let awaits_trailers = status == Some(None);
        // Under `serverless`, a stream may own a `Charge` whose end must be delivered.
        let is_streamed =
            self.state.setup.is_serverless && response.body().size_hint().exact().is_none();
        if awaits_trailers || self.watches_body && (is_streamed || has_slots) {
            let body = std::mem::take(response.body_mut());
            *response.body_mut() =
                WatchedBody::wrap(body, Arc::clone(&self.state), awaits_trailers.then_some(level));
        }
    }

    /// The response to a retry or a sub-request may never reach the outermost service.
    #[inline]
    fn finish_if_own(&self, mut response: Response) -> Leaving {
        let is_own = self.is_copy && self.level == Level::FIRST;
        match is_own.then(|| Arc::clone(&self.state).finish(&mut response)).flatten() {
            None => Either::Left(ready(response)),
            Some(headers) => Either::Right(Box::pin(async move {
                *response.headers_mut() = headers.await;
                response
            })),
        }
    }
}
