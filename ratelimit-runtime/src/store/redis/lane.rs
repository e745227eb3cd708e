//! One node's queue, connection and breaker.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client};
use tokio::sync::mpsc::{self, error::TrySendError};

use super::Settings;
use super::flight::{Breakdown, Detour, Flight};
use super::job::{Failure, Job};
use super::patience::{FIRST_CONNECT, patiently};
use super::routes::Routes;
use super::wire::{self, Code};
use crate::algorithm::{Action, CounterKey, Op, SCRIPT, Tag, Terms};
use crate::digest::Digest;
use crate::quantity::{Micros, Units};
use crate::store::{Fault, Health};

/// Ops in one flight. It bounds how long one call holds Redis.
const FLIGHT_SIZE: usize = 128;
/// With two flights out, Redis works on one while we work on the other. Whatever arrives
/// meanwhile waits for the next, which is how calls grow under load without any timer.
const FLIGHTS: usize = 2;
/// Full flights gain nothing by waiting, and a distant Redis needs more of them.
const FULL_FLIGHTS: usize = 8;
const MAX_ATTEMPTS: u8 = 8;
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

/// The way in. The connection's task ends when this is dropped.
pub(super) struct Lane {
    jobs: mpsc::Sender<Job>,
    pub(super) state: Arc<State>,
}

pub(super) struct State {
    /// `host:port`, or the path of a socket.
    pub(super) address: String,
    pub(super) health: Mutex<Health>,
    /// A tag that this node serves, for the probe.
    pub(super) tag: Mutex<Tag>,
    breaker_open: AtomicBool,
}

impl Lane {
    pub(super) fn open(client: Client, tag: Tag, routes: &Arc<Routes>) -> Self {
        let settings = Arc::clone(&routes.settings);
        let (jobs, queue) = mpsc::channel(settings.queue + reserve(&settings));
        let state = Arc::new(State {
            address: client.get_connection_info().addr().to_string(),
            health: Mutex::new(Health::Connecting),
            tag: Mutex::new(tag),
            breaker_open: AtomicBool::new(false),
        });
        let driver = Driver {
            node: Node { client, settings, state: Arc::clone(&state) },
            routes: Arc::downgrade(routes),
            queue,
            waiting: Vec::new(),
            flights: VecDeque::new(),
            by_slot: routes.is_cluster(),
        };
        tokio::spawn(driver.run());
        Self { jobs, state }
    }

    pub(super) fn submit(&self, job: Job, settings: &Settings) {
        if self.state.breaker_open.load(Ordering::Relaxed) {
            return;
        }
        if self.jobs.capacity() <= reserve(settings) && job.is_new_request() {
            job.fail(Failure::Fault(Fault::Overload));
        } else if let Err(TrySendError::Full(job)) = self.jobs.try_send(job) {
            job.fail(Failure::Fault(Fault::Overload));
        }
    }
}

/// Room in the queue that new requests cannot take, so that a flood does not cost other clients
/// their refunds and slots.
fn reserve(settings: &Settings) -> usize {
    settings.queue.max(1024)
}

struct Node {
    client: Client,
    settings: Arc<Settings>,
    state: Arc<State>,
}

impl Node {
    /// A connection that has loaded the script and written a key. A full or read-only Redis
    /// answers `PING`, so nothing less shows that it can count.
    async fn connect(&self, deadline: Duration) -> Result<MultiplexedConnection, Breakdown> {
        let attempt = async {
            let untimed = AsyncConnectionConfig::new()
                .set_connection_timeout(None)
                .set_response_timeout(None);
            let mut connection =
                self.client.get_multiplexed_async_connection_with_config(&untimed).await?;
            let probe = [probe(*self.state.tag.lock())];
            let call =
                wire::call([&probe[..]].into_iter(), &self.settings.prefix, Code::Source(SCRIPT));
            match call.exec_async(&mut connection).await {
                // A node that sends us elsewhere is alive; the jobs will find out where.
                Err(error) if error.redirect_node().is_none() => Err(error.into()),
                _ => Ok(connection),
            }
        };
        patiently(deadline, attempt).await.unwrap_or_else(|| Err(Breakdown::silence(deadline)))
    }
}

fn probe(tag: Tag) -> Op {
    let terms = Terms::sliding(Units::ONE, Micros(1000));
    let key = CounterKey { id: Digest::default(), tag, name: Some("probe") };
    Op { key, terms, action: Action::Force }
}

struct Driver {
    node: Node,
    routes: Weak<Routes>,
    queue: mpsc::Receiver<Job>,
    /// Out of the queue, and next to fly.
    waiting: Vec<Job>,
    flights: VecDeque<Flight>,
    by_slot: bool,
}

