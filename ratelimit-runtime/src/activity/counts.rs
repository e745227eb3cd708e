//! Counts this instance's recent requests by limit and by client, and shares that through the store.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::history::History;
use super::publisher::Publisher;
use super::sketch::Sketch;
use super::{Answer, BanList, Counts, Histogram, Report, Share};
use crate::algorithm::CounterKey;
use crate::digest::Digest;
use crate::identity::{Label, StoredClient};
use crate::limit::Limit;
use crate::store::{Exchange, Fault, ResilientStore};

pub(crate) struct Activity {
    pub(super) store: Arc<ResilientStore>,
    pub(super) instance: Digest,
    pub(crate) names_clients: bool,
    pub(crate) bans: BanList,
    /// Threads count apart, so that they do not contend for the same memory.
    latest: ThreadLocal<Mutex<Latest>>,
    history: Mutex<History>,
    pub(super) is_publishing: AtomicBool,
}

/// What one thread has counted since the last turn.
pub(super) struct Latest {
    /// By the hash of each limit's name.
    pub(super) limits: HashMap<Digest, (Limit, Counts, Histogram)>,
    /// Of all requests and of those that were not allowed, if the app has consented.
    pub(super) sketches: Option<[Sketch; 2]>,
}

/// Whom a limit has counted a request for.
#[derive(Clone, Copy)]
pub(crate) struct Sender<'a> {
    pub(crate) key: &'a CounterKey,
    pub(crate) client: StoredClient,
    pub(crate) label: &'a Label,
}

impl Activity {
    pub(crate) fn new(store: &Arc<ResilientStore>, names_clients: bool) -> Arc<Self> {
        Arc::new(Self {
            store: Arc::clone(store),
            instance: Digest::default()
                .then("instance", &RandomState::new().hash_one(()).to_be_bytes()),
            names_clients,
            bans: BanList::default(),
            latest: ThreadLocal::new(),
            history: Mutex::default(),
            is_publishing: false.into(),
        })
    }

    #[inline]
    pub(crate) fn count(
        self: &Arc<Self>,
        limit: Limit,
        sender: Option<Sender>,
        answer: Answer,
        share: Option<Share>,
    ) {
        let sketches = || self.names_clients.then(|| [Sketch::new(), Sketch::new()]);
        let mut latest = self
            .latest
            .get_or(|| Latest { limits: HashMap::default(), sketches: sketches() }.into())
            .lock();
        let nothing = || (limit, Counts::default(), Histogram::default());
        let (_, counts, usage) =
            latest.limits.entry(limit.0.names().name_digest).or_insert_with(nothing);
        counts.add_one(answer);
        if let Some(share) = share {
            usage.add_one(share);
        }
        if let (Some([requests, stopped]), Some(sender)) = (&mut latest.sketches, sender) {
            requests.count(limit, sender, answer);
            if answer != Answer::Allowed {
                stopped.count(limit, sender, answer);
            }
        }
        drop(latest);
        if !self.is_publishing.load(Ordering::Relaxed) {
            self.start_publishing();
        }
    }

    /// This instance's figures as they are now, with the others' last reports.
    pub(crate) async fn gather(&self) -> Result<Report, Fault> {
        let stored = self.store.exchange(Exchange::Gather).await?.values;
        let mut seen = BTreeSet::from([self.instance.bytes()]);
        let mut report = self.report();
        for (instance, other) in stored.iter().flatten().filter_map(|bytes| Report::decode(bytes)) {
            // An instance that has moved to another place leaves its old report behind.
            if seen.insert(instance) {
                report.merge(other);
            }
        }
        Ok(report)
    }

    /// This instance's figures.
    pub(crate) fn report(&self) -> Report {
        let mut history = self.history.lock();
        let now = self.store.now();
        for latest in &self.latest {
            history.add(&mut latest.lock(), now);
        }
        history.trim(now);
        history.report()
    }

    fn start_publishing(self: &Arc<Self>) {
        if let Some(runtime) = self.store.background_runtime()
            && !self.is_publishing.swap(true, Ordering::Relaxed)
        {
            runtime.spawn(Publisher(Arc::downgrade(self)).run());
        }
    }
}
