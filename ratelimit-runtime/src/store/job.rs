//! Ops on their way to a store that answers later, and the way back to whoever sent them.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::Fault;
use crate::algorithm::{Op, Ops, Reading, Readings, reversals};
use crate::observe::{self, Throttle};
use crate::quantity::Micros;

pub(crate) type Answer = Result<Readings, Fault>;

/// What becomes of ops that the store does not answer in time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// They are given up, and undone if it turns out that they were applied.
    Timely,
    /// As `Timely`, for a request whose earlier ops have waited this long for the store.
    Continued(Micros),
    /// They wait in the outbox until the store has confirmed them.
    Owed,
    /// As `Owed`, even if the outbox is full. Their sender bounds them.
    OwedAndBounded,
}

type Sequel = Box<dyn FnOnce(&Readings) + Send>;

#[derive(Default)]
pub(crate) struct ReplyState {
    /// For owed ops, a fault is followed by the readings when they come.
    answer: Option<Answer>,
    /// How long the store took over it.
    waited: Micros,
    waiter: Option<Waker>,
    /// Is called with the readings when they come.
    sequel: Option<Sequel>,
    /// Nobody will use what the ops take.
    is_withdrawn: bool,
}

/// The sender's end of a job. It gives the readings, or the first fault.
#[derive(Clone)]
pub(crate) enum Reply {
    Ready(Answer),
    Pending(Arc<Mutex<ReplyState>>),
}

impl Reply {
    pub(crate) const OVERLOAD: Self = Self::Ready(Err(Fault::Overload));

    /// The answer so far.
    pub(super) fn peek(&self) -> Option<Answer> {
        match self {
            Self::Ready(answer) => Some(answer.clone()),
            Self::Pending(reply_state) => reply_state.lock().answer.clone(),
        }
    }

    /// `None` unless the store has answered.
    pub(super) fn last_reading(&self) -> Option<Reading> {
        self.peek()?.ok()?.pop()
    }

    /// How long the store took to answer, which leaves out any delay in the app.
    pub(super) fn waited(&self) -> Micros {
        let Self::Pending(reply_state) = self else { return Micros::ZERO };
        reply_state.lock().waited
    }

    /// Whether the store has yet to apply the ops, and is still trying to.
    pub(super) fn is_under_way(&self) -> bool {
        let Self::Pending(reply_state) = self else { return false };
        let reply_state = reply_state.lock();
        !reply_state.is_withdrawn && !matches!(reply_state.answer, Some(Ok(_)))
    }

    /// Calls `sequel` once the store has applied the ops, however late that is, and before they leave the
    /// outbox. If they are given up, it is dropped. It may run on the store's own thread.
    pub(super) fn then(&self, sequel: impl FnOnce(&Readings) + Send + 'static) {
        if let Self::Pending(reply_state) = self {
            let mut reply_state = reply_state.lock();
            if !matches!(reply_state.answer, Some(Ok(_))) {
                reply_state.sequel = Some(Box::new(sequel));
                return;
            }
        }
        if let Some(Ok(readings)) = self.peek() {
            sequel(&readings);
        }
    }

    /// Has the store undo what the ops take. If it has answered already, this gives the readings
    /// instead, and the undoing is up to the caller.
    pub(super) fn withdraw(&self) -> Option<Readings> {
        if let Self::Pending(reply_state) = self {
            reply_state.lock().is_withdrawn = true;
        }
        self.peek()?.ok()
    }
}

