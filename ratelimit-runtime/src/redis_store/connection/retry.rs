//! What to do with submissions that Redis turned away before it ran anything.

use std::sync::Arc;
use std::time::Duration;

use redis::{ErrorKind, RedisError, ServerErrorKind};

use super::cross_slot;
use super::server::{Server, Sharding};
use crate::algorithm::{Action, Algorithm, Op};
use crate::redis_store::error::{ConnectionError, is_cross_slot};
use crate::redis_store::node::{Node, sibling};
use crate::redis_store::router::Router;
use crate::redis_store::script::ClockSource;
use crate::redis_store::submission::{AllowedKeys, Payload, Submission};
use crate::store::Fault;

/// A submission may follow this many redirections and the like without a pause.
const QUICK_ATTEMPTS: u8 = 4;
/// Each further attempt waits this much longer than the last.
const PAUSE: Duration = Duration::from_millis(5);

pub(super) enum Retry {
    WithSource,
    BySlot,
    /// The keys' slot is being moved, and they are not all on one node.
    WithFewerKeys,
    /// No node has the slot.
    WhenServed,
    Redirected {
        to: Box<redis::ConnectionInfo>,
        is_asking: bool,
    },
}

impl Retry {
    /// Fails if the error is not one that leads to a retry.
    pub(super) fn after(
        error: RedisError,
        node: &Node,
        is_cluster: bool,
    ) -> Result<Self, ConnectionError> {
        use ServerErrorKind::{Ask, ClusterDown, NoScript, TryAgain};
        if let Some((address, _)) = error.redirect_node() {
            if !is_cluster {
                return Err(ConnectionError::part_of_a_cluster());
            }
            let to = address
                .rsplit_once(':')
                .and_then(|(host, port)| sibling(&node.info, host, port.parse().ok()?));
            let to = Box::new(to.ok_or_else(ConnectionError::foreign_reply)?);
            return Ok(Self::Redirected { to, is_asking: error.kind() == ErrorKind::Server(Ask) });
        }
        let is_unserved = error.detail().is_some_and(|text| text.contains("not served"));
        match error.kind() {
            ErrorKind::Server(NoScript) => Ok(Self::WithSource),
            ErrorKind::Server(TryAgain) => Ok(Self::WithFewerKeys),
            ErrorKind::Server(ClusterDown) if is_unserved => Ok(Self::WhenServed),
            _ if is_cross_slot(&error) => Ok(Self::BySlot),
            _ => Err(error.into()),
        }
    }

    /// Gives the submission back if it is to be routed again at once.
    pub(super) fn apply(
        &self,
        mut submission: Submission,
        server: &mut Server,
        router: &Arc<Router>,
    ) -> Option<Submission> {
        submission.attempts.count = submission.attempts.count.saturating_add(1);
        submission.attempts.is_asking = false;
        let mut must_pause = submission.attempts.count > QUICK_ATTEMPTS;
        match self {
            Self::WithSource => submission.attempts.needs_source = true,
            Self::BySlot => server.sharding = Sharding::BySlot,
            Self::WithFewerKeys if has_several_counters(submission.ops()) => {
                cross_slot::start(submission, router);
                return None;
            }
            Self::WithFewerKeys => {
                if let Payload::Job(job) = &mut submission.payload {
                    job.ops.iter_mut().for_each(drop_minor_hold);
                }
                let needs_more_keys = server.clock == ClockSource::Ttl
                    || submission.ops().iter().any(|op| op.needs_details() || op.needs_third_key());
                let fewest =
                    if needs_more_keys { AllowedKeys::OwnKeys } else { AllowedKeys::CounterOnly };
                must_pause |= submission.attempts.allowed_keys == fewest;
                submission.attempts.allowed_keys = fewest;
            }
            Self::WhenServed => {
                router.search_soon();
                submission.fail(Fault::Outage);
                must_pause = true;
            }
            Self::Redirected { to, is_asking } => {
                submission.attempts.is_asking = *is_asking;
                let (router, to) = (Arc::clone(router), (**to).clone());
                later(submission, must_pause, &Arc::clone(&router), move |submission| {
                    router.redirect(submission, to);
                });
                return None;
            }
        }
        if !must_pause {
            return Some(submission);
        }
        let later_router = Arc::clone(router);
        later(submission, true, router, move |submission| later_router.resubmit(vec![submission]));
        None
    }
}

/// Sends a submission on, after a pause if need be. A check that has waited too long then ends in
/// its queue.
fn later(
    submission: Submission,
    must_pause: bool,
    router: &Arc<Router>,
    send: impl FnOnce(Submission) + Send + 'static,
) {
    if !must_pause {
        return send(submission);
    }
    let pause = (PAUSE * submission.attempts.count.into()).min(router.common.settings.deadline);
    if submission.is_wanted() {
        tokio::spawn(async move {
            tokio::time::sleep(pause).await;
            send(submission);
        });
    }
}

/// Lets an op do without its second key, if its hold only keeps a refusal from being remembered.
fn drop_minor_hold(op: &mut Op) {
    let is_minor = !op.terms.depends_on_holds() && op.terms.algorithm != Algorithm::TokenBucket;
    if is_minor && !matches!(op.action, Action::Keep(_)) {
        op.terms.hold = false;
    }
}

fn has_several_counters(ops: &[Op]) -> bool {
    ops.windows(2).any(|pair| pair[0].key != pair[1].key)
}
