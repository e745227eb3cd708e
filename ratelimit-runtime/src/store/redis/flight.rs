//! Jobs that go to Redis in one write, and what becomes of each when the reply lands.

use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, Pipeline, RedisError, ServerErrorKind, Value};
use tokio::time::Instant;

use super::job::{Failure, Job, Work};
use super::patience::patiently;
use super::wire::{self, Code, Prefix};
use crate::algorithm::SCRIPT;
use crate::observe;

/// Why a connection is of no more use.
pub(super) struct Breakdown {
    pub(super) cause: String,
    /// The connection was closed, which need not mean that Redis is out.
    pub(super) closed: bool,
}

impl Breakdown {
    pub(super) fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), closed: false }
    }

    pub(super) fn silence(deadline: Duration) -> Self {
        Self::new(format!("no answer within {deadline:?}"))
    }
}

impl From<RedisError> for Breakdown {
    fn from(error: RedisError) -> Self {
        Self { cause: error.to_string(), closed: error.is_io_error() }
    }
}

/// Where a job must go next, when Redis did not run it.
pub(super) enum Detour {
    Again,
    /// The server keeps each call to one slot.
    AgainBySlot,
    /// `host:port`
    Node(String),
}

pub(super) struct Flight {
    /// The jobs of each script call.
    calls: Vec<Vec<Job>>,
    pub(super) replies: BoxFuture<'static, Result<Vec<Value>, Breakdown>>,
}

impl Flight {
    /// The flight takes off when `replies` is first polled.
    pub(super) fn new(
        jobs: Vec<Job>,
        by_slot: bool,
        mut connection: MultiplexedConnection,
        prefix: &Prefix,
        deadline: Duration,
    ) -> Self {
        let calls = group(jobs, by_slot);
        let mut pipeline = Pipeline::with_capacity(calls.len());
        for jobs in &calls {
            if jobs[0].retry.asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(if let Work::Exchange(exchange, _) = &jobs[0].work {
                wire::exchange(exchange, prefix)
            } else {
                let with_source = jobs.iter().any(|job| job.retry.with_source);
                let code = if with_source { Code::Source(SCRIPT) } else { Code::Loaded };
                wire::call(jobs.iter().map(Job::ops), prefix, code)
            });
        }
        let replies = Box::pin(async move {
            let sent = Instant::now();
            let replies = connection.send_packed_commands(&pipeline, 0, pipeline.len());
            let replies = patiently(deadline, replies)
                .await
                .ok_or_else(|| Breakdown::silence(deadline))??;
            observe::store::round_trip(sent);
            Ok(replies)
        });
        Self { calls, replies }
    }

    pub(super) fn into_jobs(self) -> impl Iterator<Item = Job> {
        self.calls.into_iter().flatten()
    }

    /// Answers the jobs that Redis ran, and passes on those that it turned away.
    pub(super) fn land(
        self,
        replies: Vec<Value>,
        mut detour: impl FnMut(Job, &Detour),
    ) -> Result<(), Breakdown> {
        let (mut replies, mut outcome) = (replies.into_iter(), Ok(()));
        for jobs in self.calls {
            let landed = match replies.nth(usize::from(jobs[0].retry.asking)) {
                Some(Value::ServerError(error)) => turn_away(jobs, &error.into(), &mut detour),
                reply => reply
                    .and_then(|reply| answer(jobs, reply))
                    .ok_or_else(|| Breakdown::new("the reply is not from the rate limit script")),
            };
            outcome = outcome.and(landed);
        }
        outcome
    }
}

/// Splits jobs into as few calls as the server allows.
fn group(mut jobs: Vec<Job>, by_slot: bool) -> Vec<Vec<Job>> {
    let solitary = |job: &Job| job.retry.alone || job.retry.asking || job.ops().is_empty();
    if by_slot {
        // The sort is stable, so the jobs for one key stay in order.
        jobs.sort_by_key(Job::tag);
    } else if !jobs.iter().any(solitary) {
        return vec![jobs];
    }
    let mut calls: Vec<Vec<Job>> = Vec::new();
    for job in jobs {
        let joins = |first: &Job| {
            !solitary(first) && !solitary(&job) && (!by_slot || first.tag() == job.tag())
        };
        match calls.last_mut() {
            Some(call) if joins(&call[0]) => call.push(job),
            _ => calls.push(vec![job]),
        }
    }
    calls
}

fn answer(mut jobs: Vec<Job>, reply: Value) -> Option<()> {
    if let Some(Work::Exchange(_, sender)) = jobs.pop_if(|job| job.ops().is_empty()).map(|j| j.work)
    {
        let _ = sender.send(Ok(wire::snapshot(reply)?));
        return Some(());
    }
    let mut readings = wire::readings(&reply, jobs.iter().map(|job| job.ops().len()).sum())?;
    for job in jobs {
        if let Work::Check(check, sender) = job.work {
            let _ = sender.send(Ok(readings.by_ref().take(check.len()).collect()));
        }
    }
    Some(())
}

/// Handles an error reply. Those that lead to a detour all come before the script has run.
fn turn_away(
    jobs: Vec<Job>,
    error: &RedisError,
    detour: &mut impl FnMut(Job, &Detour),
) -> Result<(), Breakdown> {
    use ServerErrorKind::{Ask, CrossSlot, Moved, NoScript, TryAgain};
    let (kind, way) = match (error.kind(), error.redirect_node()) {
        (ErrorKind::Server(kind @ (Moved | Ask)), Some((node, _))) => {
            (kind, Detour::Node(node.into()))
        }
        (ErrorKind::Server(kind @ (NoScript | TryAgain)), _) => (kind, Detour::Again),
        (ErrorKind::Server(CrossSlot), _) => (CrossSlot, Detour::AgainBySlot),
        _ => return Err(error.clone().into()),
    };
    let lone = jobs.len() == 1;
    for mut job in jobs {
        match kind {
            NoScript => job.retry.with_source = true,
            // The slot is being moved, and the call's keys are on both sides.
            TryAgain if lone => {
                job.fail(Failure::Apart);
                continue;
            }
            TryAgain => job.retry.alone = true,
            Moved | Ask => job.retry.asking = kind == Ask,
            _ => {}
        }
        detour(job, &way);
    }
    Ok(())
}
