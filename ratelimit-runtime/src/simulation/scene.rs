//! A fleet on a good network, for tests that follow a script.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use parking_lot::Mutex;
use ratelimit_tests::Redis;

use super::history::Stopwatch;
use super::network::{Fault, Link, Server};
use crate::{Builder, Check, Decision, Limit, RateLimiter};

pub(super) const CLIENT: &str = "ann";

pub(super) struct Scene {
    server: Arc<Mutex<Server>>,
    pub(super) clock: Stopwatch,
    pub(super) links: Mutex<Vec<Arc<Link>>>,
    /// How many checks were admitted without a round trip.
    prefetched: AtomicU64,
}

impl Scene {
    pub(super) fn on(redis: &Redis) -> Self {
        let clock = Stopwatch::start();
        Self {
            server: Server::new(redis, clock, false),
            clock,
            links: Mutex::default(),
            prefetched: 0.into(),
        }
    }

    pub(super) async fn instance(&self, configure: impl Fn(Builder) -> Builder) -> RateLimiter {
        let seed = self.links.lock().len() as u64;
        let (link, network) = Link::open(&self.server, fastrand::Rng::with_seed(seed));
        self.links.lock().push(link);
        let limiter = configure(RateLimiter::simulated(network)).build().unwrap();
        limiter.connect().await.unwrap();
        limiter
    }

    pub(super) async fn instances(&self, count: usize, prefetch: bool) -> Vec<RateLimiter> {
        let instance = |_| self.instance(move |builder| builder.prefetch(prefetch));
        futures_util::future::join_all((0..count).map(instance)).await
    }

    pub(super) async fn fleet<const N: usize>(&self) -> [RateLimiter; N] {
        self.instances(N, true).await.try_into().unwrap()
    }

    pub(super) fn each_link(&self, change: impl Fn(&Link)) {
        self.links.lock().iter().for_each(|link| change(link));
    }

    pub(super) fn calls(&self) -> usize {
        self.server.lock().commands.iter().filter(|command| *command == "EVALSHA").count()
    }

    /// Gives the decision, and how long it took.
    pub(super) async fn time(&self, check: Check<'_>) -> (Decision, u64) {
        let (sent, mut check) = (self.clock.now(), check.into_future());
        let Some(decision) = (&mut check).now_or_never() else {
            return (check.await, self.clock.now() - sent);
        };
        self.prefetched.fetch_add(decision.is_allowed().into(), Relaxed);
        (decision, 0)
    }

    /// One call after another. Gives how many were admitted.
    pub(super) async fn spend(&self, limiter: &RateLimiter, limit: Limit, calls: u64) -> u64 {
        let mut admitted = 0;
        for _ in 0..calls {
            admitted += u64::from(self.time(limiter.check(&limit, CLIENT)).await.0.is_allowed());
        }
        admitted
    }

    /// Since this was last asked.
    pub(super) fn prefetched(&self) -> u64 {
        self.prefetched.swap(0, Relaxed)
    }
}

/// The instances' tasks may outlast the scene and its Redis.
impl Drop for Scene {
    fn drop(&mut self) {
        self.each_link(|link| link.set(Some(Fault::Stall)));
    }
}

pub(super) async fn used(limiter: &RateLimiter, limit: Limit) -> u64 {
    limiter.peek(&limit, CLIENT).await.unwrap().used().unwrap()
}
