//! Finds out whether the server behind a connection can count, and how.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, Pipeline, RedisError, Value};
use tokio::time::Instant;

use super::server::{Server, Sharding};
use crate::algorithm::{Action, CounterKey, Op, Tag, Terms};
use crate::digest::Digest;
use crate::quantity::{Micros, Moment, Units};
use crate::redis_store::Prefix;
use crate::redis_store::error::{ConnectionError, is_cross_slot};
use crate::redis_store::script::{CallReply, ClockSource, Envelope, KeyName, SELF_TEST, wire};
use crate::redis_store::silence::within;

/// With two shards, a proxy goes unnoticed once in eight million connections.
const SPREAD_KEYS: u8 = 24;
const SPREAD: &str =
    "for _, key in ipairs(KEYS) do redis.call('PSETEX', key, 5000, '') end return 1";

/// Tries what the limiter will do. A full or read-only Redis answers `PING`, so nothing less
/// shows that it can count.
pub(super) struct SelfTest<'a> {
    pub(super) connection: &'a mut MultiplexedConnection,
    pub(super) prefix: &'a Prefix,
    /// A tag that the node serves.
    pub(super) tag: Tag,
    pub(super) is_cluster: bool,
    /// For each round trip.
    pub(super) deadline: Duration,
}

impl SelfTest<'_> {
    /// What was known of the server on an `earlier` connection spares the second round trip.
    pub(super) async fn run(mut self, earlier: Option<Server>) -> Result<Server, ConnectionError> {
        let started = Instant::now();
        let mut server = Server {
            sharding: Sharding::BySlot,
            clock: ClockSource::Time,
            distance: Duration::ZERO,
            last_time: earlier.map_or((Moment::default(), started), |earlier| earlier.last_time),
        };
        let probe = CounterKey::new(Digest::default(), Some("probe"), Digest::default());
        let probe = CounterKey { tag: self.tag, ..probe };
        let mut tests = Pipeline::new();
        tests.add_command(self.script(SELF_TEST, &[KeyName::Counter(&probe)]));
        if !self.is_cluster {
            self.add_sharding_test(&mut tests);
        }
        let mut replies = self.send(&tests).await?.into_iter();
        server.distance = started.elapsed();

        let Some(abilities) = self.unless_redirected(replies.next())? else { return Ok(server) };
        let (can_pack, can_ask_time): (bool, bool) =
            redis::from_redis_value(abilities).map_err(|_| ConnectionError::foreign_reply())?;
        if !can_pack {
            return Err(ConnectionError::misconfigured(
                "its Lua has no `struct` library that packs integers of more than 32 bits, \
                 so it cannot store the limiter's values",
            ));
        }
        if !can_ask_time {
            server.clock = ClockSource::Ttl;
        }
        if !self.is_cluster {
            server.sharding = self.read_sharding_test(replies)?;
        }
        if let Some(earlier) = earlier {
            return Ok(Server { distance: earlier.distance, ..server });
        }

        // An ACL may forbid any of these alone.
        let mut calls = Pipeline::new();
        calls.add_command(self.call(probe, server.clock, Some(&server.clock.scripts().call)));
        if self.is_cluster {
            calls.cmd("ASKING");
        }
        calls.add_command(self.call(probe, server.clock, None));
        let sent = Instant::now();
        let replies = self.send(&calls).await?;
        server.distance = server.distance.min(sent.elapsed());
        for reply in replies {
            if let Some(Value::BulkString(reply)) = self.unless_redirected(Some(reply))? {
                server.note_time(CallReply::read(&reply).now.unwrap_or_default(), Instant::now());
            }
        }
        Ok(server)
    }

    /// Writes keys in one call, and then deletes each alone. Behind a proxy, most are not found.
    fn add_sharding_test(&self, tests: &mut Pipeline) {
        let seed = Digest::default().then("probe", &RandomState::new().hash_one(()).to_be_bytes());
        let key = |number| CounterKey::new(seed, Some("probe"), seed.then("key", &[number]));
        let keys: Vec<CounterKey> = (0..SPREAD_KEYS).map(key).collect();
        let names: Vec<KeyName> = keys.iter().map(KeyName::Counter).collect();
        tests.add_command(self.script(SPREAD, &names));
        for name in names {
            tests.cmd("DEL").arg(self.prefix.key(name));
        }
    }

    fn read_sharding_test(
        &self,
        replies: impl Iterator<Item = Value>,
    ) -> Result<Sharding, ConnectionError> {
        let mut sharding = Sharding::None;
        for reply in replies {
            if let Value::ServerError(error) = &reply
                && is_cross_slot(&error.clone().into())
            {
                sharding = Sharding::BySlot;
            } else if self.unless_redirected(Some(reply))? == Some(Value::Int(0))
                && sharding == Sharding::None
            {
                sharding = Sharding::ByKey;
            }
        }
        Ok(sharding)
    }

    /// Learns the time, and with its `source` loads the script.
    fn call(&self, key: CounterKey, clock: ClockSource, source: Option<&str>) -> Cmd {
        let probe =
            [Op { key, terms: Terms::sliding(Units::ONE, Micros(1000)), action: Action::Force }];
        let envelope = Envelope {
            prefix: self.prefix,
            clock,
            source,
            record: None,
            not_after: Moment(1 << 53),
        };
        wire::call([&probe[..]].into_iter(), envelope)
    }

    fn script(&self, source: &str, keys: &[KeyName]) -> Cmd {
        let mut call = redis::cmd("EVAL");
        wire::write_keys(keys, self.prefix, call.arg(source));
        call
    }

    async fn send(&mut self, commands: &Pipeline) -> Result<Vec<Value>, ConnectionError> {
        within(self.deadline, self.connection.send_packed_commands(commands, 0, commands.len()))
            .await
    }

    /// `None` if a node sends us elsewhere. It is alive then, and submissions will find out where.
    fn unless_redirected(&self, reply: Option<Value>) -> Result<Option<Value>, ConnectionError> {
        let reply = reply.ok_or_else(ConnectionError::foreign_reply)?;
        let Value::ServerError(error) = reply else { return Ok(Some(reply)) };
        let error = RedisError::from(error);
        match (error.redirect_node(), self.is_cluster) {
            (Some(_), true) => Ok(None),
            (Some(_), false) => Err(ConnectionError::part_of_a_cluster()),
            (None, _) if matches!(error.code(), Some("TRYAGAIN" | "NOSCRIPT")) => Ok(None),
            (None, _) => Err(error.into()),
        }
    }
}
