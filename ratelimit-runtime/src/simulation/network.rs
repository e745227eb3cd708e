//! The way from one instance to a real Redis, and what can go wrong on it.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use ratelimit_tests::Redis;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};

use super::history::Stopwatch;
use super::pass;

const CLOCK: &str = include_str!("../redis_store/tests/clock.lua");
pub(super) const START: u64 = 1_800_000_000_123_456;

type Command = Vec<Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// Calls wait, and are run when it ends, even if their connection has been given up.
    Stall,
    /// Connections are closed as soon as they are used.
    Outage,
    /// A call is run, and its connection closed before the reply.
    CutReplies,
    /// A call's connection is closed, and the call is run some time later.
    LateCalls,
    LateReplies,
    /// A proxy runs a call, and answers that it has timed out.
    LostReplies,
    ScriptFlush,
}

impl Fault {
    pub(super) const ALL: [Self; 7] = [
        Self::Stall,
        Self::Outage,
        Self::CutReplies,
        Self::LateCalls,
        Self::LateReplies,
        Self::LostReplies,
        Self::ScriptFlush,
    ];
}

/// Redis, with the simulated time put into every script.
pub(super) struct Server {
    stream: std::net::TcpStream,
    clock: Stopwatch,
    /// The time that Redis was last told.
    told: Option<Duration>,
    /// It refuses a call whose keys have different tags.
    is_sharded: bool,
    /// By the hash of a script: the hash of that script with the clock.
    scripts: HashMap<Vec<u8>, Vec<u8>>,
    /// The name of each command that it was sent.
    pub(super) commands: Vec<String>,
}

impl Server {
    pub(super) fn new(redis: &Redis, clock: Stopwatch, is_sharded: bool) -> Arc<Mutex<Self>> {
        let stream = std::net::TcpStream::connect(redis.address()).unwrap();
        stream.set_nodelay(true).unwrap();
        Arc::new(Mutex::new(Self {
            stream,
            clock,
            told: None,
            is_sharded,
            scripts: HashMap::new(),
            commands: Vec::new(),
        }))
    }

    /// As a restart without persistence does.
    pub(super) fn forget_everything(&mut self) {
        self.scripts.clear();
        self.told = None;
        self.exchange(&[vec![b"FLUSHALL".into()]]);
    }

    fn run(&mut self, mut command: Command) -> Vec<u8> {
        self.commands.push(String::from_utf8_lossy(&command[0]).into());
        if command[0].starts_with(b"EVAL") {
            let keys: usize = str::from_utf8(&command[2]).unwrap().parse().unwrap();
            let tag =
                |key: &[u8]| key.split(|byte| b"{}".contains(byte)).nth(1).map(<[u8]>::to_vec);
            if self.is_sharded
                && command[3..3 + keys].iter().any(|key| tag(key) != tag(&command[3]))
            {
                return b"-CROSSSLOT Keys in request don't hash to the same slot\r\n".into();
            }
            if command[0] == b"EVAL" {
                command[1] = self.load(str::from_utf8(&command[1]).unwrap());
            }
            let Some(hash) = self.scripts.get(&command[1]) else {
                return b"-NOSCRIPT No matching script.\r\n".into();
            };
            command[1].clone_from(hash);
            command[0] = b"EVALSHA".into();
        }
        if self.told.replace(self.clock.elapsed()) == Some(self.clock.elapsed()) {
            return self.exchange(&[command]);
        }
        let now = (u128::from(START) + self.clock.elapsed().as_micros()).to_string();
        self.exchange(&[vec![b"SET".into(), b"clock".into(), now.into()], command])
    }

    fn load(&mut self, source: &str) -> Vec<u8> {
        let hash: Vec<u8> = redis::Script::new(source).get_hash().into();
        if !self.scripts.contains_key(&hash) {
            let timed = [CLOCK, source].concat();
            self.scripts.insert(hash.clone(), redis::Script::new(&timed).get_hash().into());
            self.exchange(&[vec![b"SCRIPT".into(), b"LOAD".into(), timed.into()]]);
        }
        hash
    }

    /// Gives the last reply, as it was sent.
    fn exchange(&mut self, commands: &[Command]) -> Vec<u8> {
        let pack = |command| redis::Cmd::new().arg(command).get_packed_command();
        self.stream.write_all(&commands.iter().flat_map(pack).collect::<Vec<u8>>()).unwrap();
        let (mut buffer, mut chunk, mut reply) = (Vec::new(), [0; 4096], Vec::new());
        for _ in commands {
            let length = loop {
                if let Some((length, _)) = frame(&buffer) {
                    break length;
                }
                let read = self.stream.read(&mut chunk).unwrap();
                assert_ne!(read, 0, "Redis has closed the connection");
                buffer.extend_from_slice(&chunk[..read]);
            };
            reply = buffer.drain(..length).collect();
        }
        assert!(reply[0] != b'-', "{}", String::from_utf8_lossy(&reply));
        reply
    }
}

