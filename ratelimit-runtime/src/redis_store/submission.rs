//! One piece of work for a node.

use std::sync::Arc;

use tokio::sync::oneshot::Sender;
use tokio::time::Instant;

use super::record::{Record, RecordKey};
use super::script::COMMON_TAG;
use crate::algorithm::{Op, Tag};
use crate::store::{Exchange, Fault, Job, Permit, Snapshot};

pub(super) struct Submission {
    pub(super) payload: Payload,
    pub(super) submitted: Instant,
    pub(super) attempts: Attempts,
}

pub(super) enum Payload {
    Job(Job),
    /// Dropping the sender tells of an outage.
    Exchange(Box<(Exchange, Option<Sender<Snapshot>>)>),
    Inquiry(Box<Inquiry>),
    /// Of a record that nothing needs any more. Whoever waits for it counts the references.
    Deletion(Box<(RecordKey, Arc<()>)>),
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
    pub(super) fn new(payload: Payload, submitted: Instant) -> Self {
        Self { payload, submitted, attempts: Attempts::default() }
    }

    /// Empty unless this is a job.
    pub(super) fn ops(&self) -> &[Op] {
        match &self.payload {
            Payload::Job(job) => &job.ops,
            _ => &[],
        }
    }

    /// How much of a batch it fills. That allows each op two keys, and a few have three.
    pub(super) fn size(&self) -> usize {
        let has_three = |op: &&Op| op.needs_details() && op.needs_third_key();
        (self.ops().len() + self.ops().iter().filter(has_three).count()).max(1)
    }

    /// The tag that decides where it goes.
    pub(super) fn tag(&self) -> Tag {
        match &self.payload {
            Payload::Job(job) => job.ops[0].key.tag,
            Payload::Exchange(_) => COMMON_TAG,
            Payload::Inquiry(inquiry) => inquiry.record.place.tag,
            Payload::Deletion(deletion) => deletion.0.tag,
            Payload::Heartbeat(tag) => *tag,
        }
    }

    pub(super) fn is_inquiry(&self) -> bool {
        matches!(self.payload, Payload::Inquiry(_))
    }

    /// Whether it must be sent even after its sender has stopped waiting.
    pub(super) fn is_owed(&self) -> bool {
        match &self.payload {
            Payload::Job(job) => job.is_owed(),
            Payload::Exchange(_) | Payload::Deletion(_) | Payload::Heartbeat(_) => false,
            Payload::Inquiry(_) => true,
        }
    }

    pub(super) fn is_wanted(&self) -> bool {
        match &self.payload {
            Payload::Job(job) => job.is_wanted(),
            Payload::Exchange(exchange) => exchange.1.is_some(),
            Payload::Inquiry(_) => true,
            Payload::Deletion(_) | Payload::Heartbeat(_) => self.attempts.count == 0,
        }
    }

    /// Stops whoever waits for it.
    pub(super) fn fail(&mut self, fault: Fault) {
        match &mut self.payload {
            Payload::Job(job) => job.fail(fault),
            Payload::Exchange(exchange) => exchange.1 = None,
            Payload::Deletion(_) | Payload::Heartbeat(_) => {}
            Payload::Inquiry(inquiry) => {
                inquiry.submissions.iter_mut().for_each(|submission| submission.fail(fault));
            }
        }
    }
}
