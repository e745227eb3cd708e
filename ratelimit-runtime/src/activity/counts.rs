//! Counts this instance's recent requests by limit and by client, and shares that through the store.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::Report;
use super::report::{ReportedClient, TOP, Traffic};
use super::sketch::{Sketch, Tally};
use crate::algorithm::CounterKey;
use crate::digest::Digest;
use crate::identity::{Label, StoredClient};
use crate::limit::Limit;
use crate::quantity::{Micros, Moment};
use crate::store::{Exchange, Fault, ResilientStore};

const PUBLISHING_INTERVAL: Duration = Duration::from_secs(2);
/// A multiple of the interval, so that each step of the chart gets as many turns.
pub(crate) const STEP: Micros = Micros(4 * Micros::SECOND.0);
pub(crate) const STEPS: u64 = 30;
const MINUTE: u64 = 60 * Micros::SECOND.0;
/// The lists of top clients cover so many minutes, the current one among them.
const MINUTES: u64 = 5;
/// For each minute and each list.
const CLIENTS_KEPT: usize = 512;

pub(crate) struct Activity {
    store: Arc<ResilientStore>,
    instance: Digest,
    pub(crate) names_clients: bool,
    /// Threads count apart, so that they do not contend for the same memory.
    latest: ThreadLocal<Mutex<Latest>>,
    history: Mutex<History>,
    is_publishing: AtomicBool,
}

/// What one thread has counted since the last turn.
struct Latest {
    /// By the hash of each limit's name: what it has allowed and refused.
    limits: HashMap<Digest, (Limit, [u64; 2])>,
    /// Of all requests and of the refused ones, if the app has consented.
    sketches: Option<[Sketch; 2]>,
}

#[derive(Default)]
struct History {
    traffic: Traffic,
    /// For each minute by its number since 1970, what each sketch found.
    clients: BTreeMap<u64, [HashMap<Digest, Tally>; 2]>,
}

impl Activity {
    pub(crate) fn new(store: &Arc<ResilientStore>, names_clients: bool) -> Arc<Self> {
        Arc::new(Self {
            store: Arc::clone(store),
            instance: Digest::default()
                .then("instance", &RandomState::new().hash_one(()).to_be_bytes()),
            names_clients,
            latest: ThreadLocal::new(),
            history: Mutex::default(),
            is_publishing: false.into(),
        })
    }

    #[inline]
    pub(crate) fn count(
        self: &Arc<Self>,
        limit: Limit,
        key: &CounterKey,
        client: StoredClient,
        label: &Label,
        is_refused: bool,
    ) {
        let sketches = || self.names_clients.then(|| [Sketch::new(), Sketch::new()]);
        let mut latest = self
            .latest
            .get_or(|| Latest { limits: HashMap::default(), sketches: sketches() }.into())
            .lock();
        let (_, counts) =
            latest.limits.entry(limit.0.names().name_digest).or_insert((limit, [0; 2]));
        counts[usize::from(is_refused)] += 1;
        if let Some([requests, refusals]) = &mut latest.sketches {
            requests.count(key, client, limit, label);
            if is_refused {
                refusals.count(key, client, limit, label);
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
        Report { traffic: history.traffic.clone(), clients: history.top_clients() }
    }

    fn start_publishing(self: &Arc<Self>) {
        if let Some(runtime) = self.store.background_runtime()
            && !self.is_publishing.swap(true, Ordering::Relaxed)
        {
            runtime.spawn(Publisher(Arc::downgrade(self)).run());
        }
    }
}

impl History {
    fn add(&mut self, latest: &mut Latest, now: Moment) {
        for (_, (limit, [allowed, refused])) in latest.limits.drain() {
            let steps = self.traffic.entry(limit.name().to_owned()).or_default();
            let sums = steps.entry(now.0 / STEP.0).or_default();
            *sums = [sums[0] + allowed, sums[1] + refused];
        }
        for (list, sketch) in latest.sketches.iter_mut().flatten().enumerate() {
            for (id, tally) in sketch.drain() {
                add(&mut self.clients.entry(now.0 / MINUTE).or_default()[list], id, &tally);
            }
        }
    }

    /// Forgets what is too old, and the clients with the fewest requests.
    fn trim(&mut self, now: Moment) {
        self.traffic.retain(|_, steps| {
            steps.retain(|&step, _| step + STEPS > now.0 / STEP.0);
            !steps.is_empty()
        });
        self.clients.retain(|&minute, _| minute + MINUTES > now.0 / MINUTE);
        let lists = self.clients.values_mut().flatten();
        for tallies in lists.filter(|tallies| tallies.len() > CLIENTS_KEPT) {
            let kept = highest(tallies, CLIENTS_KEPT);
            tallies.retain(|id, _| kept.contains(id));
            tallies.shrink_to_fit();
        }
    }

    fn top_clients(&self) -> Vec<ReportedClient> {
        let [requests, refusals] = [0, 1].map(|list| {
            let mut sums = HashMap::default();
            for (id, tally) in self.clients.values().flat_map(|lists| &lists[list]) {
                add(&mut sums, *id, tally);
            }
            sums
        });
        let row = |&counter: &Digest| {
            let Tally { limit, client, label, count } =
                requests.get(&counter).or(refusals.get(&counter))?.clone();
            let refused = refusals.get(&counter).map_or(0, |tally| tally.count);

            Some(ReportedClient {
                limit: limit.name().to_owned(),
                counter,
                client,
                label,
                requests: count.max(refused),
                refused,
            })
        };
        highest(&requests, TOP).union(&highest(&refusals, TOP)).filter_map(row).collect()
    }
}

fn add(tallies: &mut HashMap<Digest, Tally>, id: Digest, more: &Tally) {
    tallies.entry(id).and_modify(|tally| tally.count += more.count).or_insert_with(|| more.clone());
}

fn highest(tallies: &HashMap<Digest, Tally>, how_many: usize) -> BTreeSet<Digest> {
    let mut counts: Vec<_> =
        tallies.iter().map(|(&id, tally)| (Reverse(tally.count), id)).collect();
    counts.sort_unstable();
    counts.into_iter().take(how_many).map(|(_, id)| id).collect()
}

/// Runs until there is nothing left to tell. The next request starts it again.
struct Publisher(Weak<Activity>);

impl Publisher {
    async fn run(self) {
        // The store forgets a report that is not renewed, so an unchanged one is sent now and then.
        const RENEWAL: Micros = Micros(MINUTE);
        let mut turns = tokio::time::interval(PUBLISHING_INTERVAL);
        turns.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        let mut published = Vec::new();
        let mut renew_at = Moment::default();
        loop {
            turns.tick().await;
            let Some(activity) = self.0.upgrade() else { return };
            let report = activity.report();
            let is_empty = report.traffic.is_empty() && report.clients.is_empty();
            let bytes = report.encode(activity.instance);
            let now = activity.store.steady_time();
            if (bytes != published || now >= renew_at)
                && activity.store.exchange(Exchange::Publish(bytes.clone())).await.is_ok()
            {
                published = bytes;
                renew_at = now + RENEWAL;
            }
            if is_empty {
                return;
            }
        }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        if let Some(activity) = self.0.upgrade() {
            activity.is_publishing.store(false, Ordering::Relaxed);
        }
    }
}
