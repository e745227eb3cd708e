//! Takes a request through the limits of one layer or handler.

use std::future::{Ready, ready};
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::http::Method;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::future::{BoxFuture, Either};

use super::body::WatchedBody;
use super::deferred::{Deferred, DeferredStage};
use super::grpc::{self, Protocol};
use super::linger::{self, UnreadBody};
use super::refusal::{OurRefusal, Reason};
use super::responder::NO_REQUEST;
use super::stage::{Owner, Stage};
use super::state::{Refused, RequestState, Seen};
use super::{Refusal, Tracker};
use crate::algorithm::Algorithm;
use crate::identity::{Caller, Identity};
use crate::limit::Rule;
use crate::reservation::{Claims, Context, Labels, Level};

/// One layer's or handler's part in a request.
#[allow(missing_debug_implementations, reason = "only generated code holds one")]
#[allow(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Gate {
    state: Arc<RequestState>,
    level: Level,
    is_copy: bool,
    /// One of its limits counts only some responses.
    watches_status: bool,
    /// It is the first gate, and there may be slots to hold while the body is sent.
    watches_body: bool,
    /// A limit wanted the caller, and there was none.
    pub(super) lacked_caller: bool,
    deferred: Option<Box<DeferredStage>>,
}

/// A response that is ready, or that must wait for a refund.
type Leaving = Either<Ready<Response>, BoxFuture<'static, Response>>;

impl Gate {
    /// Checks the rules that need nothing but the request's head. `is_last_reader` says that
    /// nothing else will look at the head.
    pub(super) async fn admit(
        parts: &mut Parts,
        rules: &[Rule],
        owner: Owner,
        is_last_reader: bool,
    ) -> Result<Self, Response> {
        let (mut gate, mut identity) = Self::open(Tracker::of(parts)?, rules, owner);
        // Nobody reads the body of such a response.
        gate.watches_body &= parts.method != Method::HEAD;
        let state = &*gate.state;
        let Some(engine) = &state.setup.engine else { return Ok(gate) };
        state.reservation.prepare(engine).await;

        let mut claims = Claims::with_capacity(rules.len());
        let mut labels = Labels::new();
        let limits = Stage { engine, rules, owner, level: gate.level };
        let identified = state.setup.identities.resolve(parts, &mut identity, |requester| {
            claims.clear();
            labels.clear();
            limits.early(requester, &mut claims, &mut labels)
        });
        let charged = match identified.await {
            Ok(rest) => {
                gate.deferred = rest.deferred;
                gate.lacked_caller = rest.lacked_caller;
                let context = Context { request: Some(parts), labels: &labels };
                state.reservation.charge(engine, &mut claims, context).await.map_err(Reason::Denied)
            }
            Err(unidentified) => Err(Reason::Unidentified(unidentified)),
        };
        if let Err(reason) = charged {
            return Err(gate.refuse(reason, parts, &Protocol::of(&parts.headers)).await);
        }
        match &mut gate.deferred {
            Some(deferred) => {
                deferred.identity = identity.clone();
                deferred.protocol = Protocol::of(&parts.headers);
                let is_read_later = state.setup.responder.reads_requests() || engine.hook.is_some();
                deferred.request = is_read_later.then(|| Box::new(parts.clone()));
            }
            None if owner == Owner::Handler && gate.level != Level(0) => {
                state.reservation.admit(engine);
            }
            None => {}
        }
        if !is_last_reader {
            Tracker::of(parts)?.identity = identity;
        }
        Ok(gate)
    }

    /// Joins the request's reservation, or else starts one of its own.
    fn open(tracker: &mut Tracker, rules: &[Rule], owner: Owner) -> (Self, Identity) {
        let joined = tracker.state.upgrade().filter(|state| state.enter(tracker.level, rules));
        let state = joined.unwrap_or_else(|| {
            let state = RequestState::new(&tracker.setup);
            state.enter(Level(0), rules);
            *tracker = Tracker { is_copy: true, ..Tracker::new(&state) };
            state
        });
        let by_status = |rule: &Rule| rule.limit.0.declared.watches_status();
        let has_slots = |rule: &Rule| rule.limit.algorithm() == Algorithm::Concurrent;
        let may_outlast =
            owner == Owner::Layer || state.setup.is_serverless || rules.iter().any(has_slots);
        let gate = Self {
            state,
            level: tracker.level,
            is_copy: tracker.is_copy,
            watches_status: rules.iter().any(by_status),
            watches_body: tracker.level == Level(0) && may_outlast,
            lacked_caller: false,
            deferred: None,
        };
        if owner == Owner::Layer {
            tracker.level = tracker.level.next();
        }
        (gate, std::mem::take(&mut tracker.identity))
    }

