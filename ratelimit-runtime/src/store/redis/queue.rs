//! The jobs that wait for one lane. A channel would do, but this takes one lock for each job
//! and one for each flight, and wakes the lane only when it can send.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::job::Job;

#[derive(Default)]
pub(super) struct Queue(Mutex<State>);

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// The lane, and how many jobs it is waiting for.
    waiter: Option<(Waker, usize)>,
    breaker_open: bool,
    closed: bool,
}

impl Queue {
    /// New requests can fill `capacity`. Other work has as much room again, so that a flood does
    /// not cost clients their refunds and slots. Gives the lane's waker if it should run now.
    #[must_use]
    pub(super) fn push(&self, job: Job, capacity: usize) -> Option<Waker> {
        let capacity = if job.is_new_request() { capacity } else { capacity + capacity.max(1024) };
        let mut state = self.0.lock();
        if state.breaker_open {
            return None;
        }
        if state.jobs.len() >= capacity {
            drop(state);
            job.overloaded();
            return None;
        }
        state.jobs.push_back(job);
        let waiting = state.jobs.len();
        state.waiter.take_if(|(_, wanted)| waiting >= *wanted).map(|(waker, _)| waker)
    }

    /// Puts jobs back, ahead of the others.
    pub(super) fn put_back(&self, jobs: Vec<Job>) {
        if !jobs.is_empty() {
            let mut state = self.0.lock();
            jobs.into_iter().rev().for_each(|job| state.jobs.push_front(job));
        }
    }

    /// Ready when `wanted` jobs are waiting, or none will come any more.
    pub(super) fn poll_filled(&self, cx: &Context, wanted: usize) -> Poll<()> {
        let mut state = self.0.lock();
        if state.closed || state.jobs.len() >= wanted {
            return Poll::Ready(());
        }
        state.waiter = Some((cx.waker().clone(), wanted));
        Poll::Pending
    }

    /// Takes jobs until they have `ops` between them.
    pub(super) fn take(&self, ops: usize) -> Vec<Job> {
        let (mut state, mut taken) = (self.0.lock(), 0);
        let fitting = state.jobs.iter().take_while(|job| {
            let room = taken < ops;
            taken += job.ops().len();
            room
        });
        let count = fitting.count();
        state.jobs.drain(..count).collect()
    }

    /// While the breaker is open, every job is dropped, which tells of the outage at once.
    pub(super) fn set_breaker(&self, open: bool) {
        let mut state = self.0.lock();
        state.breaker_open = open;
        let _dropped_after_unlocking = open.then(|| std::mem::take(&mut state.jobs));
        drop(state);
    }

    pub(super) fn close(&self) {
        let mut state = self.0.lock();
        state.closed = true;
        if let Some((waker, _)) = state.waiter.take() {
            waker.wake();
        }
    }
}
