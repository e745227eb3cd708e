//! One instance and a Redis that is far away, slow or idle.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use axum::routing::get;
use futures_util::future::{join, try_join_all};
use parking_lot::Mutex;
use ratelimit_tests::Redis;
use tower::ServiceExt;

use super::history::Stopwatch;
use super::network::{Link, Server};
use super::pass;
use crate::{
    Credentials, Decision, Limit, OnStoreError, Override, RateLimitLayer, RateLimiter, limit,
    rate_limit,
};

static ROOMY: Limit = limit!(1_000_000, per = "1h", name = "roomy", crate = crate);
static PROBE: Limit = limit!(5, per = "1h", name = "probed", crate = crate);

struct Scene {
    server: Arc<Mutex<Server>>,
    link: Arc<Link>,
    limiter: RateLimiter,
    clock: Stopwatch,
}

impl Scene {
    async fn start(redis: &Redis) -> Self {
        let clock = Stopwatch::start();
        let server = Server::new(redis, clock, false);
        let (link, limiter) = instance(&server);
        limiter.connect().await.unwrap();
        Self { server, link, limiter, clock }
    }

    /// Starts so many checks in each millisecond, and gives each one's wait and decision.
    async fn load(&self, each_millisecond: usize, milliseconds: u64) -> Vec<(u64, Decision)> {
        let mut tasks = Vec::new();
        for _ in 0..milliseconds {
            for _ in 0..each_millisecond {
                let (limiter, clock) = (self.limiter.clone(), self.clock);
                tasks.push(tokio::spawn(async move {
                    let sent = clock.now();
                    let decision = limiter.check(&ROOMY, ()).await;
                    (clock.now() - sent, decision)
                }));
            }
            pass(1).await;
        }
        try_join_all(tasks).await.unwrap()
    }

    async fn used(&self) -> usize {
        (1_000_000 - self.limiter.peek(&ROOMY, ()).await.unwrap().remaining()).try_into().unwrap()
    }
}

/// A check that falls back has no count, and so shows.
fn instance(server: &Arc<Mutex<Server>>) -> (Arc<Link>, RateLimiter) {
    let (link, network) = Link::open(server, fastrand::Rng::with_seed(0));
    (link, RateLimiter::simulated(network).on_store_error(OnStoreError::Open).build().unwrap())
}

fn fell_back(decision: &Decision) -> bool {
    decision.remaining() == u64::MAX
}

#[tokio::test(start_paused = true)]
async fn distance_costs_one_round_trip_and_no_queue() {
    let redis = Redis::start();
    let scene = Scene::start(&redis).await;
    scene.link.set_pace(150, 0);
    scene.load(10, 600).await;
    let checks = scene.load(10, 1000).await;
    assert!(checks.iter().all(|(wait, decision)| *wait < 200 && decision.is_allowed()));
    assert_eq!(scene.used().await, 16_000);
}

#[tokio::test(start_paused = true)]
async fn a_redis_that_cannot_keep_up_gives_503s_that_cost_nothing_and_no_fallback() {
    let redis = Redis::start();
    let scene = Scene::start(&redis).await;
    scene.link.set_pace(0, 25);
    let checks = scene.load(8, 2500).await;
    assert!(!checks.iter().any(|(_, decision)| fell_back(decision)));
    assert!(checks.iter().all(|(wait, _)| *wait <= 1000));
    let allowed = checks.iter().filter(|(_, decision)| decision.is_allowed()).count();
    assert!((7000..15_000).contains(&allowed), "{allowed} of 20,000");
    scene.link.set_pace(0, 0);
    pass(1000).await;
    assert_eq!(scene.used().await, allowed);
}

