//! Prefetching on real servers and clocks. The runtime's simulation has its rules and timing.

use std::sync::LazyLock;

use axum::Router;
use axum::routing::get;
use ratelimit_runtime::{Builder, Limit, RateLimiter, limit, rate_limit};
use ratelimit_tests::{Cluster, Redis};
use tokio::runtime::Runtime;

use crate::support::{App, address, at_once, in_another_process};

static LARGE: Limit = limit!(10_000, per = "1h", name = "large");

#[tokio::test(flavor = "multi_thread")]
async fn sixteen_instances_admit_a_whole_fresh_limit_and_no_more() {
    #[rate_limit(use = LARGE)]
    async fn large() {}
    let redis = Redis::start();
    let apps = [(); 16].map(|()| App::sharing(&redis.url(), Router::new().route("/", get(large))));
    let calls =
        |client, count| apps.iter().cycle().take(count).map(move |app| app.get("/").client(client));
    assert_eq!(at_once(calls(1, 10_000)).await, [(200, 10_000)]);
    assert_eq!(at_once(calls(1, 100)).await, [(429, 100)]);

    for app in &apps {
        assert_eq!(app.get("/").client(2).times().await, [200; 25]);
    }
    assert!(apps[0].limiter.check(&LARGE, address(2)).cost(8000).await.is_allowed());
    assert_eq!(at_once(calls(2, 2000)).await, [(200, 1600), (429, 400)]);
}

#[tokio::test]
async fn a_busy_global_limit_adds_no_round_trip_on_a_cluster() {
    #[rate_limit(5, per = "1h", name = "each-client")]
    #[rate_limit(1_000_000, per = "1h", key = "global", name = "all-clients")]
    async fn stacked() {}
    let cluster = Cluster::start();
    let app = App::sharing(&cluster.url(), Router::new().route("/", get(stacked)));
    for client in 0..500 {
        assert_eq!(app.get("/").client(client).status().await, 200);
    }
    let calls: u64 = cluster.nodes.iter().map(|node| node.calls("evalsha")).sum();
    assert!(calls < 750, "{calls} calls");
    assert_eq!(app.get("/").client(0).times().await, [200, 200, 200, 200, 429, 429]);
    assert_eq!(app.limiter.peek("all-clients", ()).await.unwrap().used(), Some(504));
}

#[test]
fn a_process_that_ends_returns_its_prefetches() {
    static LIMITER: LazyLock<RateLimiter> = LazyLock::new(|| {
        RateLimiter::redis(std::env::var("TEST_ARGUMENT").unwrap()).build().unwrap()
    });
    async fn spend(limiter: &RateLimiter, client: &str) {
        for _ in 0..60 {
            assert!(limiter.check(&LARGE, client).await.is_allowed());
        }
    }
    if let Ok(url) = std::env::var("TEST_ARGUMENT") {
        let main = || {
            Runtime::new().unwrap().block_on(async {
                spend(&RateLimiter::redis(url).build().unwrap(), "dropped").await;
                spend(&LIMITER, "static").await;
            });
        };
        std::thread::spawn(main).join().unwrap();
        std::process::exit(0);
    }
    let redis = Redis::start();
    in_another_process("ends_returns_its_prefetches", &redis.url());
    assert_eq!(redis.keys().len(), 2, "{:?}", redis.keys());
    let limiter = RateLimiter::redis(redis.url()).build().unwrap();
    for client in ["dropped", "static"] {
        let peek = Runtime::new().unwrap().block_on(limiter.peek(&LARGE, client));
        assert_eq!(peek.unwrap().used(), Some(60), "{client}");
    }
}

#[tokio::test]
async fn nothing_is_prefetched_on_lambda_unless_the_app_says_so() {
    if let Ok(url) = std::env::var("TEST_ARGUMENT") {
        let instance = |builder: Builder| builder.build().unwrap();
        let other = instance(RateLimiter::redis(&url));
        for (builder, is_exact) in
            [(RateLimiter::redis(&url), true), (RateLimiter::redis(&url).serverless(false), false)]
        {
            let (limiter, client) = (instance(builder), u8::from(is_exact));
            for _ in 0..40 {
                assert!(limiter.check(&LARGE, client).await.is_allowed());
            }
            assert_eq!(other.peek(&LARGE, client).await.unwrap().used() == Some(40), is_exact);
        }
        return;
    }
    let redis = Redis::start();
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    child.arg("prefetched_on_lambda").env("TEST_ARGUMENT", redis.url());
    let output = child.env("AWS_LAMBDA_FUNCTION_NAME", "shop").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
