//! The Lua and the Rust side, driven together on one injected clock.

use ratelimit_tests::Redis;

use crate::algorithm::{Ops, Reading, Readings};
use crate::quantity::Moment;
use crate::redis_store::Prefix;
use crate::redis_store::script::{CallReply, ClockSource, Envelope, wire};
use crate::store::{Capacity, MemoryStore};

pub(super) struct Twins {
    pub(super) redis: Redis,
    connection: redis::Connection,
    script: String,
    memory: MemoryStore,
}

impl Twins {
    pub(super) fn start() -> Self {
        let redis = Redis::start();
        let script = [include_str!("clock.lua"), &ClockSource::Time.scripts().call].concat();
        Self {
            connection: redis.connection(),
            redis,
            script,
            memory: MemoryStore::new(Capacity { clients: 1_000_000, bytes: 1 << 30 }),
        }
    }

    /// Runs the checks as one call, and gives the readings that both sides agree on.
    pub(super) fn run(&mut self, checks: &[Ops], now: Moment) -> Vec<Readings> {
        let in_rust: Vec<Readings> =
            checks.iter().map(|check| self.memory.run_at(check, || now)).collect();
        let in_lua = self.run_lua(checks, now);
        assert_eq!(in_lua.len(), in_rust.concat().len());
        for ((op, lua), rust) in checks.concat().iter().zip(in_lua).zip(in_rust.concat()) {
            assert_eq!(lua, rust, "Lua, then Rust, for {op:?}");
        }
        in_rust
    }

    pub(super) fn run_lua(&mut self, checks: &[Ops], now: Moment) -> Vec<Reading> {
        let prefix = Prefix::new("rl").unwrap();
        let envelope = Envelope {
            prefix: &prefix,
            clock: ClockSource::Time,
            source: Some(&self.script),
            record: None,
            not_after: now,
        };
        let call = wire::call(checks.iter().map(|check| &check[..]), envelope);
        let mut pipeline = redis::pipe();
        let pipeline = pipeline.cmd("SET").arg("clock").arg(now.0).ignore().add_command(call);
        let (reply,): (Vec<u8>,) = pipeline.query(&mut self.connection).unwrap();
        CallReply::read(&reply).readings().collect()
    }

    pub(super) fn counters(&self) -> Vec<String> {
        self.redis.keys().into_iter().filter(|key| key.starts_with("rl:")).collect()
    }

    pub(super) fn value(&mut self, key: &str) -> Vec<u8> {
        redis::cmd("GET").arg(key).query(&mut self.connection).unwrap()
    }

    pub(super) fn set(&mut self, key: &str, value: &[u8]) {
        redis::cmd("SET").arg(key).arg(value).exec(&mut self.connection).unwrap();
    }
}