    /// Keeps track of a body that a later refusal would leave unread.
    pub(super) fn track_body(&mut self, parts: &Parts, body: &mut Body) {
        if let Some(deferred) = &mut self.deferred
            && linger::is_needed(parts, body)
        {
            deferred.body = Some(UnreadBody::new(body));
        }
    }

    /// The deferred rule with this number, unless it is skipped.
    pub fn deferred(&mut self, index: usize) -> Option<&mut Deferred> {
        self.deferred.as_mut()?.rule(index)
    }

    /// Supplies the `caller` of the deferred rule with this number.
    pub fn caller(&mut self, index: usize, caller: Option<&Caller>) {
        let setup = &self.state.setup;
        if let (Some(deferred), Some(engine)) = (&mut self.deferred, &setup.engine) {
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
            let charged = self.charge_deferred().await;
            let Some(deferred) = &mut self.deferred else { return Ok(()) };
            let body = deferred.body.take();
            let request = deferred.request.take();
            let protocol = std::mem::take(&mut deferred.protocol);
            let Err(reason) = charged else { return Ok(()) };
            if let Some(body) = body {
                body.note_refusal();
            }
            let leaving = self.refuse(reason, request.as_deref().unwrap_or(&NO_REQUEST), &protocol);
            Err(leaving.await)
        })
    }

    async fn charge_deferred(&mut self) -> Result<(), Reason> {
        let state = &*self.state;
        let (Some(engine), Some(deferred)) = (&state.setup.engine, &mut self.deferred) else {
            return Ok(());
        };
        let mut labels = Labels::new();
        let mut claims = deferred.claims(engine, self.level, &mut labels)?;
        if deferred.is_exempt {
            state.exempt().await;
        }
        let context = Context { request: deferred.request.as_deref(), labels: &labels };
        state.reservation.charge(engine, &mut claims, context).await.map_err(Reason::Denied)?;
        state.reservation.admit(engine);
        Ok(())
    }

    #[allow(clippy::needless_pass_by_value, reason = "keeps it out of the caller's future")]
    fn refuse(&self, reason: Reason, request: &Parts, protocol: &Protocol) -> Leaving {
        let setup = &self.state.setup;
        let refusal = Refusal::of(&reason, request, &setup.identities.key_header);
        let mut response = setup.responder.respond(&refusal, protocol);
        response.extensions_mut().insert(OurRefusal);
        self.state.note_refusal(Refused(refusal.status));
        self.finish_if_own(response)
    }

    /// Lets the response out.
    pub fn leave(self, mut response: Response) -> Leaving {
        let mut awaits_trailers = false;
        if self.watches_status {
            let Self { level, is_copy, .. } = self;
            let status = grpc::outcome(&response);
            self.state.note_status(Seen { level, status, is_copy });
            awaits_trailers = status.is_none();
        }
        // Under `serverless`, a stream may own a `Charge` whose end must be delivered.
        let is_streamed =
            || self.state.setup.is_serverless && response.body().size_hint().exact().is_none();
        if awaits_trailers
            || self.watches_body && (is_streamed() || self.state.reservation.has_slots())
        {
            let level = awaits_trailers.then_some(self.level);
            response = response.map(|body| WatchedBody::wrap(body, Arc::clone(&self.state), level));
        }
        self.finish_if_own(response)
    }

    /// The response to a retry or a sub-request may never reach the outermost service.
    fn finish_if_own(&self, mut response: Response) -> Leaving {
        let is_own = self.is_copy && self.level == Level(0);
        if !is_own {
            return Either::Left(ready(response));
        }
        let Some(amendments) = self.state.finish(&mut response) else {
            return Either::Left(ready(response));
        };
        let state = Arc::clone(&self.state);
        Either::Right(Box::pin(async move {
            state.confirm(amendments).await;
            state.describe(&mut response);
            response
        }))
    }
}
