//! What a fleet can see of prefetching: the figures, the waits and how soon changes take effect.
//!
//! Many of these run twice: under an ordinary limit, which must not be prefetched, and under a large one.

use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use axum::routing::get;
use futures_util::future::{join, join_all};
use ratelimit_tests::Redis;
use tower::ServiceExt;

use super::network::{Fault, Link};
use super::pass;
use super::scene::{CLIENT, Scene, used};
use crate::{Caller, Charge, Decision, Limit, Override, Quota, RateLimiter, limit, rate_limit};

static SMALL: Limit = limit!(200, per = "1m", name = "ahead-small", crate = crate);
static SLIDING: Limit = limit!(10_000, per = "1m", name = "ahead-sliding", crate = crate);
static FIXED: Limit =
    limit!(10_000, per = "1h", algo = "fixed", name = "ahead-fixed", crate = crate);
static HUGE: Limit = limit!(100_000_000, per = "1h", name = "ahead-huge", crate = crate);
static MONTHLY: Limit =
    limit!(1_000_000, per = "calendar month", name = "ahead-month", crate = crate);

/// The milliseconds after which a quiet instance has returned a prefetch.
const RETURN: u64 = 1000;

fn start() -> (Redis, Scene) {
    let redis = Redis::start();
    let scene = Scene::on(&redis);
    (redis, scene)
}

fn assert_only_a_large_limit_was_prefetched(scene: &Scene, limit: Limit) {
    assert_eq!(scene.prefetched() > 0, limit.count() >= 10_000, "{limit}");
}

#[tokio::test(start_paused = true)]
async fn one_instance_tells_exact_figures_and_seldom_asks_until_near_the_cap() {
    let (_redis, scene) = start();
    let [limiter] = scene.fleet().await;
    for limit in [SLIDING, FIXED] {
        let before = scene.calls();
        for spent in 1..=7000 {
            assert_eq!(limiter.check(&limit, CLIENT).await.remaining(), 10_000 - spent);
        }
        assert!(scene.calls() - before < 70, "{} calls", scene.calls() - before);
        assert_eq!(limiter.check(&limit, CLIENT).cost(2000).await.remaining(), 1000);
        assert_eq!(used(&limiter, limit).await, 9000);
        pass(RETURN).await;
        assert_eq!((scene.spend(&limiter, limit, 50).await, scene.prefetched()), (50, 0));
        let (refusal, wait) = scene.time(limiter.check(&limit, CLIENT).cost(951)).await;
        assert!(!refusal.is_allowed() && wait < 10, "a real refusal waits for nobody");
    }
}

#[tokio::test(start_paused = true)]
async fn only_cheap_requests_under_a_large_count_and_a_short_window_are_prefetched() {
    let (_redis, scene) = start();
    let ([on], off) =
        (scene.fleet().await, scene.instance(|builder| builder.prefetch(false)).await);
    let serverless = scene.instance(|builder| builder.serverless(true)).await;
    on.set_override(Override::of(&SMALL).client("raised").count(1_000_000)).await.unwrap();
    let large = Quota::new(1_000_000);
    let end = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_600);
    let ban = limit!(10_000, per = "1h", ban = "1h", name = "ahead-ban", crate = crate);
    let bucket =
        limit!(10_000, per = "1h", algo = "token_bucket", name = "ahead-bucket", crate = crate);
    let long = limit!(10_000, per = "61m", name = "ahead-long", crate = crate);
    let short = limit!(9999, per = "1h", name = "ahead-short", crate = crate);
    for number in 0..12 {
        for _ in 0..30 {
            let check = match number {
                0 => off.check(&SLIDING, CLIENT),
                1 => serverless.check(&SLIDING, CLIENT),
                2 => on.check(&ban, CLIENT),
                3 => on.check(&bucket, CLIENT),
                4 => on.check(&long, CLIENT),
                5 => on.check(&short, CLIENT),
                6 => on.check(&MONTHLY, CLIENT),
                7 => on.check(&SMALL, "raised"),
                8 => on.check(&SMALL, CLIENT).quota(large),
                9 => on.check(&FIXED, "ends").quota(large.until(end)),
                10 => on.check(&FIXED, "daily").quota(large.per(Duration::from_secs(86_400))),
                _ => on.check(&FIXED, CLIENT).cost(2),
            };
            assert!(scene.time(check).await.0.is_allowed());
        }
        assert_eq!(scene.prefetched(), 0, "case {number}");
    }
    let before = scene.calls();
    assert!(!on.check(&SMALL, CLIENT).cost(200).await.is_allowed());
    assert_eq!(scene.calls() - before, 1, "an ordinary refusal is one round trip");
}

