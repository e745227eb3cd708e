//! Jobs that go to Redis in one write, and what becomes of each when the reply lands.

use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, Pipeline, RedisError, RedisResult, ServerErrorKind, Value};

use super::Settings;
use super::job::{Job, Work};
use super::patience::Patience;
use super::wire::{self, Code};
use crate::algorithm::{Readings, SCRIPT};
use crate::observe;
use crate::store::Reply;

/// Why a connection is of no more use.
#[derive(Clone)]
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
#[derive(Clone)]
pub(super) enum Detour {
    Again,
    /// Its own keys cannot be in one call.
    Apart,
    /// The server keeps each call to one slot.
    AgainBySlot,
    /// `host:port`
    Node(String),
}

pub(super) struct Flight {
    /// The jobs of each script call.
    calls: Vec<Vec<Job>>,
    pub(super) replies: BoxFuture<'static, RedisResult<Vec<Value>>>,
    pub(super) patience: Patience,
}

impl Flight {
    /// The flight takes off when `replies` is first polled.
    pub(super) fn new(
        jobs: Vec<Job>,
        by_slot: bool,
        mut connection: MultiplexedConnection,
        Settings { prefix, deadline, .. }: &Settings,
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
        let replies =
            async move { connection.send_packed_commands(&pipeline, 0, pipeline.len()).await };
        Self { calls, replies: Box::pin(replies), patience: Patience::new(*deadline) }
    }

    pub(super) fn jobs(&self) -> usize {
        self.calls.iter().map(Vec::len).sum()
    }

    pub(super) fn into_jobs(self) -> impl Iterator<Item = Job> {
        self.calls.into_iter().flatten()
    }

    /// Answers the jobs that Redis ran, and gives those that it turned away.
    pub(super) fn land(self, replies: Vec<Value>) -> Result<Vec<(Job, Detour)>, Breakdown> {
        observe::store::round_trip(self.patience.started);
        let (mut replies, mut diverted, mut outcome) = (replies.into_iter(), Vec::new(), Ok(()));
        for jobs in self.calls {
            outcome = outcome.and(match replies.nth(usize::from(jobs[0].retry.asking)) {
                Some(Value::ServerError(error)) => turn_away(jobs, error.into(), &mut diverted),
                reply => reply
                    .and_then(|reply| answer(jobs, reply))
                    .ok_or_else(|| Breakdown::new("the reply is not from the rate limit script")),
            });
        }
        outcome.map(|()| diverted)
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
        let _ = sender.send(wire::snapshot(reply)?);
        return Some(());
    }
    let Value::BulkString(reply) = reply else { return None };
    let mut packed = wire::readings(&reply);
    for job in jobs {
        if let Work::Check(check, sender) = job.work {
            let mut readings = Readings::with_capacity(check.len());
            for _ in 0..check.len() {
                readings.push(packed.next()?);
            }
            let _ = sender.send(Ok(Reply { readings, apart: false }));
        }
    }
    Some(())
}

/// Handles an error reply. Those that lead to a detour all come before the script has run.
fn turn_away(
    jobs: Vec<Job>,
    error: RedisError,
    diverted: &mut Vec<(Job, Detour)>,
) -> Result<(), Breakdown> {
    use ServerErrorKind::{Ask, CrossSlot, Moved, NoScript, TryAgain};
    let (kind, detour) = match (error.kind(), error.redirect_node(), &jobs[..]) {
        // Redis 6 says `ASK` if any key has left, and the others would then count from zero.
        (ErrorKind::Server(Ask), _, [_, _, ..]) => (TryAgain, Detour::Again),
        (ErrorKind::Server(kind @ (Moved | Ask)), Some((node, _)), _) => {
            (kind, Detour::Node(node.into()))
        }
        // The slot is being moved, and the call's keys are on both sides.
        (ErrorKind::Server(TryAgain), _, [job]) if job.has_several_keys() => {
            (TryAgain, Detour::Apart)
        }
        (ErrorKind::Server(kind @ (NoScript | TryAgain)), ..) => (kind, Detour::Again),
        (ErrorKind::Server(CrossSlot), ..) => (CrossSlot, Detour::AgainBySlot),
        _ => return Err(error.into()),
    };
    for mut job in jobs {
        match kind {
            NoScript => job.retry.with_source = true,
            TryAgain => job.retry.alone = true,
            Moved | Ask => job.retry.asking = kind == Ask,
            _ => {}
        }
        diverted.push((job, detour.clone()));
    }
    Ok(())
}