impl Future for Reply {
    type Output = Answer;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        match self.get_mut() {
            Self::Ready(answer) => Poll::Ready(std::mem::replace(answer, Err(Fault::Outage))),
            Self::Pending(reply_state) => {
                let mut reply_state = reply_state.lock();
                if let Some(answer) = &reply_state.answer {
                    return Poll::Ready(answer.clone());
                }
                reply_state.waiter = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

/// The store's end. Dropping it unanswered gives the ops up, as in an outage.
pub(crate) struct Job {
    pub(crate) ops: Ops,
    /// `None` once it is answered.
    reply_state: Option<Arc<Mutex<ReplyState>>>,
    permit: Option<Permit>,
}

impl Job {
    pub(crate) fn is_owed(&self) -> bool {
        self.permit.is_some()
    }

    /// Whether there is a point in sending the ops.
    #[cfg(feature = "redis")]
    pub(crate) fn is_wanted(&self) -> bool {
        self.is_owed()
            || self.reply_state.as_ref().is_some_and(|shared| !shared.lock().is_withdrawn)
    }

    /// Stops the sender waiting.
    pub(crate) fn fail(&self, fault: Fault) {
        let Some(reply_state) = &self.reply_state else { return };
        let mut reply_state = reply_state.lock();
        reply_state.answer.get_or_insert(Err(fault));
        reply_state.is_withdrawn |= !self.is_owed();
        let waiter = reply_state.waiter.take();
        drop(reply_state);
        waiter.into_iter().for_each(Waker::wake);
    }

    /// Gives the ops that must follow, if the sender has no more use for what these took.
    #[must_use]
    pub(crate) fn answer(mut self, readings: Readings, took: Micros) -> Vec<Op> {
        let Some(shared) = self.reply_state.take() else { return Vec::new() };
        let mut reply_state = shared.lock();
        if reply_state.is_withdrawn {
            return reversals(&self.ops, &readings).collect();
        }
        let sequel = reply_state.sequel.take().map(|sequel| (sequel, readings.clone()));
        reply_state.answer = Some(Ok(readings));
        reply_state.waited = took;
        let waiter = reply_state.waiter.take();
        drop(reply_state);
        // Leaves the freeing to the thread that allocated it, which is cheaper.
        drop(shared);
        if let Some((sequel, readings)) = sequel {
            sequel(&readings);
        }
        waiter.into_iter().for_each(Waker::wake);
        Vec::new()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.permit = None;
        self.fail(Fault::Outage);
    }
}

/// Bounds the owed jobs, wherever they wait.
pub(crate) struct Outbox {
    /// Each permit that is taken counts a reference to this.
    taken: Arc<()>,
    /// How many permits there have ever been.
    issued: AtomicUsize,
    capacity: usize,
    overflows: Throttle,
}

/// A permit in the outbox, which is free again when this is dropped.
pub(crate) struct Permit(#[expect(dead_code, reason = "held for its count")] Arc<()>);

impl Outbox {
    /// A job with its reply and its entry in a queue.
    const JOB_BYTES: usize = size_of::<Job>() + size_of::<ReplyState>() + 64;

    pub(crate) fn new(bytes: usize) -> Self {
        Self {
            taken: Arc::new(()),
            issued: 0.into(),
            capacity: bytes / Self::JOB_BYTES,
            overflows: Throttle::default(),
        }
    }

    /// `None` if the ops are owed and the outbox is full.
    pub(crate) fn job(&self, ops: &[Op], delivery: Delivery) -> Option<(Job, Reply)> {
        let permit = match delivery {
            Delivery::Timely | Delivery::Continued(_) => None,
            Delivery::OwedAndBounded => Some(self.permit()),
            Delivery::Owed if self.len() < self.capacity => Some(self.permit()),
            Delivery::Owed => {
                self.report_overflow();
                return None;
            }
        };
        let reply_state = Arc::<Mutex<ReplyState>>::default();
        let reply = Reply::Pending(Arc::clone(&reply_state));
        Some((Job { ops: Ops::from_slice(ops), reply_state: Some(reply_state), permit }, reply))
    }

    /// A permit for work that may lead to owed jobs. Its own bound is elsewhere.
    pub(crate) fn permit(&self) -> Permit {
        let permit = Permit(Arc::clone(&self.taken));
        self.issued.fetch_add(1, Ordering::Release);
        permit
    }

    #[cfg(feature = "redis")]
    pub(crate) fn issued(&self) -> usize {
        self.issued.load(Ordering::Acquire)
    }

    pub(crate) fn len(&self) -> usize {
        Arc::strong_count(&self.taken) - 1
    }

    fn report_overflow(&self) {
        observe::store::error("outbox_full");
        if let Some(suppressed) = self.overflows.pass(()) {
            tracing::warn!(
                suppressed,
                "too many refunds are waiting for the store, so one is dropped; raise `max_memory`"
            );
        }
    }
}
