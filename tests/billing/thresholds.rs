//! `notify_at`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_runtime::{
    Builder, Caller, Charge, FaultSwitch, Limit, Quota, RateLimitLayer, RateLimiter, limit,
    rate_limit,
};
use ratelimit_tests::{Cluster, Redis};

use crate::support::logs::Logs;
use crate::support::{App, at_once, pass};

const DAY: Duration = Duration::from_secs(86_400);
static TOKENS: Limit = limit!(
    1000,
    per = "calendar month",
    key = "tenant",
    name = "tokens",
    notify_at = [100, 80, 120]
);

#[derive(Clone, Default)]
struct Inbox(Arc<Mutex<Vec<(u8, u64)>>>);

impl Inbox {
    fn app(&self, builder: Builder) -> App {
        #[rate_limit(use = TOKENS, cost = estimate)]
        async fn metered(Path((estimate, actual)): Path<(u64, u64)>, charge: Charge) {
            charge.settle(actual).await;
        }
        #[rate_limit(
            100,
            per = "calendar day",
            key = "tenant",
            cost = 10,
            charge_on = "2xx",
            notify_at = 50
        )]
        async fn failing(Path(status): Path<u16>, charge: Charge) -> StatusCode {
            charge.settle(60).await;
            StatusCode::from_u16(status).unwrap()
        }
        let routes = Router::new()
            .route("/{estimate}/{actual}", get(metered))
            .route("/{status}", get(failing));
        let inbox = self.clone();
        let builder = builder.deadline(Duration::from_secs(5)).on_threshold(move |event| {
            assert!(event.client() == "acme" && !format!("{event:?}").contains("acme"));
            inbox.0.lock().unwrap().push((event.percent(), event.used()));
        });
        App::new(builder, routes.route("/", get("").layer(RateLimitLayer::new(&TOKENS))))
    }

    /// What has been told since this was last asked.
    async fn take(&self, limiter: &RateLimiter) -> Vec<(u8, u64)> {
        limiter.shutdown().await;
        pass(1).await;
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn acme() -> Caller {
    Caller::new("ann").tenant("acme")
}

async fn on_both_stores(test: impl AsyncFn(App, Inbox)) {
    let redis = Redis::start();
    for builder in [RateLimiter::in_memory(), RateLimiter::redis(redis.url())] {
        let inbox = Inbox::default();
        test(inbox.app(builder), inbox).await;
    }
    assert!(redis.keys().iter().all(|key| redis.query::<i64>(&["PTTL", key]) != -1));
}

#[tokio::test]
async fn each_is_told_once_by_final_usage() {
    on_both_stores(async |app, inbox| {
        for (path, told) in [
            ("/1000/10", &[][..]),
            ("/100/1190", &[(80, 1200), (100, 1200), (120, 1200)]),
            ("/0/5", &[]),
            ("/500", &[]),
            ("/200", &[(50, 60)]),
        ] {
            app.get(path).with(acme()).send().await;
            assert_eq!(inbox.take(&app.limiter).await, told, "{path}");
        }
    })
    .await;
}

#[tokio::test]
async fn open_estimates_do_not_count_even_if_the_end_moves() {
    on_both_stores(async |App { limiter, .. }, inbox| {
        let until =
            |days| acme().quota("tokens", Quota::new(1000).until(SystemTime::now() + days * DAY));
        let open =
            limiter.check(&TOKENS, until(1)).estimate(500).and(&TOKENS, "other").cost(900).await;
        assert!(limiter.check(&TOKENS, until(2)).cost(400).await.is_allowed());
        assert_eq!(inbox.take(&limiter).await, []);
        open.refund().await;
        let open = limiter.check(&TOKENS, until(3)).estimate(500).await;
        assert_eq!(inbox.take(&limiter).await, []);
        drop(open);
        assert_eq!(inbox.take(&limiter).await, [(80, 900)]);
        assert!(limiter.check(&TOKENS, until(4)).await.is_allowed());
        assert_eq!(inbox.take(&limiter).await, []);
    })
    .await;
}

#[tokio::test]
async fn a_changed_count_starts_those_above_the_usage_afresh() {
    on_both_stores(async |App { limiter, .. }, inbox| {
        for (count, cost, told) in [
            (100, 95, &[(80, 95)][..]),
            // 80% of this is behind the client.
            (110, 1, &[]),
            (200, 1, &[]),
            // An instance that has yet to hear of the top-ups.
            (100, 1, &[]),
            (200, 62, &[(80, 160)]),
            // It is refused, and over its new count.
            (150, 1, &[(100, 160)]),
            (0, 1, &[]),
            (150, 1, &[]),
        ] {
            drop(limiter.check(&TOKENS, acme()).quota(Quota::new(count)).cost(cost).await);
            assert_eq!(inbox.take(&limiter).await, told, "{count} {cost}");
        }
    })
    .await;
}

#[tokio::test]
async fn percentages_leave_out_overage_and_a_settlement_goes_by_the_newest_count() {
    on_both_stores(async |App { limiter, .. }, inbox| {
        let check = |count| limiter.check(&TOKENS, acme()).quota(Quota::new(count).overage(1000));
        let open = check(100).estimate(10).await;
        assert!(check(200).await.is_allowed());
        open.settle(99).await;
        assert_eq!(inbox.take(&limiter).await, []);
        assert!(check(200).cost(110).await.is_allowed());
        assert_eq!(inbox.take(&limiter).await, [(80, 210), (100, 210)]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn each_period_is_told_anew_and_an_outage_afterwards() {
    let (inbox, switch) = (Inbox::default(), FaultSwitch::new());
    let limiter = inbox.app(RateLimiter::with_fault_switch(&switch)).limiter;
    assert!(limiter.check(&TOKENS, acme()).cost(800).await.is_allowed());
    assert_eq!(inbox.take(&limiter).await, [(80, 800)]);
    tokio::time::advance(31 * DAY).await;
    switch.fail();
    assert!(limiter.check(&TOKENS, acme()).cost(900).await.is_allowed());
    assert_eq!(inbox.take(&limiter).await, []);
    switch.recover();
    assert_eq!(limiter.peek(&TOKENS, acme()).await.unwrap().used(), Some(900));
    assert_eq!(inbox.take(&limiter).await, [(80, 900)]);
}

#[tokio::test]
async fn usage_from_an_outage_goes_by_a_top_up_that_redis_has_not_seen() {
    let (inbox, switch) = (Inbox::default(), FaultSwitch::new());
    let limiter = inbox.app(RateLimiter::with_fault_switch(&switch)).limiter;
    let check = |count, cost| limiter.check(&TOKENS, acme()).quota(Quota::new(count)).cost(cost);
    assert!(check(100, 70).await.is_allowed());
    switch.fail();
    for (count, cost) in [(100, 1), (100, 1), (200, 20), (100, 1)] {
        assert!(check(count, cost).await.is_allowed());
    }
    switch.recover();
    assert_eq!(limiter.peek(&TOKENS, acme()).await.unwrap().used(), Some(93));
    assert_eq!(inbox.take(&limiter).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_instance_of_a_fleet_tells_each() {
    let (redis, cluster) = (Redis::start(), Cluster::start());
    for url in [redis.url(), cluster.url()] {
        let inbox = Inbox::default();
        let apps = [(); 4].map(|()| inbox.app(RateLimiter::redis(&url)));
        let calls = apps.iter().cycle().take(1100).map(|app| app.get("/").with(acme()));
        assert_eq!(at_once(calls).await, [(200, 1000), (429, 100)]);
        let mut told = Vec::new();
        for app in &apps {
            told.extend(inbox.take(&app.limiter).await.into_iter().map(|(percent, _)| percent));
        }
        ratelimit_tests::wait_until("both are told", || {
            told.len() + inbox.0.lock().unwrap().len() >= 2
        });
        told.extend(inbox.take(&apps[0].limiter).await.into_iter().map(|(percent, _)| percent));
        told.sort_unstable();
        assert_eq!(told, [80, 100]);
    }
}

#[tokio::test]
async fn a_final_charge_takes_a_second_call_only_when_it_crosses_one() {
    let (redis, inbox) = (Redis::start(), Inbox::default());
    let limiter = inbox.app(RateLimiter::redis(redis.url())).limiter;
    let large = Quota::new(1_000_000).per(Duration::from_secs(3600));
    assert!(limiter.check(&TOKENS, acme()).quota(large).await.is_allowed());
    for (cost, calls, told) in [(799_998, 1, &[][..]), (1, 2, &[(80, 800_000)]), (1, 1, &[])] {
        redis.run(&["CONFIG", "RESETSTAT"]);
        assert!(limiter.check(&TOKENS, acme()).quota(large).cost(cost).await.is_allowed());
        assert_eq!(inbox.take(&limiter).await, told);
        assert_eq!(redis.calls("evalsha"), calls);
    }
}

#[tokio::test]
async fn a_missing_hook_and_one_that_panics_are_named() {
    let logs = Logs::capture();
    let limiter = RateLimiter::in_memory().build().unwrap();
    assert!(
        limiter.make_service(Router::new()).unwrap_err().to_string().contains("`.on_threshold(…)`")
    );
    assert!(limiter.check(&TOKENS, acme()).await.is_allowed());
    assert_eq!(logs.count("`.on_threshold(…)`"), 1);

    let limiter =
        RateLimiter::in_memory().on_threshold(|event| panic!("{}", event.limit())).build().unwrap();
    assert!(limiter.make_service(Router::new()).is_ok());
    assert!(limiter.check(&TOKENS, acme()).cost(900).await.is_allowed());
    assert_eq!(logs.count("hook panicked"), 1);
}
