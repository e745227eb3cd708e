//! What passes during an outage is counted afterwards.

use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_runtime::{Charge, FaultSwitch, Limit, RateLimiter, limit, rate_limit};
use ratelimit_tests::Redis;

use crate::support::logs::Logs;
use crate::support::{App, pass, within};

static MONTHLY: Limit = limit!(1000, per = "calendar month", name = "through-outages");

fn cut_off(routes: Router) -> (App, FaultSwitch) {
    let switch = FaultSwitch::new();
    switch.fail();
    (App::new(RateLimiter::with_fault_switch(&switch), routes), switch)
}

async fn used(limiter: &RateLimiter, limit: Limit, client: impl ratelimit_runtime::ToKey) -> u64 {
    limiter.peek(&limit, client).await.unwrap().used().unwrap()
}

#[tokio::test]
async fn an_idle_instance_tells_a_real_redis_once() {
    let mut redis = Redis::stopped(&[]);
    let [busy, other] = [(); 2].map(|()| App::sharing(&redis.url(), Router::new()).limiter);
    for client in (0..2000).chain([7, 7]) {
        assert!(busy.check(&MONTHLY, client).cost(3).await.is_allowed());
    }
    redis.restart();
    within(5, "Redis is back", async || other.health().is_healthy()).await;
    let counters = || redis.keys().iter().filter(|key| key.contains("through-outages")).count();
    within(2, "all are counted", async || counters() == 2000).await;
    busy.shutdown().await;
    assert_eq!([used(&other, MONTHLY, 0).await, used(&other, MONTHLY, 7).await], [3, 9]);
}

#[tokio::test(start_paused = true)]
async fn only_what_requests_came_to_cost_is_added() {
    #[rate_limit(1000, per = "1h", cost = 100, charge_on = "2xx", name = "settled-alone")]
    async fn metered(
        Path((status, actual, seconds)): Path<(u16, u16, u64)>,
        charge: Charge,
    ) -> StatusCode {
        pass(seconds * 1000).await;
        charge.settle(actual).await;
        StatusCode::from_u16(status).unwrap()
    }
    let (app, switch) = cut_off(Router::new().route("/{status}/{actual}/{seconds}", get(metered)));
    let open =
        ["/200/1/9", "/200/120/9", "/500/120/9"].map(|path| tokio::spawn(app.get(path).open()));
    for path in ["/200/7/1", "/200/150/1", "/500/50/1"] {
        app.get(path).send().await;
    }
    switch.recover();
    assert_eq!(app.left("settled-alone").await, 1000 - 7 - 150);
    futures_util::future::try_join_all(open).await.unwrap();
    assert_eq!(app.left("settled-alone").await, 1000 - 7 - 150 - 1 - 120);
}

#[tokio::test(start_paused = true)]
async fn a_direct_call_that_is_refunded_after_all_costs_nothing() {
    let (App { limiter, .. }, switch) = cut_off(Router::new());
    let settled = async |client| {
        let decision = limiter.check(&MONTHLY, client).estimate(50).await;
        decision.settle(20).await;
        decision
    };
    let decisions = [settled(0).await, settled(1).await, settled(2).await];
    decisions[1].refund().await;
    switch.recover();
    assert_eq!(used(&limiter, MONTHLY, 2).await, 20);
    decisions[2].refund().await;
    for (client, expected) in [(0, 20), (1, 0), (2, 0)] {
        assert_eq!(used(&limiter, MONTHLY, client).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn units_keep_their_expiry() {
    static SLIDING: Limit = limit!(9, per = "1m");
    static LARGE: Limit = limit!(9000, per = "1m");
    static FIXED: Limit = limit!(9, per = "1m", algo = "fixed");
    for (limit, expected) in [(SLIDING, [6, 4, 0]), (LARGE, [6, 4, 0]), (FIXED, [4, 4, 0])] {
        let (App { limiter, .. }, switch) = cut_off(Router::new());
        for (cost, pause) in [(1, 40_000), (2, 30_000), (4, 10_000)] {
            assert!(limiter.check(&limit, "ann").cost(cost).await.is_allowed());
            pass(pause).await;
        }
        switch.recover();
        for (units, pause) in expected.into_iter().zip([21_000, 30_000, 0]) {
            assert_eq!(used(&limiter, limit, "ann").await, units, "{limit}");
            pass(pause).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn buckets_and_limits_that_ban_or_reset_get_nothing() {
    static BUCKET: Limit = limit!(2, per = "1h", algo = "token_bucket");
    static BANNING: Limit = limit!(2, per = "1h", ban = "1d");
    static RESETTING: Limit = limit!(2, per = "1h", key = "user", reset_on = "2xx");
    for limit in [BUCKET, BANNING, RESETTING] {
        let (App { limiter, .. }, switch) = cut_off(Router::new());
        assert!(limiter.check(&limit, "ann").cost(2).await.is_allowed());
        switch.recover();
        pass(3000).await;
        assert!(limiter.check(&limit, "ann").cost(2).await.is_allowed(), "{limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_past_the_cap_is_logged_and_costs_another_limit_nothing() {
    let flooded = Limit::builder("flooded", 5, Duration::from_secs(3600)).build().unwrap();
    let (logs, switch) = (Logs::capture(), FaultSwitch::new());
    let limiter = RateLimiter::with_fault_switch(&switch).max_memory(4_000_000).build().unwrap();
    switch.fail();
    for client in 0..4000 {
        let limit = if client < 50 { MONTHLY } else { flooded };
        assert!(limiter.check(&limit, client).await.is_allowed());
    }
    switch.recover();
    assert_eq!(logs.count("some is dropped; raise `max_memory`"), 1);
    for client in 0..50 {
        assert_eq!(used(&limiter, MONTHLY, client).await, 1);
    }
}
