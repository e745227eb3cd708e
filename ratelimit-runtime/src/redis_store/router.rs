//! Which node a submission goes to, and the health of all nodes together.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use redis::ConnectionInfo;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep, timeout};

use super::error::{ConnectionError, Kind};
use super::layout::Layout;
use super::node::{Common, Node, UNKNOWN_HOST};
use super::queue::{Position, Queue};
use super::submission::{Payload, Submission};
use crate::algorithm::Tag;
use crate::store::{Health, Monitor};

/// A store whose overrides have not been polled for this long is idle, and does not search.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// An idle store sends one command in this time. Hosted servers bill each.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(61);

pub(crate) struct Router {
    pub(super) common: Common,
    pub(super) monitor: Monitor,
    pub(super) before_flush: OnceLock<Box<dyn Fn() + Send + Sync>>,
    routes: ArcSwap<Routes>,
    /// By address: the nodes of the routes, and those that redirections have led to since.
    nodes: Mutex<HashMap<String, Arc<Node>>>,
    /// For submissions that no node serves. Its breaker is always open.
    unserved: Queue,
    /// Each needs a task that connects to it.
    new_nodes: UnboundedSender<Arc<Node>>,
    search_error: Mutex<Option<ConnectionError>>,
    search_wanted: Notify,
    last_active: Mutex<Instant>,
}

/// A layout with its nodes. Empty until the first search has succeeded.
#[derive(Default)]
struct Routes {
    nodes: Vec<Arc<Node>>,
    owners: Vec<Option<u16>>,
}

impl Router {
    pub(super) fn new(common: Common, new_nodes: UnboundedSender<Arc<Node>>) -> Arc<Self> {
        let unserved = Queue::default();
        unserved.set_breaker(true);
        Arc::new(Self {
            common,
            monitor: Monitor::new(),
            before_flush: OnceLock::new(),
            routes: ArcSwap::default(),
            nodes: Mutex::default(),
            unserved,
            new_nodes,
            search_error: Mutex::default(),
            search_wanted: Notify::new(),
            last_active: Mutex::new(Instant::now()),
        })
    }

    pub(super) fn note_activity(&self, now: Instant) {
        *self.last_active.lock() = now;
    }

    /// Whether no submission is queued or in flight.
    pub(super) fn is_idle(&self) -> bool {
        self.nodes.lock().values().all(|node| node.queue.is_idle())
    }

    /// Has the records of all answered calls deleted. Each deletion holds a reference to the result.
    pub(super) fn delete_records(&self, now: Instant) -> Arc<()> {
        let pending = Arc::new(());
        for node in &self.routes.load().nodes {
            let written = node.records.lock().take_written();
            for place in written {
                let deletion = Payload::Deletion(Box::new((place, Arc::clone(&pending))));
                self.submit(Submission::new(deletion, now));
            }
        }
        pending
    }

    /// Takes over what a search has found. After an error, the last layout serves for as long as
    /// its nodes answer.
    pub(super) fn note_search(&self, found: Result<Layout, ConnectionError>) {
        *self.search_error.lock() = found.map(|layout| self.adopt(layout)).err();
        self.reassess();
    }

    /// Ends when the store is in use or something is amiss, after `interval` at the soonest if all is well.
    pub(super) async fn next_search(&self, interval: Duration) {
        while self.monitor.current().is_healthy() {
            let is_wanted = timeout(interval, self.search_wanted.notified()).await.is_ok();
            if is_wanted || self.last_active.lock().elapsed() < IDLE_AFTER {
                break;
            }
        }
    }

    /// Lets an idle store notice an outage, by asking its nodes in turn.
    pub(super) async fn send_heartbeats(self: Arc<Self>) {
        for turn in 0.. {
            sleep(HEARTBEAT_INTERVAL).await;
            let routes = self.routes.load();
            if self.last_active.lock().elapsed() > IDLE_AFTER && !routes.nodes.is_empty() {
                let tag = *routes.nodes[turn % routes.nodes.len()].tag.lock();
                self.submit(Submission::new(Payload::Heartbeat(tag), Instant::now()));
            }
        }
    }

    fn adopt(&self, Layout { primaries, owners }: Layout) {
        let open = |(info, index)| {
            let served = owners.iter().position(|&owner| owner == Some(index));
            let tag = served.map(Tag::from_index).unwrap_or_default();
            let node = self.node(info, tag);
            // A node that was known already may have other slots now.
            *node.tag.lock() = tag;
            node
        };
        let nodes: Vec<Arc<Node>> = primaries.into_iter().zip(0..).map(open).collect();
        let routes = Arc::new(Routes { nodes, owners });
        let old = self.routes.swap(Arc::clone(&routes));
        let is_same = old.owners == routes.owners
            && old.nodes.iter().map(Arc::as_ptr).eq(routes.nodes.iter().map(Arc::as_ptr));

        let mut waiting = Vec::new();
        self.nodes.lock().retain(|_, node| {
            let is_in_use = routes.nodes.iter().any(|used| Arc::ptr_eq(used, node));
            if !is_in_use {
                node.queue.close();
            }
            if !(is_in_use && is_same) {
                waiting.extend(node.queue.drain());
            }
            is_in_use
        });
        waiting.extend(self.unserved.drain());
        self.resubmit(waiting);
    }

