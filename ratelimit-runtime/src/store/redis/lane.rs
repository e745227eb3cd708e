//! One node's queue, and the task that keeps it connected and works its breaker.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use tokio::runtime::Handle;

use super::Settings;
use super::flight::Breakdown;
use super::job::Job;
use super::node::Node;
use super::patience::FIRST_CONNECT;
use super::queue::Queue;
use super::routes::Routes;
use super::session::Session;
use crate::store::Health;

const PROBE_INTERVAL: Duration = Duration::from_millis(200);

/// When this is dropped, the lane's task sends what is left and ends.
pub(super) struct Lane(pub(super) Arc<State>);

pub(super) struct State {
    pub(super) node: Node,
    pub(super) health: Mutex<Health>,
    queue: Queue,
    session: Mutex<Option<Session>>,
}

impl Lane {
    pub(super) fn open(node: Node, routes: &Arc<Routes>) -> Self {
        let health = Mutex::new(Health::Connecting);
        let state =
            Arc::new(State { node, health, queue: Queue::default(), session: Mutex::new(None) });
        let keeper = Keeper { state: Arc::clone(&state), routes: Arc::downgrade(routes) };
        tokio::spawn(keeper.run(Arc::clone(&routes.settings)));
        Self(state)
    }

    pub(super) fn submit(&self, job: Job, capacity: usize) {
        let is_request = job.is_new_request();
        if let Some(waker) = self.0.queue.push(job, capacity)
            && !(is_request && self.send_alone(&waker))
        {
            waker.wake();
        }
    }

    /// Takes an idle session's next step on behalf of the lane's task. Handing over to that task
    /// would make a chain of wake-ups that is long enough for tokio to rouse another thread.
    fn send_alone(&self, waker: &Waker) -> bool {
        let (Some(mut session), Ok(_)) = (self.0.session.try_lock(), Handle::try_current()) else {
            return false;
        };
        let Some(session) = session.as_mut().filter(|session| session.is_idle()) else {
            return false;
        };
        session.step(&self.0.node, &self.0.queue, &mut Context::from_waker(waker));
        session.ended.is_none()
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.0.queue.close();
    }
}

struct Keeper {
    state: Arc<State>,
    routes: Weak<Routes>,
}

/// The runtime may end first. Nobody must be left waiting for this lane then.
impl Drop for Keeper {
    fn drop(&mut self) {
        self.state.queue.set_breaker(true);
        self.state.session.lock().take();
    }
}

impl Keeper {
    async fn run(self, settings: Arc<Settings>) -> Option<()> {
        let State { node, queue, .. } = &*self.state;
        let connect = |deadline| node.connect(&settings.prefix, deadline);
        let patient = FIRST_CONNECT.max(settings.deadline);
        let mut attempt = connect(patient).await;
        loop {
            attempt = match attempt {
                Ok(connection) => {
                    let (breakdown, unanswered) = self.serve(connection).await?;
                    // Servers and proxies close idle connections, which is no outage.
                    if breakdown.closed && self.requeue(unanswered) {
                        connect(settings.deadline).await
                    } else {
                        Err(breakdown)
                    }
                }
                Err(breakdown) => {
                    self.report(Some(&breakdown));
                    let probe = pin!(async {
                        tokio::time::sleep(PROBE_INTERVAL).await;
                        connect(patient).await
                    });
                    let closed = poll_fn(|cx| queue.poll_filled(cx, usize::MAX));
                    let Either::Left((attempt, _)) = select(probe, closed).await else {
                        return None;
                    };
                    attempt
                }
            };
        }
    }

    /// Gives what broke the connection, and the jobs that were out. `None` if the lane is closed.
    async fn serve(&self, connection: MultiplexedConnection) -> Option<(Breakdown, Vec<Job>)> {
        let State { node, queue, session, .. } = &*self.state;
        *session.lock() = Some(Session::new(connection, &self.routes.upgrade()?));
        self.report(None);
        let ended = poll_fn(|cx| {
            let mut session = session.lock();
            let Some(session) = &mut *session else { return Poll::Ready(Ok(())) };
            session.step(node, queue, cx);
            session.ended.clone().map_or(Poll::Pending, Poll::Ready)
        });
        let breakdown = ended.await.err()?;
        let unanswered = session.lock().take()?.into_unanswered().collect();
        Some((breakdown, unanswered))
    }

    /// Gives the unanswered checks one more try, unless this was that try.
    fn requeue(&self, mut unanswered: Vec<Job>) -> bool {
        unanswered.retain(Job::is_repeatable);
        let first_time =
            unanswered.iter_mut().all(|job| !std::mem::replace(&mut job.retry.resent, true));
        self.state.queue.put_back(unanswered);
        first_time
    }

    fn report(&self, breakdown: Option<&Breakdown>) {
        let State { node, queue, health, .. } = &*self.state;
        queue.set_breaker(breakdown.is_some());
        *health.lock() =
            breakdown.map_or(Health::Healthy, |Breakdown { cause, .. }| Health::Unavailable {
                cause: format!("{}: {cause}", node.client.get_connection_info().addr()),
            });
        if let Some(routes) = self.routes.upgrade() {
            routes.reassess();
        }
    }
}
