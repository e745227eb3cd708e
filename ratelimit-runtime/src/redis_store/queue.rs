//! The submissions that wait for one node, and its breaker. A channel would do, but this wakes the
//! I/O thread only when it has a batch to send.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::submission::Submission;
use crate::store::Fault;

#[derive(Default)]
pub(super) struct Queue(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    submissions: VecDeque<Submission>,
    /// How many of them are not owed. The outbox bounds the others.
    checks: usize,
    /// The connection task, and how many submissions it is waiting for.
    waiter: Option<(Waker, usize)>,
    /// Submissions fail at once, and only those that are owed stay.
    is_breaker_open: bool,
    /// The node is no longer in use.
    is_closed: bool,
    /// Submissions have been taken that are not answered yet.
    is_busy: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Position {
    /// Behind at most so many checks.
    Back(usize),
    /// For a submission that has had its turn already.
    Front,
}

impl Queue {
    /// Gives the submission back if the queue is closed.
    #[must_use]
    pub(super) fn push(
        &self,
        mut submission: Submission,
        position: Position,
    ) -> Option<Submission> {
        let is_owed = submission.is_owed();
        let mut state = self.0.lock();
        if state.is_closed {
            return Some(submission);
        }
        if state.is_breaker_open {
            submission.fail(Fault::Outage);
            if !is_owed {
                return None;
            }
        }
        match position {
            Position::Back(most) if !is_owed && state.checks >= most => {
                submission.fail(Fault::Overload);
                return None;
            }
            Position::Back(_) => state.submissions.push_back(submission),
            Position::Front => state.submissions.push_front(submission),
        }
        state.checks += usize::from(!is_owed);
        let waiting = state.submissions.len();
        let waiter = state.waiter.take_if(|(_, wanted)| waiting >= *wanted);
        drop(state);
        if let Some((waker, _)) = waiter {
            waker.wake();
        }
        None
    }

    /// Ready when `wanted` submissions are waiting. `is_busy` says that others are in flight.
    pub(super) fn poll_filled(&self, cx: &Context, wanted: usize, is_busy: bool) -> Poll<Filled> {
        let mut state = self.0.lock();
        if state.submissions.len() >= wanted {
            return Poll::Ready(Filled::With(state.submissions.len()));
        }
        state.is_busy = is_busy;
        if state.is_closed && !is_busy {
            return Poll::Ready(Filled::Closed);
        }
        state.waiter = Some((cx.waker().clone(), wanted));
        Poll::Pending
    }

    /// Takes submissions until they have `size` between them. Inquiries go apart from the rest.
    pub(super) fn take(&self, size: usize) -> Vec<Submission> {
        let mut state = self.0.lock();
        let inquiring = state.submissions.front().is_some_and(Submission::is_inquiry);
        let mut taken = 0;
        let fitting = state.submissions.iter().take_while(|submission| {
            let has_room = taken == 0 || taken + submission.size() <= size;
            taken += submission.size();
            has_room && submission.is_inquiry() == inquiring
        });
        let count = fitting.count();
        let submissions: Vec<Submission> = state.submissions.drain(..count).collect();
        state.checks -= submissions.iter().filter(|submission| !submission.is_owed()).count();
        state.is_busy = true;
        submissions
    }

    /// Fails the submissions that were submitted before `cutoff`.
    pub(super) fn expire(&self, cutoff: Instant) {
        let mut state = self.0.lock();
        let is_old = |submission: &Submission| submission.submitted < cutoff;
        if !state.is_breaker_open && state.submissions.iter().any(is_old) {
            state.fail(Fault::Overload, is_old);
        }
    }

    pub(super) fn set_breaker(&self, is_open: bool) {
        let mut state = self.0.lock();
        if is_open && !state.is_breaker_open {
            state.fail(Fault::Outage, |_| true);
        }
        state.is_breaker_open = is_open;
    }

    /// Takes all submissions, to be routed anew.
    pub(super) fn drain(&self) -> Vec<Submission> {
        let mut state = self.0.lock();
        state.checks = 0;
        std::mem::take(&mut state.submissions).into()
    }

    pub(super) fn close(&self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        if let Some((waker, _)) = state.waiter.take() {
            waker.wake();
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        let state = self.0.lock();
        state.submissions.is_empty() && !state.is_busy
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Filled {
    /// So many submissions.
    With(usize),
    /// Nothing more will come.
    Closed,
}

impl Contents {
    fn fail(&mut self, fault: Fault, chosen: impl Fn(&Submission) -> bool) {
        let before = self.submissions.len();
        self.submissions.retain_mut(|submission| {
            if !chosen(submission) {
                return true;
            }
            submission.fail(fault);
            submission.is_owed()
        });
        self.checks -= before - self.submissions.len();
    }
}
