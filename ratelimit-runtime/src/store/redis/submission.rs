//! One piece of work for a node.

use std::sync::Arc;

use tokio::sync::oneshot::Sender;
use tokio::time::Instant;

use super::keys::COMMON_TAG;
use super::record::{Place, Record};
use crate::algorithm::{Action, Op, Tag};
use crate::store::job::{Job, Permit};
use crate::store::{Exchange, Fault, Snapshot};

pub(super) struct Submission {
    pub(super) work: Work,
    pub(super) submitted: Instant,
    pub(super) attempts: Attempts,
}

pub(super) enum Work {
    Job(Job),
    /// Dropping the sender tells of an outage.
    Exchange(Box<(Exchange, Option<Sender<Snapshot>>)>),
    Inquiry(Box<Inquiry>),
    /// Of a record that nothing needs any more. Whoever waits for it counts the references.
    Deletion(Box<(Place, Arc<()>)>),
    /// A single cheap command, to learn whether the node that serves this tag still answers.
    Heartbeat(Tag),
}

/// Asks what became of a call whose reply was lost.
pub(super) struct Inquiry {
    pub(super) record: Record,
    pub(super) sent: Instant,
    /// The jobs of that call.
    pub(super) submissions: Vec<Submission>,
    pub(super) _permit: Permit,
}

/// What earlier attempts at a submission have taught.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempts {
    pub(super) count: u8,
    /// Redis does not have the script.
    pub(super) needs_source: bool,
    /// The slot is being moved to the node that gets the submission now.
    pub(super) is_asking: bool,
    pub(super) allowed_keys: AllowedKeys,
}

/// Which other keys a job's call may have. While a slot moves, Redis refuses a call that has
/// several keys unless all of them are on one node.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum AllowedKeys {
    #[default]
    Any,
    OwnKeys,
    /// Not even a record, so a lost reply cannot be inquired about.
    CounterOnly,
}

impl Submission {
    pub(super) fn new(work: Work, submitted: Instant) -> Self {
        Self { work, submitted, attempts: Attempts::default() }
    }

    /// Empty unless this is a job.
    pub(super) fn ops(&self) -> &[Op] {
        match &self.work {
            Work::Job(job) => &job.ops,
            _ => &[],
        }
    }

    /// How much of a batch it fills. That allows each op two keys, and a reset has three.
    pub(super) fn size(&self) -> usize {
        let resets = self.ops().iter().filter(|op| op.action == Action::Reset).count();
        (self.ops().len() + resets).max(1)
    }

    /// The tag that decides where it goes.
    pub(super) fn tag(&self) -> Tag {
        match &self.work {
            Work::Job(job) => job.ops[0].key.tag,
            Work::Exchange(_) => COMMON_TAG,
            Work::Inquiry(inquiry) => inquiry.record.place.tag,
            Work::Deletion(deletion) => deletion.0.tag,
            Work::Heartbeat(tag) => *tag,
        }
    }

    pub(super) fn is_inquiry(&self) -> bool {
        matches!(self.work, Work::Inquiry(_))
    }

    /// Whether it must be sent even after its sender has stopped waiting.
    pub(super) fn is_owed(&self) -> bool {
        match &self.work {
            Work::Job(job) => job.is_owed(),
            Work::Exchange(_) | Work::Deletion(_) | Work::Heartbeat(_) => false,
            Work::Inquiry(_) => true,
        }
    }

    pub(super) fn is_wanted(&self) -> bool {
        match &self.work {
            Work::Job(job) => job.is_wanted(),
            Work::Exchange(exchange) => exchange.1.is_some(),
            Work::Inquiry(_) => true,
            Work::Deletion(_) | Work::Heartbeat(_) => self.attempts.count == 0,
        }
    }

    /// Stops whoever waits for it.
    pub(super) fn fail(&mut self, fault: Fault) {
        match &mut self.work {
            Work::Job(job) => job.fail(fault),
            Work::Exchange(exchange) => exchange.1 = None,
            Work::Deletion(_) | Work::Heartbeat(_) => {}
            Work::Inquiry(inquiry) => {
                inquiry.submissions.iter_mut().for_each(|submission| submission.fail(fault));
            }
        }
    }
}
