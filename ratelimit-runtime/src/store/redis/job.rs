//! One piece of work for Redis, and the way back to whoever waits for it.

use tokio::sync::oneshot::Sender;

use super::wire::DOCUMENT_TAG;
use crate::algorithm::{Action, Check, Op, Tag};
use crate::store::{Exchange, Fault, Reply, Snapshot};

pub(super) enum Work {
    Check(Check, Sender<Result<Reply, Fault>>),
    Exchange(Exchange, Sender<Snapshot>),
}

/// Dropping a job tells whoever waits for it of an outage.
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

impl From<Work> for Job {
    fn from(work: Work) -> Self {
        Self { work, retry: Retry::default() }
    }
}

impl Job {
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
        self.ops().iter().skip(1).any(|op| op.key.tag != self.tag())
    }

    pub(super) fn has_several_keys(&self) -> bool {
        self.ops().windows(2).any(|pair| pair[0].key != pair[1].key)
    }

    pub(super) fn is_new_request(&self) -> bool {
        matches!(
            self.ops().first(),
            Some(Op { action: Action::Charge | Action::Test | Action::Peek, .. })
        )
    }

    /// Whether running twice could grant nothing and leave no lasting debt.
    pub(super) fn is_repeatable(&self) -> bool {
        let once =
            |op: &Op| matches!(op.action, Action::Refund(_) | Action::Confirm | Action::Force);
        !self.ops().iter().any(once)
    }

    pub(super) fn overloaded(self) {
        if let Work::Check(_, sender) = self.work {
            let _ = sender.send(Err(Fault::Overload));
        }
    }
}
