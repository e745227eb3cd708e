//! The actor that serves one node's queue, for as long as one connection lasts.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Value};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::batch::{self, Batch, ScriptCall, can_share_a_call};
use super::cross_slot;
use super::pacing::{BATCH_SIZE, Pacing};
use super::retry::Retry;
use super::server::Server;
use crate::algorithm::Readings;
use crate::observe;
use crate::redis_store::Settings;
use crate::redis_store::error::ConnectionError;
use crate::redis_store::node::Node;
use crate::redis_store::queue::Filled;
use crate::redis_store::router::Router;
use crate::redis_store::script::{CallReply, commands};
use crate::redis_store::silence::{self, Silence};
use crate::redis_store::submission::{Inquiry, Payload, Submission};
use crate::store::{Delivery, Fault};

pub(super) struct Session<'a> {
    node: &'a Node,
    router: &'a Arc<Router>,
    settings: &'a Settings,
    connection: MultiplexedConnection,
    server: Server,
    pacing: Pacing,
    /// Whether any job has been answered.
    pub(super) has_served: bool,
    /// The unanswered batches, oldest first, and their replies.
    batches: VecDeque<Batch>,
    replies: FuturesOrdered<BoxFuture<'static, RedisResult<Vec<Value>>>>,
    /// The ops in those batches.
    in_flight: usize,
    ticks: Interval,
    silence: Silence,
    /// Since when every round trip has been longer than the deadline.
    slow_since: Option<Instant>,
}

enum SessionEvent {
    Tick,
    Replied(RedisResult<Vec<Value>>),
    Queue(Filled),
}