#[tokio::test(start_paused = true)]
async fn all_stages_of_a_request_and_its_refunds_share_four_deadlines() {
    static FLOOR: Limit =
        limit!(99, per = "1h", key = "global", name = "slow-floor", crate = crate);
    #[rate_limit(99, per = "1h", key = "global", name = "slow-early", crate = crate)]
    #[rate_limit(99, per = "1h", key_by = u8::MAX, name = "slow-late", crate = crate)]
    async fn staged() {}
    let redis = Redis::start();
    let scene = Scene::start(&redis).await;
    let app = axum::Router::new().route("/", get(staged)).layer(RateLimitLayer::new(&FLOOR));
    let app = app.layer(scene.limiter.clone());
    scene.link.set_pace(0, 25);
    let request = async {
        pass(700).await;
        let sent = scene.clock.now();
        let response = app.oneshot(Request::new(Body::empty())).await.unwrap();
        (response.status().as_u16(), scene.clock.now() - sent)
    };
    let (status, wait) = join(scene.load(8, 2500), request).await.1;
    assert!(status == 503 && (750..=1001).contains(&wait), "{status} after {wait} ms");
    scene.link.set_pace(0, 0);
    pass(1000).await;
    assert_eq!(scene.limiter.peek(&FLOOR, ()).await.unwrap().used(), Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_redis_that_is_slower_than_the_deadline_is_one_outage() {
    let redis = Redis::start();
    for steps in [&[300][..], &[100, 200, 300]] {
        let scene = Scene::start(&redis).await;
        for &delay in steps {
            scene.link.set_pace(delay, 0);
            scene.load(1, 1000).await;
        }
        for _ in 0..100 {
            assert!(!scene.limiter.health().is_healthy(), "after {steps:?}");
            assert!(scene.load(1, 100).await.iter().all(|(wait, _)| *wait == 0));
        }
        scene.link.set_pace(200, 0);
        pass(2000).await;
        assert!(!scene.load(1, 500).await.iter().any(|(_, decision)| fell_back(decision)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_service_that_fails_is_asked_ever_less_often() {
    let redis = Redis::start();
    redis.run(&["ACL", "SETUSER", "app", "on", ">token", "~*", "+@all"]);
    for works_at_first in [true, false] {
        let clock = Stopwatch::start();
        let (_link, network) =
            Link::open(&Server::new(&redis, clock, false), fastrand::Rng::with_seed(0));
        let asked = Arc::new(Mutex::new(Vec::new()));
        let times = Arc::clone(&asked);
        let builder = RateLimiter::simulated(network).credentials(move || {
            times.lock().push(clock.now());
            let token = Credentials::new("app", "token").expires_in(Duration::from_secs(1));
            let works = works_at_first && times.lock().len() == 1;
            std::future::ready(if works { Ok(token) } else { Err("it is down".into()) })
        });
        let limiter = builder.build().unwrap();
        assert_eq!(limiter.connect().await.is_ok(), works_at_first);
        pass(60_000).await;
        let gaps: Vec<u64> = asked.lock().windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(gaps.len() <= 12 && (10_000..=11_000).contains(gaps.last().unwrap()), "{gaps:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_instance_sends_a_command_a_minute_and_obeys_a_new_override_at_once() {
    let redis = Redis::start();
    let scene = Scene::start(&redis).await;
    assert_eq!(scene.limiter.check(&PROBE, ()).await.remaining(), 4);
    pass(10_000).await;
    let before = scene.server.lock().commands.len();
    for _ in 0..600 {
        pass(1000).await;
        assert!(scene.limiter.health().is_healthy());
    }
    assert_eq!(scene.server.lock().commands[before..], ["PTTL"; 10]);

    let (_link, other) = instance(&scene.server);
    other.set_override(Override::of(&PROBE).count(50)).await.unwrap();
    assert_eq!(scene.limiter.check(&PROBE, ()).await.remaining(), 48);

    pass(10_000).await;
    scene.link.set(Some(super::network::Fault::Outage));
    tokio::time::sleep(Duration::from_secs(62)).await;
    assert!(!scene.limiter.health().is_healthy());
}