#[tokio::test(start_paused = true)]
async fn a_monthly_quota_only_falls_and_loses_nothing_to_instances_that_are_killed() {
    let (_redis, scene) = start();
    let fleet: [_; 3] = scene.fleet().await;
    for (limiter, spent) in fleet.iter().cycle().zip(1..=1500) {
        assert_eq!(limiter.check(&MONTHLY, CLIENT).await.remaining(), 1_000_000 - spent);
    }
    scene.each_link(|link| link.set(Some(Fault::Outage)));
    assert_eq!(used(&scene.instance(|builder| builder).await, MONTHLY).await, 1500);
}

#[tokio::test(start_paused = true)]
async fn the_whole_count_in_turn_over_many_instances_never_stalls() {
    for (limit, instances) in [(SMALL, 8), (SLIDING, 8), (SLIDING, 16)] {
        let (_redis, scene) = start();
        let fleet = scene.instances(instances, true).await;
        scene.each_link(Link::make_instant);
        for (limiter, _) in fleet.iter().cycle().zip(0..limit.count()) {
            let (decision, wait) = scene.time(limiter.check(&limit, CLIENT)).await;
            assert!(decision.is_allowed() && wait < 5, "{decision:?} after {wait} ms");
        }
        assert_only_a_large_limit_was_prefetched(&scene, limit);
    }
}

#[tokio::test(start_paused = true)]
async fn exactly_the_count_in_each_fixed_window_gets_no_429() {
    let (_redis, scene) = start();
    let [busy, other] = scene.fleet().await;
    for limit in [
        limit!(200, per = "5s", algo = "fixed", name = "ahead-turn", crate = crate),
        limit!(10_000, per = "5s", algo = "fixed", name = "ahead-turn-large", crate = crate),
    ] {
        // The rest comes ever closer to the window's end.
        for before_the_end in [2000, 400, 300, 200, 100, 60] {
            let opened = scene.clock.now();
            assert_eq!(scene.spend(&other, limit, 1).await, 1);
            pass(5000 - before_the_end).await;
            assert_eq!(scene.spend(&busy, limit, 19).await, 19);
            assert!(other.check(&limit, CLIENT).cost(limit.count() - 20).await.is_allowed());
            assert!(scene.clock.now() < opened + 5000, "it has spilt into the next window");
            pass(opened + 5005 - scene.clock.now()).await;
        }
        assert_only_a_large_limit_was_prefetched(&scene, limit);
    }
}

#[tokio::test(start_paused = true)]
async fn short_windows_admit_as_much_and_as_quickly_as_without_prefetch() {
    // Each with the requests in ten milliseconds, for how long they come, and how many must pass.
    for (limit, rate, lasts, passing) in [
        (
            limit!(200, per = "100ms", algo = "fixed", name = "ahead-a", crate = crate),
            80,
            490,
            1000,
        ),
        (limit!(1000, per = "1s", name = "ahead-b", crate = crate), 9, 2000, 1800),
        (
            limit!(10_000, per = "1s", algo = "fixed", name = "ahead-c", crate = crate),
            400,
            300,
            10_000,
        ),
        (limit!(10_000, per = "1s", name = "ahead-d", crate = crate), 97, 1300, 12_610),
    ] {
        let (_redis, scene) = start();
        let fleet: [_; 16] = scene.fleet().await;
        let send = async |number: u64| {
            pass(number * 10 / rate).await;
            scene.time(fleet[usize::try_from(number % 16).unwrap()].check(&limit, CLIENT)).await
        };
        let answers = join_all((0..rate * lasts / 10).map(send)).await;
        let passed = answers.iter().filter(|(decision, _)| decision.is_allowed()).count();
        assert_eq!(passed, passing, "{limit}");
        assert!(answers.iter().all(|(decision, wait)| !decision.is_unavailable() && *wait < 100));
        assert_only_a_large_limit_was_prefetched(&scene, limit);
    }
}