impl Driver {
    async fn run(mut self) {
        let connect_deadline = FIRST_CONNECT.max(self.node.settings.deadline);
        let mut attempt = self.node.connect(connect_deadline).await;
        loop {
            attempt = match attempt {
                Ok(connection) => {
                    self.report(Health::Healthy);
                    let Err(breakdown) = poll_fn(|cx| self.serve(&connection, cx)).await else {
                        return;
                    };
                    drop(connection);
                    self.reconnect_if_closed(breakdown).await
                }
                Err(Breakdown { cause, .. }) => {
                    let cause = format!("{}: {cause}", self.node.state.address);
                    self.report(Health::Unavailable { cause });
                    self.flights.clear();
                    self.waiting.clear();
                    let probe = async {
                        tokio::time::sleep(PROBE_INTERVAL).await;
                        self.node.connect(connect_deadline).await
                    };
                    let drain = async { while self.queue.recv().await.is_some() {} };
                    let (probe, drain) = (pin!(probe), pin!(drain));
                    let Either::Left((attempt, _)) = select(probe, drain).await else { return };
                    attempt
                }
            };
        }
    }

    /// Servers and proxies close idle connections, which is no outage. Checks get one more try.
    async fn reconnect_if_closed(
        &mut self,
        breakdown: Breakdown,
    ) -> Result<MultiplexedConnection, Breakdown> {
        if !breakdown.closed {
            return Err(breakdown);
        }
        let mut unanswered: Vec<Job> = self.flights.drain(..).flat_map(Flight::into_jobs).collect();
        if unanswered.iter().any(|job| job.retry.resent) {
            return Err(breakdown);
        }
        unanswered.retain(Job::is_repeatable);
        for job in &mut unanswered {
            job.retry.resent = true;
        }
        self.waiting.splice(..0, unanswered);
        self.node.connect(self.node.settings.deadline).await
    }

    /// Ready when the lane is closed and drained, or the connection has failed.
    fn serve(
        &mut self,
        connection: &MultiplexedConnection,
        cx: &mut Context,
    ) -> Poll<Result<(), Breakdown>> {
        loop {
            self.land(cx)?;
            let full = || self.waiting.len() + self.queue.len() >= FLIGHT_SIZE;
            // The queue is not polled, so arrivals do not wake this task. The next landing will.
            if self.flights.len() >= FLIGHTS && !(self.flights.len() < FULL_FLIGHTS && full()) {
                return Poll::Pending;
            }
            let room = FLIGHT_SIZE.saturating_sub(self.waiting.len());
            let received = self.queue.poll_recv_many(cx, &mut self.waiting, room);
            if self.waiting.is_empty() {
                let closed = received.is_ready() && self.flights.is_empty();
                return if closed { Poll::Ready(Ok(())) } else { Poll::Pending };
            }
            if self.by_slot {
                let spanning = self.waiting.extract_if(.., |job| job.spans_slots());
                spanning.for_each(|job| job.fail(Failure::Apart));
                if self.waiting.is_empty() {
                    continue;
                }
            }
            let Settings { prefix, deadline, .. } = &*self.node.settings;
            let jobs = board(&mut self.waiting);
            let flight = Flight::new(jobs, self.by_slot, connection.clone(), prefix, *deadline);
            self.flights.push_back(flight);
        }
    }

    fn land(&mut self, cx: &mut Context) -> Result<(), Breakdown> {
        let mut index = 0;
        while let Some(flight) = self.flights.get_mut(index) {
            let Poll::Ready(replies) = flight.replies.as_mut().poll(cx)? else {
                index += 1;
                continue;
            };
            let (mut again, mut stranded) = (Vec::new(), false);
            let Some(flight) = self.flights.remove(index) else { break };
            flight.land(replies, |mut job, detour| {
                job.retry.attempts += 1;
                match detour {
                    _ if job.retry.attempts > MAX_ATTEMPTS => {}
                    Detour::Again => again.push(job),
                    Detour::AgainBySlot => {
                        self.by_slot = true;
                        again.push(job);
                    }
                    Detour::Node(address) => match self.routes.upgrade() {
                        Some(routes) if routes.is_cluster() => {
                            routes.redirect(job, address, &self.node.client);
                        }
                        _ => stranded = true,
                    },
                }
            })?;
            if stranded {
                return Err(Breakdown::new(
                    "it is one node of a cluster; use a `redis+cluster://` URL",
                ));
            }
            self.waiting.splice(..0, again);
        }
        Ok(())
    }

    fn report(&self, health: Health) {
        let state = &self.node.state;
        state.breaker_open.store(!health.is_healthy(), Ordering::Relaxed);
        *state.health.lock() = health;
        if let Some(routes) = self.routes.upgrade() {
            routes.reassess();
        }
    }
}

/// Takes the jobs for one flight: at least one, and no more than fill it.
fn board(waiting: &mut Vec<Job>) -> Vec<Job> {
    let mut ops = 0;
    let fitting = waiting.iter().take_while(|job| {
        let room = ops < FLIGHT_SIZE;
        ops += job.ops().len();
        room
    });
    let rest = waiting.split_off(fitting.count());
    std::mem::replace(waiting, rest)
}
