//! One piece of work for Redis, and the way back to whoever waits for it.

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::wire::DOCUMENT_TAG;
use crate::algorithm::{Action, Check, Op, Readings, Tag};
use crate::store::{Exchange, Fault, Snapshot};

#[derive(Clone, Copy)]
pub(super) enum Failure {
    Fault(Fault),
    /// The keys cannot be in one call, and nothing was done.
    Apart,
}

impl Failure {
    pub(super) fn into_fault(self) -> Fault {
        match self {
            Self::Fault(fault) => fault,
            Self::Apart => Fault::Outage,
        }
    }
}

type Sender<T> = oneshot::Sender<Result<T, Failure>>;

pub(super) enum Work {
    Check(Check, Sender<Readings>),
    Exchange(Exchange, Sender<Snapshot>),
}

/// Dropping a job tells its sender of an outage.
pub(super) struct Job {
    pub(super) work: Work,
    pub(super) retry: Retry,
}

/// What earlier attempts at a job have taught.
#[derive(Clone, Copy, Default)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent")]
pub(super) struct Retry {
    pub(super) attempts: u8,
    /// Redis does not have the script.
    pub(super) with_source: bool,
    /// Its keys cannot share a call with other jobs' keys.
    pub(super) alone: bool,
    /// Its slot is being moved to the node that gets it now.
    pub(super) asking: bool,
    /// Its connection broke once already.
    pub(super) resent: bool,
}

impl Job {
    pub(super) fn check(check: Check) -> (Self, impl Future<Output = Result<Readings, Failure>>) {
        Self::new(|sender| Work::Check(check, sender))
    }

    pub(super) fn exchange(
        exchange: Exchange,
    ) -> (Self, impl Future<Output = Result<Snapshot, Failure>>) {
        Self::new(|sender| Work::Exchange(exchange, sender))
    }

    fn new<T>(
        work: impl FnOnce(Sender<T>) -> Work,
    ) -> (Self, impl Future<Output = Result<T, Failure>>) {
        let (sender, receiver) = oneshot::channel();
        let reply = receiver.map(|reply| reply.unwrap_or(Err(Failure::Fault(Fault::Outage))));
        (Self { work: work(sender), retry: Retry::default() }, reply)
    }

    pub(super) fn ops(&self) -> &[Op] {
        match &self.work {
            Work::Check(check, _) => check,
            Work::Exchange(..) => &[],
        }
    }

    /// The tag that decides where the job goes.
    pub(super) fn tag(&self) -> Tag {
        self.ops().first().map_or(DOCUMENT_TAG, |op| op.key.tag)
    }

    pub(super) fn spans_slots(&self) -> bool {
        self.ops().iter().any(|op| op.key.tag != self.tag())
    }

    pub(super) fn is_new_request(&self) -> bool {
        matches!(self.ops().first(), Some(op) if matches!(op.action, Action::Charge | Action::Peek))
    }

    /// Whether running twice could grant nothing and leave no lasting debt.
    pub(super) fn is_repeatable(&self) -> bool {
        let once =
            |op: &Op| matches!(op.action, Action::Refund(_) | Action::Confirm | Action::Force);
        !self.ops().iter().any(once)
    }

    pub(super) fn fail(self, failure: Failure) {
        match self.work {
            Work::Check(_, sender) => drop(sender.send(Err(failure))),
            Work::Exchange(_, sender) => drop(sender.send(Err(failure))),
        }
    }
}