impl<'a> Session<'a> {
    pub(super) fn new(
        node: &'a Node,
        router: &'a Arc<Router>,
        connection: MultiplexedConnection,
        server: Server,
    ) -> Self {
        node.records.lock().start_session();
        let settings = &router.common.settings;
        let mut ticks = tokio::time::interval(silence::tick(settings.deadline));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            node,
            router,
            settings,
            connection,
            server,
            pacing: Pacing::new(server.distance, settings.deadline),
            has_served: false,
            batches: VecDeque::new(),
            replies: FuturesOrdered::new(),
            in_flight: 0,
            ticks,
            silence: Silence::new(settings.deadline, Instant::now()),
            slow_since: None,
        }
    }

    /// Ends without an error when the node is no longer in use.
    pub(super) async fn serve(&mut self) -> Result<(), ConnectionError> {
        loop {
            match poll_fn(|cx| self.poll_event(cx)).await {
                SessionEvent::Tick => {
                    self.check_deadlines()?;
                    // The last checks of a burst must not wait for a batch that will never fill.
                    if self.submissions_wanted().is_some() {
                        self.send();
                    }
                }
                SessionEvent::Replied(replies) => self.receive(replies?)?,
                SessionEvent::Queue(Filled::With(waiting)) => {
                    // This thread may have taken the core from the app's, just as that began to
                    // submit. With sixteen instances on two cores, giving it back halves the calls.
                    if waiting < BATCH_SIZE / 2 {
                        std::thread::yield_now();
                    }
                    self.send();
                }
                SessionEvent::Queue(Filled::Closed) => return Ok(()),
            }
        }
    }

    pub(super) fn server(&self) -> Server {
        let mut server = self.server;
        server.distance = self.pacing.distance;
        server
    }

    /// What must be done about the calls that got no reply.
    pub(super) fn into_unanswered(self) -> Vec<Submission> {
        let mut unanswered = Vec::new();
        for Batch { calls, sent, .. } in self.batches {
            for call in calls {
                if let Some(record) = call.record {
                    let oldest =
                        call.submissions.iter().map(|submission| submission.submitted).min();
                    let permit = self.router.common.outbox.permit();
                    let inquiry =
                        Inquiry { record, sent, submissions: call.submissions, _permit: permit };
                    let payload = Payload::Inquiry(Box::new(inquiry));
                    unanswered.push(Submission::new(payload, oldest.unwrap_or(sent)));
                } else if call.is_repeatable() {
                    unanswered.extend(call.submissions);
                }
            }
        }
        unanswered.sort_by_key(|submission| !submission.is_inquiry());
        unanswered
    }

    fn poll_event(&mut self, cx: &mut Context) -> Poll<SessionEvent> {
        let is_busy = !self.batches.is_empty();
        if is_busy && self.ticks.poll_tick(cx).is_ready() {
            return Poll::Ready(SessionEvent::Tick);
        }
        if let Poll::Ready(Some(replies)) = self.replies.poll_next_unpin(cx) {
            return Poll::Ready(SessionEvent::Replied(replies));
        }
        let wanted = self.submissions_wanted().unwrap_or(usize::MAX);
        self.node.queue.poll_filled(cx, wanted, is_busy).map(SessionEvent::Queue)
    }

    /// `None` if nothing may be sent.
    fn submissions_wanted(&self) -> Option<usize> {
        // New checks wait for an inquiry, or they would meet charges that it is about to undo.
        if self.batches.back().is_some_and(|batch| batch.calls[0].submissions[0].is_inquiry()) {
            return None;
        }
        self.pacing.submissions_wanted(self.in_flight)
    }

    fn send(&mut self) {
        let now = Instant::now();
        let mut submissions = self.node.queue.take(BATCH_SIZE);
        submissions.retain_mut(|submission| {
            if now - submission.submitted > self.settings.longest_queueing() {
                submission.fail(Fault::Overload);
            }
            submission.is_wanted()
        });
        let sharding = self.server.sharding;
        let spans_calls = |submission: &mut Submission| {
            submission.ops().windows(2).any(|pair| !can_share_a_call(&pair[0], &pair[1], sharding))
        };
        for submission in submissions.extract_if(.., spans_calls) {
            cross_slot::start(submission, self.router);
        }
        if submissions.is_empty() {
            return;
        }

        let size = submissions.iter().map(Submission::size).sum();
        let (calls, pipeline) = batch::pack(
            submissions,
            &self.server,
            &mut self.node.records.lock(),
            self.settings,
            now,
        );
        if self.batches.is_empty() {
            self.silence = Silence::new(self.settings.deadline, now);
        }
        self.in_flight += size;
        self.batches.push_back(Batch {
            calls,
            sent: now,
            sent_by_server: self.server.time(now),
            size,
            in_flight: self.in_flight,
            was_held_back: self.pacing.is_congested(),
        });
        let mut connection = self.connection.clone();
        self.replies.push_back(Box::pin(async move {
            connection.send_packed_commands(&pipeline, 0, pipeline.len()).await
        }));
    }

    fn check_deadlines(&mut self) -> Result<(), ConnectionError> {
        let now = Instant::now();
        self.silence.check(now)?;
        if let Some(cutoff) = now.checked_sub(self.settings.longest_queueing()) {
            self.node.queue.expire(cutoff);
        }
        let calls = self.batches.iter_mut().flat_map(|batch| &mut batch.calls);
        for submission in calls.flat_map(|call| &mut call.submissions) {
            if now - submission.submitted > self.settings.longest_wait() {
                submission.fail(Fault::Overload);
            }
        }
        Ok(())
    }

    fn receive(&mut self, replies: Vec<Value>) -> Result<(), ConnectionError> {
        let Some(mut batch) = self.batches.pop_front() else { return Ok(()) };
        let now = Instant::now();
        self.in_flight -= batch.size;
        self.silence = Silence::new(self.settings.deadline, now);
        let mut outcome = self.measure(&batch, replies.first(), now);

        let mut replies = replies.into_iter();
        let mut again = Vec::new();
        batch.calls.retain_mut(|call| {
            let reply = replies.nth(usize::from(call.is_asking()));
            match self.answer(call, reply, now, &mut again) {
                Ok(()) => call
                    .record
                    .iter()
                    .for_each(|record| self.node.records.lock().give_back(record.place)),
                Err(error) => outcome = Err(error),
            }
            !call.submissions.is_empty()
        });
        self.router.resubmit(again);
        // A call that failed may have been applied, as when a proxy has lost its reply.
        if !batch.calls.is_empty() {
            self.batches.push_front(batch);
        }
        outcome
    }

    /// Fails if Redis has been slower than the deadline for as long again.
    fn measure(
        &mut self,
        batch: &Batch,
        first_reply: Option<&Value>,
        now: Instant,
    ) -> Result<(), ConnectionError> {
        let deadline = self.settings.deadline;
        let round_trip = now - batch.sent;
        observe::store::round_trip(round_trip);
        if let (Payload::Job(_), Some(Value::BulkString(reply))) =
            (&batch.calls[0].submissions[0].payload, first_reply)
            && let Some(ran) = CallReply::read(reply).now
        {
            let lag = ran.since(batch.sent_by_server);
            self.pacing.note_lag(lag.into(), batch.in_flight == batch.size);
        }
        self.pacing.note_round_trip(round_trip, batch.in_flight);
        // What was sent before the congestion showed waits behind our own calls.
        let is_backlog = self.pacing.is_congested() && !batch.was_held_back;
        if is_backlog || !self.pacing.is_too_slow(round_trip, batch.in_flight) {
            self.slow_since = None;
        } else if now - *self.slow_since.get_or_insert(now) > deadline {
            return Err(ConnectionError::silence(deadline));
        }
        Ok(())
    }

    /// Takes the call's submissions, unless it fails. Those that must be sent `again` go there.
    fn answer(
        &mut self,
        call: &mut ScriptCall,
        reply: Option<Value>,
        now: Instant,
        again: &mut Vec<Submission>,
    ) -> Result<(), ConnectionError> {
        match (&mut call.submissions[0].payload, reply) {
            (_, Some(Value::ServerError(error))) => {
                let retry = Retry::after(error.into(), self.node, self.router.common.is_cluster)?;
                for submission in call.submissions.drain(..) {
                    again.extend(retry.apply(submission, &mut self.server, self.router));
                }
            }
            (Payload::Exchange(exchange), Some(reply)) => {
                let snapshot =
                    commands::snapshot(reply).ok_or_else(ConnectionError::foreign_reply)?;
                self.server.note_time(snapshot.now, now);
                if let Some(sender) = exchange.1.take() {
                    let _ = sender.send(snapshot);
                }
            }
            (Payload::Job(_), Some(Value::BulkString(reply))) => {
                let reply = CallReply::read(&reply);
                self.server.note_time(reply.now.unwrap_or_default(), now);
                self.has_served = true;
                self.deliver(std::mem::take(&mut call.submissions), &reply, now, again);
            }
            (Payload::Inquiry(inquiry), Some(Value::BulkString(reply))) => {
                let reply = CallReply::read(&reply);
                // If the record may have expired, nobody knows whether the call was applied.
                if reply.was_applied() || now - inquiry.sent < inquiry.record.longest_ttl {
                    self.deliver(std::mem::take(&mut inquiry.submissions), &reply, now, again);
                }
            }
            (Payload::Deletion(_) | Payload::Heartbeat(_), Some(Value::Int(_))) => {}
            _ => return Err(ConnectionError::foreign_reply()),
        }
        call.submissions.clear();
        Ok(())
    }

    fn deliver(
        &self,
        submissions: Vec<Submission>,
        reply: &CallReply,
        now: Instant,
        again: &mut Vec<Submission>,
    ) {
        if !reply.was_applied() {
            return again.extend(submissions);
        }
        let mut all_readings = reply.readings();
        for submission in submissions {
            let Payload::Job(job) = submission.payload else { continue };
            let readings: Readings = all_readings.by_ref().take(job.ops.len()).collect();
            if readings.len() < job.ops.len() {
                return;
            }
            for reversal in job.answer(readings, (now - submission.submitted).into()) {
                let owed = self.router.common.outbox.job(&[reversal], Delivery::Owed);
                again.extend(owed.map(|(job, _)| Submission::new(Payload::Job(job), now)));
            }
        }
    }
}
