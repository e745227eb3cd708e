//! Blocks and overrides change while instances go idle or are frozen, and Redis restarts empty.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::Request;
use axum::routing::get;
use fastrand::Rng;
use parking_lot::Mutex;
use ratelimit_tests::Redis;
use tower::ServiceExt;

use super::clients::address;
use super::history::Stopwatch;
use super::network::{Fault, Link, Server};
use super::{INSTANCES, pass, run, seeds};
use crate::{Block, Override, RateLimiter, rate_limit};

const CLIENTS: u8 = 3;
/// Long enough for an instance to stop polling.
const IDLE: u64 = 7000;
/// How soon the docs say that a change is everywhere.
const SPREAD: u64 = 2000;

/// What each client meets: its count, or `None` for a 403.
type Version = Vec<Option<u64>>;

#[rate_limit(1000, per = "1s", name = "edited", crate = crate)]
async fn edited() {}

struct Fleet {
    server: Arc<Mutex<Server>>,
    instances: Vec<(Arc<Link>, RateLimiter)>,
}

impl Fleet {
    fn start(redis: &Redis, rng: &mut Rng) -> Self {
        let server = Server::new(redis, Stopwatch::start(), false);
        let instance = |_| {
            let (link, network) = Link::open(&server, rng.fork());
            (link, RateLimiter::simulated(network).max_memory(4_000_000).build().unwrap())
        };
        Self { instances: (0..INSTANCES).map(instance).collect(), server }
    }

    fn limiter(&self, instance: usize) -> &RateLimiter {
        &self.instances[instance].1
    }

    async fn version(&self, instance: usize) -> Version {
        let router = Router::new().route("/", get(edited)).layer(self.limiter(instance).clone());
        let mut version = Version::new();
        for client in 0..CLIENTS {
            let request =
                Request::get("/").extension(ConnectInfo(SocketAddr::new(address(client), 1)));
            let response =
                router.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
            let count =
                || response.headers()["x-ratelimit-limit"].to_str().unwrap().parse().unwrap();
            version.push((response.status() != 403).then(count));
        }
        version
    }

    /// Redis is out for so long, and comes back empty.
    async fn restart_redis(&self, outage: u64) {
        self.instances.iter().for_each(|(link, _)| link.set(Some(Fault::Outage)));
        pass(outage).await;
        self.server.lock().forget_everything();
        self.instances.iter().for_each(|(link, _)| link.set(None));
        while !self.instances.iter().all(|(_, limiter)| limiter.health().is_healthy()) {
            pass(50).await;
        }
    }

    /// Tells whether there was anything to change.
    async fn edit(&self, instance: usize, rng: &mut Rng) -> bool {
        let (limiter, client) = (self.limiter(instance), address(rng.u8(..CLIENTS)));
        let change = Override::of("edited").client(client);
        let has_changed = match rng.u8(..5) {
            0 => limiter.block(Block::range(client)).await.map(|()| true),
            1 => limiter.unblock(Block::range(client)).await,
            2 => limiter.set_override(change.count(rng.u64(100..900))).await.map(|()| true),
            3 => limiter.set_override(change.scale(rng.u8(2..9))).await.map(|()| true),
            _ => limiter.remove_override(change).await,
        };
        has_changed.unwrap()
    }

    async fn assert_all_reach(&self, newest: &Version, seed: u64) {
        for instance in 0..INSTANCES {
            self.version(instance).await;
        }
        pass(SPREAD).await;
        for instance in 0..INSTANCES {
            assert_eq!(&self.version(instance).await, newest, "seed {seed}, instance {instance}");
        }
    }
}

#[test]
fn the_newest_version_wins_whenever_redis_restarts_and_whoever_is_idle() {
    let redis = Redis::start();
    for seed in seeds() {
        run(&redis, async {
            let mut rng = Rng::with_seed(seed);
            let fleet = Fleet::start(&redis, &mut rng);
            let mut newest = fleet.version(0).await;
            for _ in 0..20 {
                let instance = rng.usize(..INSTANCES);
                match rng.u8(..10) {
                    0..4 => {
                        if fleet.edit(instance, &mut rng).await {
                            newest = fleet.version(instance).await;
                        }
                    }
                    4 | 5 => pass(IDLE).await,
                    6 | 7 => fleet.restart_redis(rng.choice([0, 600]).unwrap()).await,
                    8 => drop(fleet.version(instance).await),
                    _ => fleet.assert_all_reach(&newest, seed).await,
                }
            }
            fleet.assert_all_reach(&newest, seed).await;
        });
    }
}

#[test]
fn an_idle_instances_old_copy_does_not_outlast_a_restart() {
    let redis = Redis::start();
    for (is_lifted, status) in [(true, Some(1000)), (false, None)] {
        run(&redis, async {
            let fleet = Fleet::start(&redis, &mut Rng::with_seed(0));
            let (editor, block) = (fleet.limiter(0), |client| Block::range(address(client)));
            editor.block(block(u8::from(!is_lifted))).await.unwrap();
            fleet.version(1).await;
            pass(IDLE).await;
            if is_lifted {
                assert!(editor.unblock(block(0)).await.unwrap());
            } else {
                editor.block(block(0)).await.unwrap();
            }
            pass(IDLE).await;
            fleet.restart_redis(0).await;
            fleet.version(1).await;
            fleet.assert_all_reach(&vec![status, status, Some(1000)], 0).await;
        });
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_request_after_a_freeze_meets_a_block_from_that_time() {
    let redis = Redis::start();
    let fleet = Fleet::start(&redis, &mut Rng::with_seed(0));
    assert_eq!(fleet.version(0).await[0], Some(1000));
    fleet.limiter(1).block(Block::range(address(0))).await.unwrap();
    // No task runs while this time passes.
    tokio::time::advance(Duration::from_secs(7)).await;
    assert_eq!(fleet.version(0).await[0], None);
}
