//! Asks the app whose an API key is, without letting a flood of keys reach its database.

use std::sync::Arc;
use std::time::Duration;

use axum::BoxError;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::Instrument;

use super::lookup_limit::{Exhausted, LookupLimit, Miss, Turn};
use super::{Caller, Client};
use crate::clock::Clock;
use crate::digest::Digest;
use crate::limit::Source;
use crate::observe::Throttle;
use crate::quantity::{Micros, Moment};
use crate::store::Capacity;

/// A longer key is unknown without asking.
pub(super) const MAX_KEY: usize = 4096;
const KNOWN_FOR: Micros = Micros(30 * Micros::SECOND.0);
/// How long a caller stands in for lookups that fail.
const USABLE_FOR: Micros = Micros(600 * Micros::SECOND.0);
const UNKNOWN_FOR: Micros = Micros(5 * Micros::SECOND.0);
const FAILED_FOR: Micros = Micros::SECOND;
const CACHED_KEYS: usize = 100_000;
/// A cached caller with an id, a tenant and a plan of ordinary length.
const BYTES_FOR_A_KEY: usize = 256;
/// For a lookup, and for a request's whole wait.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// Over all addresses. A lookup outlasts a client that hangs up, so nothing else bounds them.
const MAX_RUNNING: usize = 4096;

pub(crate) type Lookup =
    Box<dyn Fn(String) -> BoxFuture<'static, Result<Option<Caller>, BoxError>> + Send + Sync>;

#[derive(Clone)]
pub(super) enum KeyAnswer {
    /// With the client that `key = "api_key"` makes of it, which spares each request a hash.
    Known(Arc<Caller>, Option<Client>),
    Unknown,
    /// Not looked up: the address has sent too many unknown keys, and must wait this long.
    OverLookupLimit(Micros),
    Failed,
    /// The request has two different keys.
    Ambiguous,
}

#[derive(Clone)]
struct Cached {
    answer: KeyAnswer,
    until: Moment,
}

#[derive(Clone)]
struct Known {
    answer: KeyAnswer,
    confirmed: Moment,
    /// A lookup has failed since.
    is_failing: bool,
}

/// The answer to a lookup, once there is one.
type Pending = watch::Receiver<Option<KeyAnswer>>;

pub(crate) struct Verifier {
    pub(super) lookup: Lookup,
    clock: Clock,
    /// Apart from `missed`, so that invented keys cannot push good ones out.
    known: Cache<Digest, Known>,
    missed: Cache<Digest, Cached>,
    /// Requests that bring the same key at the same time share one lookup.
    running: Mutex<foldhash::HashMap<Digest, Pending>>,
    limit: Arc<LookupLimit>,
    failures: Throttle,
}

impl Verifier {
    pub(crate) fn new(lookup: Lookup, bytes: usize) -> Arc<Self> {
        let keys = (bytes / BYTES_FOR_A_KEY).clamp(100, CACHED_KEYS);
        Arc::new(Self {
            lookup,
            clock: Clock::new(),
            known: Cache::new(keys),
            missed: Cache::new(keys / 10),
            running: Mutex::default(),
            limit: LookupLimit::new(Capacity { clients: keys, bytes: bytes / 4 }),
            failures: Throttle::default(),
        })
    }

    /// The answer, if the app need not be asked.
    pub(super) fn recall(&self, key: &[u8]) -> Option<KeyAnswer> {
        if !(1..=MAX_KEY).contains(&key.len()) {
            return Some(KeyAnswer::Unknown);
        }
        self.cached(digest(key))
    }

    pub(super) async fn verify(self: &Arc<Self>, key: &[u8], address: Client) -> KeyAnswer {
        let digest = digest(key);
        let Ok(key) = str::from_utf8(key) else { return KeyAnswer::Unknown };
        let answer = timeout(TIMEOUT, async {
            let mut pending = match self.join_or_start(key, digest, address).await {
                Ok(pending) => pending,
                Err(answer) => return Some(answer),
            };
            // While the database is down, a known key does not wait to hear so again.
            if self.usable(digest).is_some_and(|known| known.is_failing) {
                return None;
            }
            pending.wait_for(Option::is_some).await.ok()?.clone()
        });
        answer.await.ok().flatten().unwrap_or_else(|| self.last_resort(digest))
    }

    /// `Err` is an answer that takes no lookup.
    async fn join_or_start(
        self: &Arc<Self>,
        key: &str,
        digest: Digest,
        address: Client,
    ) -> Result<Pending, KeyAnswer> {
        // A key that was good is looked up again even from an address that is over its limit.
        if self.known.contains_key(&digest) {
            return self.start(key, digest, None);
        }
        if let Some(pending) = self.join(digest)? {
            return Ok(pending);
        }
        // A lookup can be joined only once it runs, so nobody waits in another address's queue.
        let queue = self.limit.queue(address);
        let _head = queue.head.lock().await;
        if let Some(pending) = self.join(digest)? {
            return Ok(pending);
        }
        match queue.turn().await {
            Ok(turn) => self.start(key, digest, Some(turn)),
            Err(Exhausted(Miss::Unknown, wait)) => Err(KeyAnswer::OverLookupLimit(wait)),
            Err(Exhausted(Miss::Failed, _)) => Err(KeyAnswer::Failed),
        }
    }