    fn node(&self, info: ConnectionInfo, tag: Tag) -> Arc<Node> {
        let address = info.addr().to_string();
        let open = || {
            let node = Arc::new(Node {
                info,
                queue: Queue::default(),
                records: Mutex::default(),
                status: None.into(),
                tag: tag.into(),
            });
            let _ = self.new_nodes.send(Arc::clone(&node));
            node
        };
        Arc::clone(self.nodes.lock().entry(address).or_insert_with(open))
    }

    /// One of the nodes whose address ends in `port`. A wrong one sends the submission back to the
    /// slot's owner, so each second attempt tries the next.
    fn guess_node(&self, port: &str, submission: &Submission) -> Option<Arc<Node>> {
        let routes = self.routes.load();
        let candidates =
            routes.nodes.iter().filter(|node| node.info.addr().to_string().ends_with(port));
        candidates.cycle().nth(usize::from(submission.attempts.count / 2)).cloned()
    }

    fn route(&self, mut submission: Submission, position: Position) {
        loop {
            let routes = self.routes.load();
            let owner = routes.owners.get(submission.tag().index()).copied().unwrap_or(Some(0));
            let node = owner.and_then(|owner| routes.nodes.get(usize::from(owner)));
            // A queue is closed only after the routes have changed, so this does not go on.
            match node.map_or(&self.unserved, |node| &node.queue).push(submission, position) {
                Some(refused) => submission = refused,
                None => return,
            }
        }
    }

    pub(super) fn wrong_setting(&self) -> Option<ConnectionError> {
        let routes = self.routes.load();
        let node_errors = routes.nodes.iter().filter_map(|node| node.status.lock().clone()?.err());
        let search_error = self.search_error.lock().clone();
        node_errors.chain(search_error).find(|error| error.kind == Kind::Misconfigured)
    }

    fn health(&self) -> Health {
        let routes = self.routes.load();
        let statuses: Vec<_> = routes.nodes.iter().map(|node| node.status.lock().clone()).collect();
        let node_error = statuses.iter().flatten().find_map(|status| status.clone().err());
        let search_error = self.search_error.lock().clone();
        match (node_error, search_error) {
            (Some(error), _) => Health::Unavailable { cause: error.cause },
            (None, Some(error)) if statuses.is_empty() => {
                Health::Unavailable { cause: error.cause }
            }
            _ if statuses.is_empty() || statuses.iter().any(Option::is_none) => Health::Connecting,
            _ if routes.owners.contains(&None) => {
                Health::Unavailable { cause: "some of the cluster's slots have no node".to_owned() }
            }
            (None, Some(error)) => Health::Degraded { cause: error.cause },
            (None, None) => Health::Healthy,
        }
    }

    pub(super) fn submit(&self, submission: Submission) {
        self.route(submission, Position::Back(self.common.settings.max_queued));
    }

    /// Routes submissions that have had their turn already, ahead of all others.
    pub(super) fn resubmit(&self, submissions: Vec<Submission>) {
        for mut submission in submissions.into_iter().rev() {
            submission.attempts.is_asking = false;
            self.route(submission, Position::Front);
        }
    }

    /// Follows `MOVED` or `ASK`.
    pub(super) fn redirect(&self, submission: Submission, to: ConnectionInfo) {
        self.search_soon();
        let node = match to.addr().to_string().strip_prefix(UNKNOWN_HOST) {
            None => Some(self.node(to, submission.tag())),
            Some(port) if submission.attempts.is_asking => self.guess_node(port, &submission),
            // The next search finds the slot's new owner.
            Some(_) => None,
        };
        let refused = match node {
            Some(node) => node.queue.push(submission, Position::Back(usize::MAX)),
            None => Some(submission),
        };
        self.resubmit(refused.into_iter().collect());
    }

    pub(super) fn search_soon(&self) {
        self.search_wanted.notify_one();
    }

    /// Called when a node's status has changed.
    pub(super) fn reassess(&self) {
        self.monitor.update(|| self.health());
        self.monitor.note_wrong_setting(self.wrong_setting().as_ref().map(|error| &*error.cause));
        if self.monitor.current().is_outage() {
            self.search_soon();
        }
    }
}
