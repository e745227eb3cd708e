//! Turns a lane's queue into flights, for as long as one connection lasts.

use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use tokio::time::{Instant, Sleep};

use super::flight::{Breakdown, Detour, Flight};
use super::job::Job;
use super::node::Node;
use super::queue::Queue;
use super::routes::Routes;
use super::{Settings, apart};

/// Ops in one flight. It bounds how long one call holds Redis.
const FLIGHT_SIZE: usize = 96;
const MAX_FLIGHTS: usize = 8;
const MAX_ATTEMPTS: u8 = 8;

pub(super) struct Session {
    connection: MultiplexedConnection,
    settings: Arc<Settings>,
    routes: Weak<Routes>,
    /// Oldest first.
    flights: Vec<Flight>,
    /// One for all flights, and moved only when it fires: setting a timer can cost a system call.
    timer: Pin<Box<Sleep>>,
    pace: Pace,
    by_slot: bool,
    /// Why the session is over, from the step that found out until the lane's task is told.
    pub(super) ended: Option<Result<(), Breakdown>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    /// The last job flew alone, so the next goes straight out.
    Lone,
    /// Jobs come together, so the tasks that are ready to run get to add theirs first.
    Crowded,
    Gathered,
}

impl Session {
    pub(super) fn new(connection: MultiplexedConnection, routes: &Arc<Routes>) -> Self {
        Self {
            connection,
            settings: Arc::clone(&routes.settings),
            routes: Arc::downgrade(routes),
            flights: Vec::new(),
            timer: Box::pin(tokio::time::sleep(Duration::ZERO)),
            pace: Pace::Lone,
            by_slot: routes.is_cluster(),
            ended: None,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.pace == Pace::Lone && self.flights.is_empty()
    }

    /// Does all that can be done now. The session ends when the queue is closed and drained, or
    /// the connection fails.
    pub(super) fn step(&mut self, node: &Node, queue: &Queue, cx: &mut Context) {
        if self.ended.is_none()
            && let Poll::Ready(end) = self.serve(node, queue, cx)
        {
            self.ended = Some(end);
        }
    }

    pub(super) fn into_unanswered(self) -> impl Iterator<Item = Job> {
        self.flights.into_iter().flat_map(Flight::into_jobs)
    }

    fn serve(
        &mut self,
        node: &Node,
        queue: &Queue,
        cx: &mut Context,
    ) -> Poll<Result<(), Breakdown>> {
        loop {
            self.land(node, queue, cx)?;
            self.watch_deadlines(cx)?;
            if self.flights.len() == MAX_FLIGHTS {
                return Poll::Pending;
            }
            // A flight waits until it is as large as those that are out, or they have landed. So
            // calls grow with the load, and no timer ever holds a check back.
            let flying: usize = self.flights.iter().map(Flight::jobs).sum();
            ready!(queue.poll_filled(cx, flying.clamp(1, FLIGHT_SIZE)));
            if self.pace == Pace::Crowded && queue.poll_filled(cx, FLIGHT_SIZE).is_pending() {
                self.pace = Pace::Gathered;
                ready!(pin!(tokio::task::yield_now()).poll(cx));
            }
            let mut jobs = queue.take(FLIGHT_SIZE);
            if jobs.is_empty() {
                return if self.flights.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending };
            }
            self.pace = if jobs.len() + flying > 1 { Pace::Crowded } else { Pace::Lone };
            if self.by_slot {
                jobs.extract_if(.., |job| job.spans_slots())
                    .for_each(|job| apart::start(job, &self.routes));
            }
            if !jobs.is_empty() {
                self.flights.push(Flight::new(
                    jobs,
                    self.by_slot,
                    self.connection.clone(),
                    &self.settings,
                ));
            }
        }
    }

    fn watch_deadlines(&mut self, cx: &mut Context) -> Result<(), Breakdown> {
        while !self.flights.is_empty() && self.timer.as_mut().poll(cx).is_ready() {
            let now = Instant::now();
            if self.flights.iter_mut().any(|flight| flight.patience.has_run_out(now)) {
                return Err(Breakdown::silence(self.settings.deadline));
            }
            let due = self.flights.iter().map(|flight| flight.patience.due).min();
            self.timer.as_mut().reset(due.unwrap_or(now));
        }
        Ok(())
    }

    fn land(&mut self, node: &Node, queue: &Queue, cx: &mut Context) -> Result<(), Breakdown> {
        let mut index = 0;
        while let Some(flight) = self.flights.get_mut(index) {
            let Poll::Ready(replies) = flight.replies.as_mut().poll(cx)? else {
                index += 1;
                continue;
            };
            let mut again = Vec::new();
            for (job, detour) in self.flights.remove(index).land(replies)? {
                again.extend(self.divert(job, &detour, node)?);
            }
            queue.put_back(again);
        }
        Ok(())
    }

    /// Gives the job back if it is to take this lane again.
    fn divert(
        &mut self,
        mut job: Job,
        detour: &Detour,
        node: &Node,
    ) -> Result<Option<Job>, Breakdown> {
        job.retry.attempts += 1;
        match (detour, self.routes.upgrade()) {
            _ if job.retry.attempts > MAX_ATTEMPTS => {}
            (Detour::Again, _) => return Ok(Some(job)),
            (Detour::AgainBySlot, _) => {
                self.by_slot = true;
                return Ok(Some(job));
            }
            (Detour::Apart, _) => apart::start(job, &self.routes),
            (Detour::Node(address), Some(routes)) if routes.is_cluster() => {
                routes.redirect(job, address, &node.client);
            }
            (Detour::Node(_), _) => {
                return Err(Breakdown::new(
                    "it is one node of a cluster; use a `redis+cluster://` URL",
                ));
            }
        }
        Ok(None)
    }
}
