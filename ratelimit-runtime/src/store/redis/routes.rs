//! Which lane a job takes, and the health of all lanes together.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use redis::Client;
use tokio::sync::{oneshot, watch};

use super::Settings;
use super::job::{Job, Work};
use super::lane::Lane;
use super::node::Node;
use super::topology::{self, Layout, Topology};
use crate::algorithm::{Check, Tag};
use crate::store::health::Monitor;
use crate::store::{Health, Pending};

/// How often to look for a new layout while something is amiss.
const URGENT_INTERVAL: Duration = Duration::from_millis(250);

struct Map {
    lanes: Vec<Arc<Lane>>,
    /// The index in `lanes` by tag, if there is more than one.
    owners: Vec<u16>,
}

pub(super) struct Routes {
    pub(super) settings: Arc<Settings>,
    pub(super) monitor: Monitor,
    is_cluster: bool,
    topology: tokio::sync::Mutex<Topology>,
    map: ArcSwapOption<Map>,
    /// By address: the lanes of the map, and those that redirections have led to since.
    lanes: Mutex<HashMap<String, Arc<Lane>>>,
    redirected: AtomicBool,
    searched: watch::Sender<bool>,
}

impl Routes {
    pub(super) fn new(topology: Topology, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            settings: Arc::new(settings),
            monitor: Monitor::new(),
            is_cluster: topology.is_cluster(),
            topology: topology.into(),
            map: ArcSwapOption::empty(),
            lanes: Mutex::default(),
            redirected: AtomicBool::new(false),
            searched: watch::Sender::new(false),
        })
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.is_cluster
    }

    /// Sends at once; only the reply needs the future.
    pub(super) fn send(&self, check: Check) -> Pending {
        let (sender, receiver) = oneshot::channel();
        self.submit(Work::Check(check, sender).into());
        Pending(receiver)
    }

    pub(super) fn submit(&self, job: Job) {
        if let Some(map) = &*self.map.load() {
            let owner = map.owners.get(job.tag().index()).copied().unwrap_or(0);
            map.lanes[usize::from(owner)].submit(job, self.settings.queue);
        }
    }

    /// Follows `MOVED` or `ASK` from the node that `from` connects to.
    pub(super) fn redirect(self: &Arc<Self>, job: Job, address: &str, from: &Client) {
        self.redirected.store(true, Ordering::Relaxed);
        let Some((host, port)) = address.rsplit_once(':') else { return };
        if let Some(client) = port.parse().ok().and_then(|port| topology::sibling(from, host, port))
        {
            self.lane(client, job.tag()).submit(job, self.settings.queue);
        }
    }

    pub(super) fn reassess(&self) {
        self.monitor.update(|| {
            let map = self.map.load();
            let lanes = map.iter().flat_map(|map| &map.lanes);
            let healths = lanes.map(|lane| lane.0.health.lock().clone());
            let worst = healths.max_by_key(|health| match health {
                Health::Healthy => 0,
                Health::Connecting => 1,
                Health::Unavailable { .. } => 2,
            });
            worst.unwrap_or(Health::Connecting)
        });
    }

    pub(super) async fn searched(&self) {
        let _ = self.searched.subscribe().wait_for(|searched| *searched).await;
    }

    pub(super) async fn follow(self: Arc<Self>) {
        let closing = Closing(self);
        let routes = &closing.0;
        let mut topology = routes.topology.lock().await;
        loop {
            match topology.search(routes.settings.deadline).await {
                Ok(layout) => routes.adopt(layout),
                // The last layout serves for as long as its nodes answer.
                Err(_) if routes.map.load().is_some() => {}
                Err(cause) => routes.monitor.update(|| Health::Unavailable { cause }),
            }
            routes.searched.send_replace(true);
            let Some(interval) = topology.interval() else { return std::future::pending().await };
            for _ in 0..interval.as_millis() / URGENT_INTERVAL.as_millis() {
                tokio::time::sleep(URGENT_INTERVAL).await;
                let redirected = routes.redirected.swap(false, Ordering::Relaxed);
                if redirected || !routes.monitor.current().is_healthy() {
                    break;
                }
            }
        }
    }

    fn adopt(self: &Arc<Self>, Layout { nodes, owners }: Layout) {
        let open = |(client, number): (Client, u16)| {
            let tag = owners.iter().position(|&owner| owner == number).map(Tag::from_index);
            let tag = tag.unwrap_or_default();
            let lane = self.lane(client, tag);
            // A lane that was open already may have other slots now.
            *lane.0.node.tag.lock() = tag;
            lane
        };
        let lanes: Vec<Arc<Lane>> = nodes.into_iter().zip(0..).map(open).collect();
        self.lanes.lock().retain(|_, known| lanes.iter().any(|lane| Arc::ptr_eq(lane, known)));
        self.map.store(Some(Arc::new(Map { lanes, owners })));
        self.reassess();
    }

    fn lane(self: &Arc<Self>, client: Client, tag: Tag) -> Arc<Lane> {
        let address = client.get_connection_info().addr().to_string();
        let open = || Arc::new(Lane::open(Node { client, tag: tag.into() }, self));
        Arc::clone(self.lanes.lock().entry(address).or_insert_with(open))
    }
}

/// Lanes die with their runtime, so a later `follow` on another runtime must open its own.
struct Closing(Arc<Routes>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.searched.send_replace(false);
        self.0.map.store(None);
        self.0.lanes.lock().clear();
    }
}
