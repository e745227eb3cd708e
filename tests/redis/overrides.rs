//! Overrides across instances, restarts and outages.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use ratelimit_runtime::{ErrorKind, Override, rate_limit};
use ratelimit_tests::Redis;

use crate::support::{App, instances, within};

fn fleet<const N: usize>(redis: &Redis) -> [App; N] {
    App::fleet(
        &redis.url(),
        instances!({
            #[rate_limit(100, per = "1h", name = "adjustable")]
            async fn adjustable() {}

            Router::new().route("/", get(adjustable))
        }),
    )
}

async fn count(app: &App) -> u64 {
    app.get("/").send().await.standing().1
}

#[tokio::test]
async fn an_override_spreads_and_outlasts_restarts_of_the_app_and_of_redis() {
    let mut redis = Redis::start();
    let [one, other] = fleet(&redis);
    assert_eq!(count(&other).await, 100);
    one.limiter.set_override(Override::of("adjustable").count(2)).await.unwrap();
    within(2, "the other enforces it", async || count(&other).await == 2).await;
    let [restarted] = fleet(&redis);
    assert_eq!(count(&restarted).await, 2);

    redis.kill();
    within(2, "the outage is seen", async || !other.limiter.health().is_healthy()).await;
    assert_eq!(other.get("/").client(2).times().await, [200, 200, 429]);
    let error = one.limiter.set_override(Override::of("adjustable").count(3)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StoreUnavailable);

    redis.restart();
    within(2, "it is stored again", async || redis.query(&["EXISTS", "rl:1:{AAA}overrides"])).await;
    let [newcomer] = fleet(&redis);
    assert_eq!(count(&newcomer).await, 2);
    assert!(newcomer.limiter.remove_override(Override::of("adjustable")).await.unwrap());
    within(2, "the removal spreads", async || {
        count(&one).await == 100 && count(&other).await == 100
    })
    .await;
}

#[tokio::test]
async fn an_expiry_holds_on_every_instance_and_requests_make_no_extra_call() {
    let redis = Redis::start();
    let [one, other] = fleet(&redis);
    one.limiter
        .set_override(Override::of("adjustable").count(500).expires_in(Duration::from_secs(1)))
        .await
        .unwrap();
    assert_eq!(count(&other).await, 500);
    assert_eq!(other.get("/").times().await, [200; 49]);
    // Each instance also makes one call when it connects.
    assert!(redis.calls("evalsha") == 50 + 2 && redis.calls("eval") < 20);
    within(2, "it expires", async || other.limiter.overrides().is_empty()).await;
    assert_eq!(count(&other).await, 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn edits_from_several_instances_at_once_are_all_kept() {
    let redis = Redis::start();
    let apps: [App; 4] = fleet(&redis);
    let set = |(app, client): (&App, u32)| {
        let limiter = app.limiter.clone();
        tokio::spawn(async move {
            limiter
                .set_override(
                    Override::of("adjustable").client(crate::support::address(client)).count(1),
                )
                .await
                .unwrap();
        })
    };
    futures_util::future::try_join_all(apps.iter().cycle().zip(0..40).map(set)).await.unwrap();
    within(2, "all have all", async || apps.iter().all(|app| app.limiter.overrides().len() == 40))
        .await;
}

#[tokio::test]
async fn overrides_of_a_limit_that_is_gone_can_be_removed() {
    let redis = Redis::start();
    let entry = format!(r#"{{"limit": "retired", "client": "{}", "count": 1}}"#, "7".repeat(32));
    redis.run(&["SET", "rl:1:{AAA}overrides", &format!("{}[{entry}]", "0".repeat(32))]);
    let [app] = fleet(&redis);
    assert!(app.limiter.remove_override(Override::of("retired")).await.unwrap());
    assert_eq!(app.limiter.overrides(), []);
}

#[tokio::test]
async fn entries_of_a_later_release_are_kept_and_skipped() {
    let mut redis = Redis::start();
    let unknown = [
        r#"{"limit": "adjustable", "region": "eu", "count": 1}"#,
        r#"{"limit": "adjustable", "mode": "tarpit"}"#,
        r#"["block", 123456789012345678901234567890]"#,
    ];
    let known = r#"{"limit": "adjustable", "count": 7}"#;
    let key = "rl:1:{AAA}overrides";
    redis.run(&["SET", key, &format!("{}[{known},{}]", "0".repeat(32), unknown.join(","))]);
    let [app] = fleet(&redis);
    assert_eq!((count(&app).await, app.limiter.overrides().len()), (7, 1));
    assert!(app.limiter.remove_override(Override::of("adjustable")).await.unwrap());
    assert_eq!(count(&app).await, 100);

    let is_whole = |redis: &Redis| {
        let document: Option<String> = redis.query(&["GET", key]);
        document.is_some_and(|document| document.ends_with(&format!("[{}]", unknown.join(","))))
    };
    assert!(is_whole(&redis));
    redis.restart();
    within(2, "they are stored again", async || is_whole(&redis)).await;
}

#[tokio::test]
async fn a_scale_is_stored_apart_and_is_put_back_if_redis_loses_it() {
    let redis = Redis::start();
    let [one, other] = fleet(&redis);
    one.limiter.set_override(Override::of("adjustable").scale(0.5)).await.unwrap();
    assert_eq!(count(&other).await, 50);
    assert!(redis.query::<String>(&["GET", "rl:1:{AAA}overrides"]).ends_with("[]"));
    redis.run(&["DEL", "rl:1:{AAA}more-overrides"]);
    within(2, "it is back", async || redis.query(&["EXISTS", "rl:1:{AAA}more-overrides"])).await;
    let [restarted] = fleet(&redis);
    assert_eq!(count(&restarted).await, 50);
}

#[tokio::test]
async fn nothing_is_stored_until_something_is_set_and_a_version_keeps_its_order() {
    let mut redis = Redis::start();
    let [app] = fleet(&redis);
    assert!(!app.limiter.remove_override(Override::of("adjustable")).await.unwrap());
    assert_eq!(redis.keys(), [""; 0]);

    app.limiter.set_override(Override::of("adjustable").count(2)).await.unwrap();
    let stored = |redis: &Redis| redis.query::<Option<String>>(&["GET", "rl:1:{AAA}overrides"]);
    let before = stored(&redis);
    redis.restart();
    within(2, "the same version is back", async || stored(&redis) == before).await;
}

#[tokio::test]
async fn a_document_without_an_order_is_taken_for_the_newest() {
    let redis = Redis::start();
    let [app] = fleet(&redis);
    app.limiter.set_override(Override::of("adjustable").count(2)).await.unwrap();
    let document = format!(r#"{}[{{"limit": "adjustable", "count": 7}}]"#, "0".repeat(32));
    redis.run(&["SET", "rl:1:{AAA}overrides", &document]);
    within(2, "it is adopted", async || count(&app).await == 7).await;
    assert_eq!(redis.query::<String>(&["GET", "rl:1:{AAA}overrides"]), document);
}