    fn join(&self, digest: Digest) -> Result<Option<Pending>, KeyAnswer> {
        let running = self.running.lock();
        self.cached(digest).map_or_else(|| Ok(running.get(&digest).cloned()), Err)
    }

    /// The lookup is a task of its own. So a client that hangs up can neither dodge the limit on
    /// misses, nor be charged one for a good key.
    fn start(
        self: &Arc<Self>,
        key: &str,
        digest: Digest,
        turn: Option<Turn>,
    ) -> Result<Pending, KeyAnswer> {
        let mut running = self.running.lock();
        if let Some(answer) = self.cached(digest) {
            return Err(answer);
        } else if let Some(pending) = running.get(&digest) {
            return Ok(pending.clone());
        } else if running.len() >= MAX_RUNNING {
            return Err(self.last_resort(digest));
        }
        let (sender, pending) = watch::channel(None);
        running.insert(digest, pending.clone());
        drop(running);
        let lookup = RunningLookup { verifier: Arc::clone(self), digest, turn, sender };
        tokio::spawn(lookup.run(key.to_owned()).in_current_span());
        Ok(pending)
    }

    fn cached(&self, digest: Digest) -> Option<KeyAnswer> {
        let now = self.clock.now();
        let known = self.known.get(&digest).filter(|known| known.confirmed + KNOWN_FOR > now);
        known.map(|known| known.answer).or_else(|| {
            match self.missed.get(&digest).filter(|cached| cached.until > now)?.answer {
                KeyAnswer::Failed => Some(self.last_resort(digest)),
                answer => Some(answer),
            }
        })
    }

    fn usable(&self, digest: Digest) -> Option<Known> {
        self.known.get(&digest).filter(|known| known.confirmed + USABLE_FOR > self.clock.now())
    }

    /// The answer when the app gives none.
    fn last_resort(&self, digest: Digest) -> KeyAnswer {
        self.usable(digest).map_or(KeyAnswer::Failed, |known| known.answer)
    }
}

struct RunningLookup {
    verifier: Arc<Verifier>,
    digest: Digest,
    turn: Option<Turn>,
    sender: watch::Sender<Option<KeyAnswer>>,
}

impl RunningLookup {
    async fn run(self, key: String) {
        let Self { verifier, digest, .. } = &self;
        let found = timeout(TIMEOUT, (verifier.lookup)(key.clone())).await;
        let answer = match found.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(Some(caller)) => {
                let client = Client::default().and_text(Source::ApiKey, caller.id.as_bytes());
                let answer = KeyAnswer::Known(Arc::new(caller), client);
                let confirmed = verifier.clock.now();
                verifier.known.insert(
                    *digest,
                    Known { answer: answer.clone(), confirmed, is_failing: false },
                );
                answer
            }
            Ok(None) => {
                verifier.known.remove(digest);
                self.note_miss(Miss::Unknown);
                KeyAnswer::Unknown
            }
            Err(error) => {
                if let Some(suppressed) = verifier.failures.pass(()) {
                    // A database error may well quote the key that it was asked for.
                    let error = error.to_string().replace(&key, "<api key>");
                    tracing::error!(?error, suppressed, "the API key verifier failed");
                }
                // Dropping this notes the failure, as it does after a panic.
                return;
            }
        };
        self.sender.send_replace(Some(answer));
    }

    fn note_miss(&self, miss: Miss) {
        let (answer, lasts) = match miss {
            Miss::Unknown => (KeyAnswer::Unknown, UNKNOWN_FOR),
            Miss::Failed => (KeyAnswer::Failed, FAILED_FOR),
        };
        let until = self.verifier.clock.now() + lasts;
        self.verifier.missed.insert(self.digest, Cached { answer, until });
        if let Some(turn) = &self.turn {
            turn.note(miss);
        }
    }
}

impl Drop for RunningLookup {
    fn drop(&mut self) {
        let Self { verifier, digest, .. } = &*self;
        if self.sender.borrow().is_none() {
            self.note_miss(Miss::Failed);
            if let Some(known) = verifier.usable(*digest) {
                verifier.known.insert(*digest, Known { is_failing: true, ..known });
            }
        }
        verifier.running.lock().remove(digest);
    }
}

fn digest(key: &[u8]) -> Digest {
    Digest::default().then("api_key", key)
}
