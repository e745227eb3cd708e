//! The Lua and the Rust side, driven together on one injected clock.

use ratelimit_tests::Redis;

use crate::algorithm::{Check, Readings, SCRIPT};
use crate::quantity::Moment;
use crate::store::MemoryStore;
use crate::store::redis::wire::{self, Code, Prefix};

pub(super) struct Twins {
    pub(super) redis: Redis,
    connection: redis::Connection,
    script: String,
    memory: MemoryStore,
}

impl Twins {
    pub(super) fn start() -> Self {
        let redis = Redis::start();
        let script = [include_str!("clock.lua"), SCRIPT].concat();
        Self { connection: redis.connection(), redis, script, memory: MemoryStore::new(1_000_000) }
    }

    /// Runs the checks as one call, and gives the readings that both sides agree on.
    pub(super) fn run(&mut self, checks: &[Check], now: Moment) -> Vec<Readings> {
        let in_rust: Vec<Readings> =
            checks.iter().map(|check| self.memory.run_at(check, || now)).collect();
        assert_eq!(self.run_lua(checks, now), in_rust.concat(), "Lua, then Rust: {checks:#?}");
        in_rust
    }

    pub(super) fn run_lua(
        &mut self,
        checks: &[Check],
        now: Moment,
    ) -> Vec<crate::algorithm::Reading> {
        let prefix = Prefix::new("rl").unwrap();
        let call =
            wire::call(checks.iter().map(|check| &check[..]), &prefix, Code::Source(&self.script));
        let mut pipeline = redis::pipe();
        let pipeline = pipeline.cmd("SET").arg("clock").arg(now.0).ignore().add_command(call);
        let (reply,): (Vec<u8>,) = pipeline.query(&mut self.connection).unwrap();
        wire::readings(&reply).collect()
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