/// The length and the strings of the first RESP value in `bytes`, if it is whole.
fn frame(bytes: &[u8]) -> Option<(usize, Command)> {
    let mut length = bytes.windows(2).position(|pair| pair == b"\r\n")? + 2;
    let count =
        str::from_utf8(&bytes[1..length - 2]).ok().and_then(|text| text.parse::<usize>().ok());
    let mut strings = Vec::new();
    match (bytes[0], count) {
        (b'$', Some(count)) => {
            strings.push(bytes.get(length..length + count + 2)?[..count].to_vec());
            length += count + 2;
        }
        (b'*', Some(count)) => {
            for _ in 0..count {
                let (more, inner) = frame(&bytes[length..])?;
                length += more;
                strings.extend(inner);
            }
        }
        _ => {}
    }
    Some((length, strings))
}

pub(super) struct Link {
    server: Arc<Mutex<Server>>,
    fault: Mutex<Option<Fault>>,
    /// How late each reply is, and how long Redis takes over each call.
    pace: Mutex<(u64, u64)>,
    /// Whether calls take up to two milliseconds on their way.
    has_jitter: AtomicBool,
    rng: Mutex<Rng>,
}

impl Link {
    /// Gives the link, and where its instance sends each new connection.
    pub(super) fn open(
        server: &Arc<Mutex<Server>>,
        rng: Rng,
    ) -> (Arc<Self>, UnboundedSender<DuplexStream>) {
        let link = Arc::new(Self {
            server: Arc::clone(server),
            fault: None.into(),
            pace: Mutex::default(),
            has_jitter: true.into(),
            rng: rng.into(),
        });
        let (connect, mut connections) = unbounded_channel();
        let listener = Arc::clone(&link);
        tokio::spawn(async move {
            while let Some(connection) = connections.recv().await {
                tokio::spawn(Arc::clone(&listener).serve(connection));
            }
        });
        (link, connect)
    }

    pub(super) fn set(&self, fault: Option<Fault>) {
        *self.fault.lock() = fault;
    }

    pub(super) fn set_pace(&self, delay: u64, work: u64) {
        *self.pace.lock() = (delay, work);
    }

    /// As on loopback, where thousands of round trips fit in the life of a prefetch.
    pub(super) fn make_instant(&self) {
        self.has_jitter.store(false, Relaxed);
    }

    fn fault(&self) -> Option<Fault> {
        *self.fault.lock()
    }

    fn random(&self, below: u64) -> u64 {
        self.rng.lock().u64(..below)
    }

    async fn serve(self: Arc<Self>, connection: DuplexStream) {
        let (mut calls, mut way_back) = tokio::io::split(connection);
        let (send, mut replies) = unbounded_channel::<(Instant, Vec<u8>)>();
        tokio::spawn(async move {
            while let Some((due, reply)) = replies.recv().await {
                sleep_until(due).await;
                let _ = way_back.write_all(&reply).await;
            }
        });
        let mut buffer = Vec::new();
        while calls.read_buf(&mut buffer).await.is_ok_and(|read| read > 0) {
            if self.has_jitter.load(Relaxed) {
                pass(self.random(3)).await;
            }
            while let Some((length, command)) = frame(&buffer) {
                buffer.drain(..length);
                let (delay, work) = *self.pace.lock();
                if command[0] == b"EVALSHA" {
                    pass(work).await;
                }
                let Some(reply) = self.carry(command).await else { return };
                let _ = send.send((Instant::now() + Duration::from_millis(delay), reply));
            }
        }
    }

    /// `None` closes the connection.
    async fn carry(self: &Arc<Self>, command: Command) -> Option<Vec<u8>> {
        while self.fault() == Some(Fault::Stall) {
            pass(10).await;
        }
        let fault = self.fault().filter(|&fault| fault == Fault::Outage || self.random(3) == 0);
        match fault {
            Some(Fault::Outage) => return None,
            Some(Fault::LateCalls) => {
                let link = Arc::clone(self);
                tokio::spawn(async move {
                    let longest = [10, 600][usize::from(link.random(2) == 0)];
                    pass(link.random(longest)).await;
                    link.server.lock().run(command);
                });
                return None;
            }
            Some(Fault::ScriptFlush) => self.server.lock().scripts.clear(),
            _ => {}
        }
        let reply = self.server.lock().run(command);
        match fault {
            Some(Fault::CutReplies) => return None,
            Some(Fault::LostReplies) => return Some(b"-ERR Connection timed out\r\n".into()),
            Some(Fault::LateReplies) => pass(self.random(400)).await,
            _ => {}
        }
        Some(reply)
    }
}
