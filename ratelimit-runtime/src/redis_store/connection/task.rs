//! The task that keeps one node connected, and works its breaker.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep};

use super::self_test::SelfTest;
use super::server::Server;
use super::session::Session;
use crate::redis_store::error::{ConnectionError, Kind};
use crate::redis_store::login::LoggedIn;
use crate::redis_store::node::{Common, Node};
use crate::redis_store::router::Router;
use crate::redis_store::silence;

const PROBE_INTERVAL: Duration = Duration::from_millis(200);
/// Each attempt with a wrong password is a line in Redis's own log.
const MISCONFIGURED_PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// So many connections in a row may end soon and without having served, before that is an outage.
const MAX_FAILED_SESSIONS: u8 = 4;
const SOON: Duration = Duration::from_secs(1);

/// Starts a task for each node that the router comes to know.
pub(crate) async fn connect_each(router: Arc<Router>, mut nodes: UnboundedReceiver<Arc<Node>>) {
    while let Some(node) = nodes.recv().await {
        tokio::spawn(ConnectionTask { node, router: Arc::clone(&router) }.run());
    }
}

struct ConnectionTask {
    node: Arc<Node>,
    router: Arc<Router>,
}

#[derive(Clone, Copy)]
enum Attempt {
    /// Requests wait for it, and it gets more time than the deadline.
    First,
    /// Requests wait for it, so its self-test is a short one. The server may not be the same.
    Reopen(Server),
    /// During an outage, after a pause.
    Probe(Duration),
}

impl ConnectionTask {
    /// Ends when the node is no longer in use.
    async fn run(self) {
        let mut attempt = Attempt::First;
        let mut fruitless = 0;
        loop {
            let opened = match select(pin!(self.open(attempt)), pin!(self.expire_queued())).await {
                Either::Left((opened, _)) => opened,
                Either::Right(_) => return,
            };
            let (LoggedIn { connection, lifetime }, server) = match opened {
                Ok(opened) => opened,
                Err(error) => {
                    fruitless += 1;
                    let is_reopening = matches!(attempt, Attempt::Reopen(_));
                    if !is_reopening
                        || error.kind != Kind::Closed
                        || fruitless >= MAX_FAILED_SESSIONS
                    {
                        fruitless = 0;
                        attempt = self.give_up(error);
                    }
                    continue;
                }
            };
            self.report(Ok(()));
            let started = Instant::now();
            let mut session = Session::new(&self.node, &self.router, connection.clone(), server);
            let renewing = self.keep_logged_in(LoggedIn { connection, lifetime });
            let Either::Left((Err(error), _)) = select(pin!(session.serve()), pin!(renewing)).await
            else {
                return;
            };

            let was_fruitful = session.has_served || started.elapsed() > SOON;
            fruitless = if was_fruitful { 0 } else { fruitless + 1 };
            attempt = match error.kind {
                Kind::Closed if fruitless < MAX_FAILED_SESSIONS => {
                    Attempt::Reopen(session.server())
                }
                // A login may have expired, or a permission have changed.
                Kind::Misconfigured if fruitless < MAX_FAILED_SESSIONS => Attempt::First,
                _ => {
                    fruitless = 0;
                    self.give_up(error)
                }
            };
            self.router.resubmit(session.into_unanswered());
        }
    }

    async fn open(&self, attempt: Attempt) -> Result<(LoggedIn, Server), ConnectionError> {
        let Common { settings, connector, is_cluster, .. } = &self.router.common;
        if let Attempt::Probe(pause) = attempt {
            sleep(pause).await;
        }
        // TCP, TLS and the login each take a round trip or two.
        let timeout = match attempt {
            Attempt::First => settings.connect_timeout(),
            Attempt::Reopen(server) => settings.deadline + 4 * server.distance,
            Attempt::Probe(_) => settings.connect_timeout().max(settings.longest_wait()),
        };
        let mut logged_in = connector.log_in(self.node.info.clone(), timeout).await?;
        let deadline = match attempt {
            Attempt::First => timeout,
            Attempt::Reopen(_) | Attempt::Probe(_) => settings.deadline,
        };
        let tag = *self.node.tag.lock();
        let prefix = &settings.prefix;
        let test = SelfTest {
            connection: &mut logged_in.connection,
            prefix,
            tag,
            is_cluster: *is_cluster,
            deadline,
        };
        let earlier = if let Attempt::Reopen(server) = attempt { Some(server) } else { None };
        let server = test.run(earlier).await?;
        Ok((logged_in, server))
    }

    /// Never ends.
    async fn keep_logged_in(&self, LoggedIn { connection, lifetime }: LoggedIn) {
        if let (Some(source), Some(lifetime)) =
            (&self.router.common.connector.credentials, lifetime)
        {
            source.keep_logged_in(connection, lifetime).await;
        }
        std::future::pending::<()>().await;
    }

    /// Bounds the wait of submissions while there is no connection. Ends when the queue is closed.
    async fn expire_queued(&self) {
        let settings = &self.router.common.settings;
        let queue = &self.node.queue;
        let tick = silence::tick(settings.deadline).max(Duration::from_millis(5));
        loop {
            let closed = poll_fn(|cx| queue.poll_filled(cx, usize::MAX, false));
            if tokio::time::timeout(tick, closed).await.is_ok() {
                return;
            }
            if let Some(cutoff) = Instant::now().checked_sub(settings.longest_wait()) {
                queue.expire(cutoff);
            }
        }
    }

    fn give_up(&self, error: ConnectionError) -> Attempt {
        let pause = match error.kind {
            Kind::Misconfigured => MISCONFIGURED_PROBE_INTERVAL,
            _ => PROBE_INTERVAL,
        };
        self.report(Err(error.in_context(self.node.info.addr())));
        Attempt::Probe(pause)
    }

    /// Whoever sees the new health finds the breaker in step with it, and the other way round.
    fn report(&self, status: Result<(), ConnectionError>) {
        let is_out = status.is_err();
        *self.node.status.lock() = Some(status);
        if !is_out {
            self.node.queue.set_breaker(false);
        }
        self.router.reassess();
        self.node.queue.set_breaker(is_out);
    }
}
