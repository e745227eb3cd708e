//! What a fleet can see of prefetching: the figures, the waits and how soon changes take effect.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use axum::routing::get;
use futures_util::future::join_all;
use parking_lot::Mutex;
use ratelimit_tests::Redis;
use tower::ServiceExt;

use super::history::Stopwatch;
use super::network::{Fault, Link, Server};
use super::pass;
use crate::{Builder, Caller, Charge, Decision, Limit, Quota, RateLimiter, limit, rate_limit};

static SLIDING: Limit = limit!(2000, per = "1h", name = "ahead-sliding", crate = crate);
static FIXED: Limit = limit!(2000, per = "1h", algo = "fixed", name = "ahead-fixed", crate = crate);
static MONTHLY: Limit = limit!(2000, per = "calendar month", name = "ahead-month", crate = crate);

/// The milliseconds after which a quiet instance has returned a prefetch.
const RETURN: u64 = 850;

struct Scene {
    _redis: Redis,
    server: Arc<Mutex<Server>>,
    clock: Stopwatch,
}

impl Scene {
    fn start() -> Self {
        let (redis, clock) = (Redis::start(), Stopwatch::start());
        Self { server: Server::new(&redis, clock, false), _redis: redis, clock }
    }

    fn linked(&self) -> (Arc<Link>, Builder) {
        let (link, network) = Link::open(&self.server, fastrand::Rng::with_seed(0));
        (link, RateLimiter::simulated(network))
    }

    fn fleet<const N: usize>(&self) -> [RateLimiter; N] {
        [(); N].map(|()| self.linked().1.build().unwrap())
    }

    fn calls(&self) -> usize {
        self.server.lock().commands.iter().filter(|command| *command == "EVALSHA").count()
    }
}

/// One call after another. Gives how many were admitted.
async fn spend(limiter: &RateLimiter, limit: Limit, calls: u64) -> u64 {
    let mut admitted = 0;
    for _ in 0..calls {
        admitted += u64::from(limiter.check(&limit, "ann").await.is_allowed());
    }
    admitted
}

async fn used(limiter: &RateLimiter, limit: Limit) -> u64 {
    limiter.peek(&limit, "ann").await.unwrap().used().unwrap()
}

#[tokio::test(start_paused = true)]
async fn one_instance_tells_exact_figures_and_seldom_asks_until_near_the_cap() {
    let scene = Scene::start();
    let [limiter] = scene.fleet();
    for limit in [SLIDING, FIXED, MONTHLY] {
        let before = scene.calls();
        for spent in 1..=2000 {
            assert_eq!(limiter.check(&limit, "ann").await.remaining(), 2000 - spent);
            if spent == 1400 {
                assert!(scene.calls() - before < 40, "{} calls", scene.calls() - before);
            }
        }
        assert!(scene.calls() - before > 400, "the last quarter is counted singly");
        let sent = scene.clock.now();
        assert!(!limiter.check(&limit, "ann").await.is_allowed());
        assert!(scene.clock.now() - sent < 10, "a real refusal waits for nobody");
    }
}

