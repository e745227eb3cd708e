//! Submissions that go to Redis in one write, as few script calls as the server allows.

use redis::{Cmd, Pipeline};
use tokio::time::Instant;

use super::server::{Server, Sharding};
use crate::algorithm::{Action, Op};
use crate::quantity::{Micros, Moment};
use crate::redis_store::Settings;
use crate::redis_store::record::{LONGEST_SHARDED_TTL, LONGEST_TTL, Record, Records};
use crate::redis_store::script::{COMMON_TAG, Envelope, KeyName, commands, wire};
use crate::redis_store::submission::{AllowedKeys, Payload, Submission};

pub(super) struct Batch {
    pub(super) calls: Vec<ScriptCall>,
    pub(super) sent: Instant,
    /// The same on Redis's clock, as far as that is known.
    pub(super) sent_by_server: Moment,
    pub(super) size: usize,
    /// The ops that were in flight once it was sent, its own included.
    pub(super) in_flight: usize,
    /// Redis was known to be congested when it was sent.
    pub(super) was_held_back: bool,
}

/// Jobs that share a script call, or a single submission of another kind.
pub(super) struct ScriptCall {
    pub(super) submissions: Vec<Submission>,
    pub(super) record: Option<Record>,
}

impl ScriptCall {
    pub(super) fn is_asking(&self) -> bool {
        self.submissions[0].attempts.is_asking
    }

    /// Whether it does no harm to apply it twice.
    pub(super) fn is_repeatable(&self) -> bool {
        let mut ops = self.submissions.iter().flat_map(Submission::ops);
        ops.all(|op| {
            matches!(
                op.action,
                Action::Peek | Action::PeekPrefetched | Action::Test | Action::Turn(..)
            )
        })
    }

    fn take_record(&mut self, sharding: Sharding, records: &mut Records) {
        let first = &self.submissions[0];
        if !self.is_repeatable() && first.attempts.allowed_keys != AllowedKeys::CounterOnly {
            self.record = Some(match sharding {
                Sharding::None => records.take(COMMON_TAG, None, LONGEST_TTL),
                Sharding::BySlot => records.take(first.tag(), None, LONGEST_SHARDED_TTL),
                Sharding::ByKey => {
                    records.take(first.tag(), Some(first.ops()[0].key), LONGEST_SHARDED_TTL)
                }
            });
        }
    }

    fn command(&self, server: &Server, settings: &Settings, now: Instant) -> Cmd {
        let Settings { prefix, deadline, .. } = settings;
        let needs_source =
            self.submissions.iter().any(|submission| submission.attempts.needs_source);
        let envelope = Envelope {
            prefix,
            clock: server.clock,
            source: needs_source.then_some(&server.clock.scripts().call),
            record: self.record,
            not_after: server.time(now) + Micros::from(*deadline),
        };
        match &self.submissions[0].payload {
            Payload::Job(_) => wire::call(self.submissions.iter().map(Submission::ops), envelope),
            Payload::Exchange(exchange) => commands::exchange(&exchange.0, envelope),
            Payload::Heartbeat(tag) => {
                redis::cmd("PTTL").arg(prefix.key(KeyName::Clock(*tag))).take()
            }
            Payload::Deletion(deletion) => commands::deletion(&deletion.0, prefix),
            Payload::Inquiry(inquiry) => {
                let first_key = &inquiry.submissions[0].ops()[0].key;
                let beside = (server.sharding == Sharding::ByKey).then_some(first_key);
                // By then the call is late by its own account, even if Redis's clock is unsteady.
                let void_for = Micros::from(settings.longest_wait()) + Micros::SECOND;
                commands::inquiry(&inquiry.record, beside, void_for, prefix)
            }
        }
    }
}

/// The calls for `submissions`, and their commands.
pub(super) fn pack(
    submissions: Vec<Submission>,
    server: &Server,
    records: &mut Records,
    settings: &Settings,
    now: Instant,
) -> (Vec<ScriptCall>, Pipeline) {
    let mut calls = group(submissions, server.sharding);
    let mut pipeline = Pipeline::with_capacity(calls.len());
    for call in &mut calls {
        call.take_record(server.sharding, records);
        if call.is_asking() {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(call.command(server, settings, now));
    }
    (calls, pipeline)
}

/// Whether the counters of two ops can be in one call.
pub(super) fn can_share_a_call(a: &Op, b: &Op, sharding: Sharding) -> bool {
    match sharding {
        Sharding::None => true,
        Sharding::BySlot => a.key.tag == b.key.tag,
        Sharding::ByKey => a.key.id == b.key.id,
    }
}

fn group(mut submissions: Vec<Submission>, sharding: Sharding) -> Vec<ScriptCall> {
    let is_solitary = |Submission { payload, attempts, .. }: &Submission| {
        !matches!(payload, Payload::Job(_))
            || attempts.is_asking
            || attempts.allowed_keys != AllowedKeys::Any
    };
    // The sorts are stable, so no check gets ahead of an earlier job on its counter.
    match sharding {
        Sharding::None => {
            // Like ops in a row share their arguments, which saves a quarter of Redis's work on slots.
            if !submissions.is_sorted_by_key(|submission| !submission.is_owed()) {
                submissions.sort_by_cached_key(|submission| !submission.is_owed());
            }
            if !submissions.iter().any(is_solitary) {
                return vec![ScriptCall { submissions, record: None }];
            }
        }
        Sharding::BySlot => submissions.sort_by_cached_key(Submission::tag),
        Sharding::ByKey => {
            submissions
                .sort_by_cached_key(|submission| submission.ops().first().map(|op| op.key.id));
        }
    }
    let mut calls: Vec<ScriptCall> = Vec::with_capacity(submissions.len());
    for submission in submissions {
        let joins = |first: &Submission| {
            !is_solitary(first)
                && !is_solitary(&submission)
                && can_share_a_call(&first.ops()[0], &submission.ops()[0], sharding)
        };
        match calls.last_mut() {
            Some(call) if joins(&call.submissions[0]) => call.submissions.push(submission),
            _ => calls.push(ScriptCall { submissions: vec![submission], record: None }),
        }
    }
    calls
}