#[tokio::test(start_paused = true)]
async fn clients_that_use_exactly_their_count_get_no_503_however_far_redis_is() {
    for (limit, clients, distance) in [(SMALL, 1, 150), (SLIDING, 1, 150), (SLIDING, 20, 0)] {
        let (_redis, scene) = start();
        let [busy, other] = scene.fleet().await;
        scene.each_link(|link| link.set_pace(distance, 0));
        let client = async |client: u32| {
            for _ in 0..4 {
                let calls = join_all((0..6).map(|_| scene.time(busy.check(&limit, client)))).await;
                assert!(calls.iter().all(|(decision, _)| decision.is_allowed()));
            }
            let dear = other.check(&limit, client).cost(limit.count() - 200).into_future();
            let burst = (24..200).map(|_| other.check(&limit, client).into_future());
            let decisions = join_all(std::iter::once(dear).chain(burst)).await;
            assert!(decisions.iter().all(Decision::is_allowed), "{decisions:?}");
        };
        join_all((0..clients).map(client)).await;
        assert_only_a_large_limit_was_prefetched(&scene, limit);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_gives_no_429_to_requests_that_fit() {
    for (limit, deadline) in [(SMALL, 250), (SLIDING, 250), (SLIDING, 2000)] {
        let (_redis, scene) = start();
        let instance =
            || scene.instance(|builder| builder.deadline(Duration::from_millis(deadline)));
        let (busy, other) = (instance().await, instance().await);
        scene.spend(&busy, limit, 20).await;
        assert_only_a_large_limit_was_prefetched(&scene, limit);
        // Five more fit, for which a large limit needs the prefetched units back.
        let rest = limit.count() - used(&other, limit).await.max(25);
        assert!(other.check(&limit, CLIENT).cost(rest).await.is_allowed());
        let stall = async {
            pass(400).await;
            scene.each_link(|link| link.set(Some(Fault::Stall)));
            pass(500).await;
            scene.each_link(|link| link.set(None));
        };
        let calls = join_all((0..5).map(|_| other.check(&limit, CLIENT).into_future()));
        let decisions = join(stall, calls).await.1;
        assert!(
            decisions.iter().all(|decision| decision.is_allowed() || decision.is_unavailable())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_prefetch_is_sized_by_what_was_kept() {
    let (_redis, scene) = start();
    let [busy, other] = scene.fleet().await;
    scene.each_link(Link::make_instant);
    for limit in [limit!(1_000_000, per = "1d", name = "ahead-day", crate = crate), HUGE] {
        let is_large = limit == HUGE;
        scene.spend(&busy, limit, 50).await;
        assert_eq!(scene.prefetched() > 0, is_large);
        assert!(!busy.check(&limit, CLIENT).cost(limit.count() + 1).await.is_allowed());
        scene.spend(&busy, limit, 3).await;
        assert!((53..=106).contains(&used(&other, limit).await));

        scene.prefetched();
        for calls in 1..=if is_large { 1000 } else { 20 } {
            scene.time(busy.check(&limit, "bo").estimate(4000)).await.0.settle(50).await;
            if calls % 20 == 0 {
                let charged = other.peek(&limit, "bo").await.unwrap().used().unwrap();
                assert!(charged <= 2 * 50 * calls, "{charged} after {calls} calls");
            }
        }
        assert_eq!(scene.prefetched() > 0, is_large);
    }
}

#[tokio::test(start_paused = true)]
async fn settlements_stay_in_the_instance_and_every_figure_is_exact() {
    #[rate_limit(20_000, per = "1h", key = "global", cost = 10, name = "ahead-dearer", crate = crate)]
    async fn ordinary(charge: Charge) {
        charge.settle(25).await;
    }
    #[rate_limit(1_000_000, per = "1h", key = "global", cost = 10, name = "ahead-dearer-large", crate = crate)]
    async fn large(charge: Charge) {
        charge.settle(25).await;
    }
    let (_redis, scene) = start();
    let [limiter] = scene.fleet().await;
    for (route, count, most_calls) in [(get(ordinary), 20_000, 600), (get(large), 1_000_000, 60)] {
        let (app, before) = (Router::new().route("/", route).layer(limiter.clone()), scene.calls());
        for requests in 1..=300 {
            let response = app.clone().oneshot(Request::new(Body::empty())).await.unwrap();
            assert_eq!(
                response.headers()["x-ratelimit-remaining"],
                (count - 25 * requests).to_string()
            );
            pass(requests % 7).await;
        }
        assert!(scene.calls() - before <= most_calls, "{} calls", scene.calls() - before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_count_that_drops_is_not_refused_for_our_own_prefetch() {
    static ORDINARY: Limit = limit!(100, per = "1h", name = "ahead-drops", crate = crate);
    static PLANNED: Limit =
        limit!(100, per = "1h", plans(pro = 20_000), name = "ahead-plans", crate = crate);
    let (_redis, scene) = start();
    let [busy, other] = scene.fleet().await;
    for (limit, client, next) in
        [(ORDINARY, "a", &busy), (PLANNED, "a", &busy), (PLANNED, "b", &other)]
    {
        for _ in 0..98 {
            scene
                .time(busy.check(&limit, Caller::new(client)).quota(Quota::new(50_000)))
                .await
                .0
                .used()
                .unwrap();
        }
        assert_eq!(scene.prefetched() > 0, limit == PLANNED);
        assert_eq!(next.check(&limit, Caller::new(client)).await.remaining(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn only_as_many_wait_as_the_prefetched_units_can_serve() {
    static BRIEF: Limit = limit!(1, per = "3s", name = "ahead-brief", crate = crate);
    for limit in [SMALL, SLIDING] {
        let (_redis, scene) = start();
        let [busy, other] = scene.fleet().await;
        assert_eq!(scene.spend(&other, BRIEF, 1).await, 1);
        scene.spend(&busy, limit, 20).await;
        let unspent = used(&other, limit).await - 20;
        assert_only_a_large_limit_was_prefetched(&scene, limit);
        assert!(other.check(&limit, CLIENT).cost(limit.count() - 20 - unspent).await.is_allowed());

        let patience = Duration::from_millis(20);
        let (decision, wait) = scene.time(other.check(&limit, CLIENT).wait_up_to(patience)).await;
        assert!(!decision.is_allowed() && wait <= 30, "{wait} ms");
        let (decision, wait) = scene.time(other.check(&limit, CLIENT).and(&BRIEF, CLIENT)).await;
        assert!(!decision.is_allowed() && wait <= 10, "{wait} ms");
        assert_eq!(decision.retry_after().unwrap().as_secs() < 3, unspent > 0);

        let before = scene.calls();
        let flood = join_all((0..2000).map(|_| scene.time(other.check(&limit, CLIENT)))).await;
        let count = |which: fn(&(Decision, u64)) -> bool| {
            flood.iter().filter(|it| which(it)).count() as u64
        };
        assert_eq!(count(|(decision, _)| decision.is_allowed()), unspent);
        assert_eq!(count(|(decision, _)| decision.is_unavailable()), 0);
        // Nobody can tell which of the prefetched units are spent, so all of them count.
        assert!(count(|(_, wait)| *wait > 100) <= 20 * u64::from(unspent > 0));
        assert!(scene.calls() - before < 60, "{} calls", scene.calls() - before);
    }
}

#[tokio::test(start_paused = true)]
async fn an_attribute_and_a_direct_call_share_a_prefetch() {
    static SHARED: Limit =
        limit!(10_000, per = "1h", key = "global", name = "ahead-both", crate = crate);
    #[rate_limit(use = SHARED, crate = crate)]
    async fn both(limiter: RateLimiter) {
        assert!(limiter.check(&SHARED, ()).await.is_allowed());
    }
    let (_redis, scene) = start();
    let [limiter] = scene.fleet().await;
    let app = Router::new().route("/", get(both)).layer(limiter);
    for _ in 0..200 {
        assert_eq!(app.clone().oneshot(Request::new(Body::empty())).await.unwrap().status(), 200);
    }
    assert!(scene.calls() < 30, "{} calls", scene.calls());
}

#[tokio::test(start_paused = true)]
async fn a_quiet_instance_gives_its_units_back_and_so_does_one_that_shuts_down() {
    let (_redis, scene) = start();
    let [busy, other] = scene.fleet().await;
    scene.spend(&busy, SLIDING, 40).await;
    assert!((41..=80).contains(&used(&other, SLIDING).await), "it holds up to its recent use");
    pass(RETURN).await;
    assert_eq!(used(&other, SLIDING).await, 40);

    scene.spend(&busy, FIXED, 40).await;
    busy.shutdown().await;
    assert_eq!(used(&other, FIXED).await, 40);
    scene.spend(&busy, HUGE, 40).await;
    assert_eq!(used(&busy, HUGE).await, 40, "its own peek is exact at once");
}

#[tokio::test(start_paused = true)]
async fn a_whole_fresh_limit_passes_at_once_on_sixteen_instances_that_hold_prefetches() {
    let (_redis, scene) = start();
    let fleet: [_; 16] = scene.fleet().await;
    for limit in [SLIDING, FIXED] {
        join_all(fleet.iter().map(|limiter| scene.spend(limiter, limit, 20))).await;
        assert!(scene.prefetched() > 0);
        assert!(fleet[0].check(&limit, CLIENT).cost(8000).await.is_allowed());
        // Half of them go quiet, with units in hand.
        let burst = fleet[..8].iter().cycle().take(2000 - 16 * 20 + 50);
        let sent = scene.clock.now();
        let decisions =
            join_all(burst.map(|limiter| limiter.check(&limit, CLIENT).into_future())).await;
        let admitted = decisions.iter().filter(|decision| decision.is_allowed()).count();
        assert_eq!(admitted, 2000 - 16 * 20);
        assert!(!decisions.iter().any(Decision::is_unavailable));
        assert!(scene.clock.now() - sent < 1000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_and_a_reset_reach_another_instance_in_half_a_second() {
    let (_redis, scene) = start();
    let [busy, operator] = scene.fleet().await;
    scene.spend(&busy, SLIDING, 40).await;
    operator.pause(&SLIDING, CLIENT, Duration::from_secs(60)).await.unwrap();
    pass(500).await;
    assert_eq!(scene.spend(&busy, SLIDING, 5).await, 0);

    // The units that were prefetched before the reset are not credited after it.
    scene.spend(&busy, FIXED, 40).await;
    operator.reset(&FIXED, CLIENT).await.unwrap();
    assert!(operator.check(&FIXED, CLIENT).cost(9990).await.is_allowed());
    pass(500).await;
    assert_eq!(scene.spend(&busy, FIXED, 20).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_changed_quota_applies_at_once_and_keeps_what_was_used() {
    let (_redis, scene) = start();
    let [busy, other] = scene.fleet().await;
    scene.spend(&busy, SLIDING, 200).await;
    let lowered = |count| busy.check(&SLIDING, CLIENT).quota(Quota::new(count));
    assert!(!lowered(200).await.is_allowed() && lowered(201).await.is_allowed());

    scene.spend(&busy, FIXED, 40).await;
    let end = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + 86_400);
    let quota = Quota::new(2000).until(end);
    assert!(other.check(&FIXED, CLIENT).quota(quota).await.is_allowed());
    pass(RETURN).await;
    assert_eq!(other.peek(&FIXED, CLIENT).quota(quota).await.unwrap().used(), Some(41));
}

#[tokio::test(start_paused = true)]
async fn an_outage_starts_from_what_was_spent_and_the_rest_is_returned_after_it() {
    let (_redis, scene) = start();
    let [limiter] = scene.fleet().await;
    scene.spend(&limiter, SLIDING, 300).await;
    scene.each_link(|link| link.set(Some(Fault::Outage)));
    pass(600).await;
    assert_eq!(limiter.check(&SLIDING, CLIENT).await.remaining(), 9699);
    scene.each_link(|link| link.set(None));
    pass(2000).await;
    assert_eq!(used(&limiter, SLIDING).await, 301);
}

#[tokio::test(start_paused = true)]
async fn a_large_cost_and_a_queue_find_room_although_another_instance_keeps_prefetching() {
    let (_redis, scene) = start();
    let [busy, other] = scene.fleet().await;
    let steady = async {
        for _ in 0..12 {
            scene.spend(&busy, SLIDING, 10).await;
            pass(100).await;
        }
    };
    let large = async {
        pass(1100).await;
        other.check(&SLIDING, CLIENT).cost(9879).await
    };
    assert!(join(steady, large).await.1.is_allowed());

    scene.spend(&busy, FIXED, 40).await;
    let (start, patience) = (scene.clock.now(), Duration::from_secs(7200));
    let waiters =
        (0..166).map(|_| other.check(&FIXED, CLIENT).cost(60).wait_up_to(patience).into_future());
    assert!(join_all(waiters).await.iter().all(Decision::is_allowed));
    assert!(scene.clock.now() - start < 1000);
}

#[tokio::test(start_paused = true)]
async fn a_late_settlement_tells_exact_figures_too() {
    static SHARED: Limit =
        limit!(1_000_000, per = "1h", key = "global", name = "ahead-late", crate = crate);
    #[rate_limit(use = SHARED, cost = 30, crate = crate)]
    async fn slow(limiter: RateLimiter, charge: Charge) {
        for _ in 0..60 {
            assert!(limiter.check(&SHARED, ()).await.is_allowed());
        }
        charge.settle(10).await;
    }
    let (_redis, scene) = start();
    let [limiter] = scene.fleet().await;
    let response =
        Router::new().route("/", get(slow)).layer(limiter).oneshot(Request::new(Body::empty()));
    assert_eq!(response.await.unwrap().headers()["x-ratelimit-remaining"], "999930");
}

#[tokio::test(start_paused = true)]
async fn a_serverless_instance_that_is_frozen_after_its_response_has_freed_its_slot() {
    #[rate_limit(1, algo = "concurrent", key = "global", name = "frozen-slot", crate = crate)]
    async fn job(body: String) -> String {
        body
    }
    let (_redis, scene) = start();
    let other = scene.instance(|builder| builder).await;
    for body in ["", "a body, which holds the slot"].repeat(25) {
        let limiter = scene.instance(|builder| builder.serverless(true)).await;
        let response = Router::new()
            .route("/", get(job))
            .layer(limiter)
            .oneshot(Request::new(Body::from(body)));
        assert_eq!(
            axum::body::to_bytes(response.await.unwrap().into_body(), 99).await.unwrap(),
            body
        );
        scene.links.lock().pop().unwrap().set(Some(Fault::Stall));
        assert_eq!(other.peek("frozen-slot", ()).await.unwrap().used(), Some(0));
    }
}