#[tokio::test(start_paused = true)]
async fn only_large_windows_without_a_ban_are_prefetched_and_only_if_it_is_on() {
    let scene = Scene::start();
    let ([on], off) = (scene.fleet(), scene.linked().1.prefetch(false).build().unwrap());
    for (limiter, limit) in [
        (&off, SLIDING),
        (&on, limit!(128, per = "1h", name = "ahead-small", crate = crate)),
        (&on, limit!(2000, per = "1h", ban = "1h", name = "ahead-ban", crate = crate)),
        (
            &on,
            limit!(2000, per = "1h", algo = "token_bucket", name = "ahead-bucket", crate = crate),
        ),
    ] {
        limiter.connect().await.unwrap();
        let before = scene.calls();
        assert_eq!(spend(limiter, limit, 50).await, 50);
        assert_eq!(scene.calls() - before, 50, "{limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_instance_gives_its_units_back_and_so_does_one_that_shuts_down() {
    let scene = Scene::start();
    let [busy, other] = scene.fleet();
    spend(&busy, SLIDING, 60).await;
    assert!(
        (61..=180).contains(&used(&other, SLIDING).await),
        "it holds up to twice its recent use"
    );
    pass(RETURN).await;
    assert_eq!(used(&other, SLIDING).await, 60);

    spend(&busy, FIXED, 60).await;
    busy.shutdown().await;
    assert_eq!(used(&other, FIXED).await, 60);
    spend(&busy, MONTHLY, 60).await;
    assert_eq!(used(&busy, MONTHLY).await, 60, "its own peek is exact at once");
}

#[tokio::test(start_paused = true)]
async fn a_whole_fresh_limit_passes_at_once_on_sixteen_instances_that_hold_prefetches() {
    let scene = Scene::start();
    let fleet: [_; 16] = scene.fleet();
    for limit in [SLIDING, FIXED] {
        join_all(fleet.iter().map(|limiter| spend(limiter, limit, 20))).await;
        // Half of them go quiet, with units in hand.
        let burst = fleet[..8].iter().cycle().take(2000 - 16 * 20 + 50);
        let sent = scene.clock.now();
        let decisions =
            join_all(burst.map(|limiter| limiter.check(&limit, "ann").into_future())).await;
        let admitted = decisions.iter().filter(|decision| decision.is_allowed()).count();
        assert_eq!(admitted, 2000 - 16 * 20);
        assert!(!decisions.iter().any(Decision::is_unavailable));
        assert!((300..1000).contains(&(scene.clock.now() - sent)));
    }
}

#[tokio::test(start_paused = true)]
async fn near_the_cap_all_instances_tell_exact_figures() {
    let scene = Scene::start();
    let fleet: [_; 3] = scene.fleet();
    join_all(fleet.iter().map(|limiter| spend(limiter, SLIDING, 500))).await;
    pass(RETURN).await;
    for (limiter, remaining) in fleet.iter().cycle().zip((0..500).rev()) {
        assert_eq!(limiter.check(&SLIDING, "ann").await.remaining(), remaining);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_and_a_reset_reach_another_instance_in_half_a_second() {
    let scene = Scene::start();
    let [busy, operator] = scene.fleet();
    spend(&busy, SLIDING, 60).await;
    operator.pause(&SLIDING, "ann", Duration::from_secs(60)).await.unwrap();
    pass(500).await;
    assert_eq!(spend(&busy, SLIDING, 5).await, 0);

    // The units that were prefetched before the reset are not credited after it.
    spend(&busy, MONTHLY, 60).await;
    operator.reset(&MONTHLY, "ann").await.unwrap();
    assert!(operator.check(&MONTHLY, "ann").cost(1990).await.is_allowed());
    pass(500).await;
    assert_eq!(spend(&busy, MONTHLY, 20).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_changed_quota_applies_at_once_and_keeps_what_was_used() {
    let scene = Scene::start();
    let [busy, other] = scene.fleet();
    spend(&busy, SLIDING, 200).await;
    let lowered = |count| busy.check(&SLIDING, "ann").quota(Quota::new(count));
    assert!(!lowered(200).await.is_allowed() && lowered(201).await.is_allowed());

    spend(&busy, MONTHLY, 60).await;
    let end = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + 86_400);
    let quota = Quota::new(2000).until(end);
    assert!(other.check(&MONTHLY, "ann").quota(quota).await.is_allowed());
    pass(RETURN).await;
    assert_eq!(other.peek(&MONTHLY, "ann").quota(quota).await.unwrap().used(), Some(61));
}

#[tokio::test(start_paused = true)]
async fn refunds_and_settlements_stay_in_the_instance() {
    let scene = Scene::start();
    let [limiter] = scene.fleet();
    for actual in [0, 2, 7].into_iter().cycle().take(300) {
        limiter.check(&SLIDING, "ann").estimate(4).await.settle(actual).await;
    }
    assert!(scene.calls() < 60, "{} calls", scene.calls());
    assert_eq!(used(&limiter, SLIDING).await, 900);
}

#[tokio::test(start_paused = true)]
async fn an_outage_starts_from_what_was_spent_and_the_rest_is_returned_after_it() {
    let scene = Scene::start();
    let (link, builder) = scene.linked();
    let limiter = builder.build().unwrap();
    spend(&limiter, SLIDING, 300).await;
    link.set(Some(Fault::Outage));
    pass(600).await;
    assert_eq!(spend(&limiter, SLIDING, 2000).await, 1700);
    link.set(None);
    pass(2000).await;
    assert_eq!(used(&limiter, SLIDING).await, 300);
}

#[tokio::test(start_paused = true)]
async fn a_large_cost_finds_room_although_another_instance_keeps_prefetching() {
    let scene = Scene::start();
    let [busy, other] = scene.fleet();
    let steady = async {
        for _ in 0..12 {
            spend(&busy, SLIDING, 10).await;
            pass(100).await;
        }
    };
    let large = async {
        pass(1100).await;
        other.check(&SLIDING, "ann").cost(1879).await
    };
    assert!(futures_util::future::join(steady, large).await.1.is_allowed());
}

#[tokio::test(start_paused = true)]
async fn prefetched_units_neither_lengthen_a_wait_nor_refuse_a_smaller_plan() {
    static PLANNED: Limit =
        limit!(100, per = "1h", plans(pro = 2000), name = "ahead-plans", crate = crate);
    static BRIEF: Limit = limit!(1, per = "3s", name = "ahead-brief", crate = crate);
    let scene = Scene::start();
    let [busy, other] = scene.fleet();
    for _ in 0..30 {
        assert!(busy.check(&PLANNED, Caller::new("ann").plan("pro")).await.is_allowed());
    }
    assert!(other.check(&PLANNED, Caller::new("ann")).cost(70).await.is_allowed());

    spend(&busy, MONTHLY, 60).await;
    spend(&busy, BRIEF, 1).await;
    let stacked = other.check(&MONTHLY, "ann").cost(1940).and(&BRIEF, "ann").await;
    assert!(stacked.retry_after().is_some_and(|wait| wait < Duration::from_secs(3)));

    spend(&busy, SLIDING, 60).await;
    let (start, patience) = (scene.clock.now(), Duration::from_secs(7200));
    let waiters =
        (0..194).map(|_| other.check(&SLIDING, "ann").cost(10).wait_up_to(patience).into_future());
    assert!(join_all(waiters).await.iter().all(Decision::is_allowed));
    assert!(scene.clock.now() - start < 1000);
}

#[tokio::test(start_paused = true)]
async fn a_late_settlement_tells_exact_figures_too() {
    static SHARED: Limit =
        limit!(2000, per = "1h", key = "global", name = "ahead-late", crate = crate);
    #[rate_limit(use = SHARED, cost = 30, crate = crate)]
    async fn slow(limiter: RateLimiter, charge: Charge) {
        for _ in 0..60 {
            assert!(limiter.check(&SHARED, ()).await.is_allowed());
        }
        charge.settle(10).await;
    }
    let scene = Scene::start();
    let [limiter] = scene.fleet();
    let request = Request::get("/").body(Body::empty()).unwrap();
    let response =
        Router::new().route("/", get(slow)).layer(limiter).oneshot(request).await.unwrap();
    assert_eq!(response.headers()["x-ratelimit-remaining"], "1930");
}
