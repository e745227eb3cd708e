//! Algorithms, plans, quotas and shadows through the attribute.

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use ratelimit_runtime::{Caller, Quota, RateLimiter, rate_limit};
use ratelimit_tests::Redis;

use crate::support::{App, pass};

#[tokio::test(start_paused = true)]
async fn the_algorithms_return_units_as_documented() {
    #[rate_limit(2, per = "1d")]
    async fn sliding() {}
    #[rate_limit(2, per = "1d", algo = "fixed")]
    async fn fixed() {}
    #[rate_limit(4, per = "1d", algo = "token_bucket", burst = 2)]
    async fn bucket() {}
    const HOUR: u64 = 3_600_000;
    let app = App::in_memory(
        Router::new().route("/s", get(sliding)).route("/f", get(fixed)).route("/b", get(bucket)),
    );
    for path in ["/s", "/f", "/b"] {
        assert_eq!(app.get(path).send().await.standing(), (200, 2, 1));
    }
    pass(23 * HOUR).await;
    for (path, statuses) in
        [("/s", [200, 429, 429]), ("/f", [200, 429, 429]), ("/b", [200, 200, 429])]
    {
        assert_eq!(app.get(path).times().await, statuses, "{path}");
    }
    pass(HOUR).await;
    for (path, statuses) in [("/s", [200, 429, 429]), ("/f", [200, 200, 429]), ("/b", [429; 3])] {
        assert_eq!(app.get(path).times().await, statuses, "{path}");
    }
    assert_eq!(app.get("/b").send().await.retry_after(), Some(5 * 3600));
}

#[tokio::test]
async fn an_upgrade_applies_at_once_and_keeps_what_was_used() {
    #[rate_limit(2, per = "1h", key = "user", plans(pro = 5, "pro-annual" = unlimited, unpaid = 0))]
    async fn log() {}
    #[rate_limit(20, per = "1d", key = "user", algo = "token_bucket", burst = 2, plans(pro = 50, "pro-annual" = unlimited, unpaid = 0))]
    async fn bucket() {}
    App::on_both_stores(
        Router::new().route("/log", get(log)).route("/bucket", get(bucket)),
        async |app| {
            for path in ["/log", "/bucket"] {
                let on = |plan| app.get(path).with(Caller::new("ann").plan(plan));
                assert_eq!(on("unlisted").times().await, [200, 200, 429]);
                assert_eq!(on("Pro").send().await.standing(), (200, 5, 2));
                assert_eq!(on("free").send().await.standing(), (429, 2, 0));
                assert_eq!(on("pro-annual").send().await.header("x-ratelimit-limit"), None);
                let refusal = on("unpaid").send().await;
                assert_eq!((refusal.standing(), refusal.retry_after()), ((429, 0, 0), None));
            }
        },
    )
    .await;
}

#[rate_limit(3, per = "1h", algo = "token_bucket", quota = quota_of(&account))]
async fn by_account(Path(account): Path<String>) {}

fn quota_of(account: &str) -> Option<Quota> {
    match account {
        "unlimited" => Some(Quota::unlimited()),
        "bursty" => Some(Quota::new(1).burst(8)),
        count => count.parse().ok().map(Quota::new),
    }
}

#[tokio::test]
async fn a_quota_replaces_the_count() {
    App::on_both_stores(Router::new().route("/{account}", get(by_account)), async |app| {
        for (account, standing) in [
            ("declared", (200, 3, 2)),
            ("10", (200, 10, 8)),
            ("0", (429, 0, 0)),
            ("bursty", (200, 8, 5)),
            ("1", (429, 1, 0)),
        ] {
            assert_eq!(
                app.get(&format!("/{account}")).send().await.standing(),
                standing,
                "{account}"
            );
        }
        assert_eq!(app.get(&format!("/{}", u64::MAX)).send().await.standing().1, 1_000_000_000_000);
    })
    .await;
}

#[tokio::test]
async fn an_unlimited_quota_does_not_touch_redis() {
    let redis = Redis::start();
    let app = App::new(
        RateLimiter::redis(redis.url()),
        Router::new().route("/{account}", get(by_account)),
    );
    app.limiter.connect().await.unwrap();
    redis.run(&["CONFIG", "RESETSTAT"]);
    assert_eq!(app.get("/unlimited").times().await, [200; 10]);
    assert_eq!((redis.calls("evalsha"), redis.keys().len()), (0, 0));
}

#[tokio::test]
async fn a_shadow_never_refuses_and_never_hides_the_enforced_limit() {
    #[rate_limit(1, per = "1m", shadow)]
    #[rate_limit(3, per = "1m")]
    #[rate_limit(1, per = "1m", key = "user", shadow)]
    async fn handler() {}
    App::on_both_stores(Router::new().route("/", get(handler)), async |app| {
        assert_eq!(app.get("/").send().await.standing(), (200, 3, 2));
        assert_eq!(app.get("/").times().await, [200, 200, 429]);
    })
    .await;
}
