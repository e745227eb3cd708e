//! Calendar periods, windows that are not literals, and usage.

use std::time::{Duration, SystemTime};

use axum::routing::get;
use axum::{Extension, Router};
use ratelimit_runtime::{
    Caller, Charge, ErrorKind, FaultSwitch, HeaderStyle, Limit, Mode, Override, Quota,
    RateLimitLayer, RateLimiter, limit, rate_limit,
};
use serde_json::json;

use crate::support::logs::Logs;
use crate::support::{App, pass};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: u64 = 86_400;

static MONTHLY: Limit = limit!(
    3,
    per = "calendar month",
    key = "tenant",
    name = "usage.monthly",
    plans(pro = 5, vip = unlimited)
);
static BILLED: Limit = limit!(2, per = HOUR, key = "user|ip", name = "usage.billed");
static BUCKET: Limit = limit!(2, per = "1h", algo = "token_bucket");

#[rate_limit(use = MONTHLY)]
async fn monthly() {}

#[rate_limit(use = BILLED, quota = quota.0)]
async fn billed(quota: Extension<Option<Quota>>) {}

#[rate_limit(use = BUCKET, quota = quota.0)]
async fn bucket(quota: Extension<Option<Quota>>) {}

#[rate_limit(100, per = "calendar day", cost = 60, charge_on = "2xx", name = "straddling")]
async fn slow(charge: Charge, Extension(actual): Extension<u64>) {
    pass(10_000).await;
    charge.settle(actual).await;
}

fn routes() -> Router {
    static TOKYO: Limit = limit!(1, per = "calendar day", zone = "asia/tokyo");
    Router::new()
        .route("/monthly", get(monthly))
        .route("/billed", get(billed))
        .route("/bucket", get(bucket))
        .route("/slow", get(slow))
        .route("/tokyo", get("").layer(RateLimitLayer::new(&TOKYO)))
}

fn on(plan: &str) -> Caller {
    Caller::new("ann").tenant("acme").plan(plan)
}

#[tokio::test]
async fn a_pause_or_an_unban_refills_no_bucket_that_a_quota_has_slowed() {
    static FAST: Limit = limit!(100, per = "10ms", algo = "token_bucket");
    let daily = Quota::new(100).per(Duration::from_secs(86_400));
    App::on_both_stores(Router::new(), async |App { limiter, .. }| {
        assert!(limiter.check(&FAST, ()).quota(daily).cost(100).await.is_allowed());
        limiter.pause(&FAST, (), Duration::from_secs(60)).await.unwrap();
        limiter.unban(&FAST, ()).await.unwrap();
        pass(20).await;
        assert_eq!(limiter.check(&FAST, ()).quota(daily).await.used(), Some(100));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_unban_leaves_the_quotas_window_to_the_count_for_an_outage() {
    static FAST: Limit = limit!(100, per = "1s");
    let daily = Quota::new(100).per(Duration::from_secs(86_400));
    let switch = FaultSwitch::new();
    let limiter = RateLimiter::with_fault_switch(&switch).build().unwrap();
    assert!(limiter.check(&FAST, ()).quota(daily).cost(100).await.is_allowed());
    limiter.unban(&FAST, ()).await.unwrap();
    pass(60_000).await;
    switch.fail();
    assert_eq!(limiter.check(&FAST, ()).quota(daily).await.used(), Some(100));
}

#[tokio::test]
async fn retry_after_points_at_midnight_in_the_zone() {
    App::on_both_stores(routes(), async |app| {
        // Midnight may come between two requests, but not between all three.
        app.get("/tokyo").times::<2>().await;
        let refusal = app.get("/tokyo").send().await;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let wait = refusal.number("x-ratelimit-reset").unwrap();
        assert!((now + wait + 9 * 3600) % DAY < 10, "{refusal:?}");
        assert_eq!(refusal.retry_after(), Some(wait));
    })
    .await;
}

#[tokio::test]
async fn a_plan_that_changes_in_mid_period_applies_at_once_and_keeps_what_was_used() {
    App::on_both_stores(routes(), async |app| {
        let call = |plan| app.get("/monthly").with(on(plan));
        assert_eq!(call("free").times().await, [200, 200, 200, 429]);
        assert_eq!(call("pro").send().await.standing(), (200, 5, 1));
        let downgraded = app.limiter.peek(&MONTHLY, on("free")).await.unwrap();
        assert_eq!((downgraded.limit(), downgraded.used()), (Some(3), Some(4)));
        assert_eq!(downgraded.reset_after(), downgraded.retry_after());
        let unlimited = app.limiter.check(&MONTHLY, on("vip")).await;
        assert_eq!(
            (unlimited.limit(), unlimited.used(), unlimited.reset_after()),
            (None, None, None)
        );
    })
    .await;
}

#[tokio::test]
async fn a_quota_brings_its_own_window_or_end_and_keeps_what_was_used() {
    App::on_both_stores(routes(), async |app| {
        let now = SystemTime::now();
        for (quota, standing, hours) in [
            (None, (200, 2, 1), 1),
            (Some(Quota::new(3).until(now + 48 * HOUR)), (200, 3, 1), 48),
            (Some(Quota::new(3).until(now + 20 * HOUR)), (200, 3, 0), 20),
            (Some(Quota::new(3).per(5 * HOUR)), (429, 3, 0), 5),
            (Some(Quota::new(3).until(now - HOUR)), (429, 3, 0), 1),
        ] {
            let answer = app.get("/billed").with(quota).send().await;
            let reset = answer.number("x-ratelimit-reset").unwrap();
            assert_eq!((answer.standing(), reset.div_ceil(3600)), (standing, hours), "{quota:?}");
        }
        let peek = app.limiter.peek(&BILLED, "192.0.2.1").quota(Quota::new(10)).await.unwrap();
        assert_eq!((peek.limit(), peek.used(), peek.remaining()), (Some(10), Some(3), 7));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_override_changes_a_quotas_count_and_leaves_its_end() {
    let app = App::in_memory(routes());
    app.limiter.set_override(Override::of(&BILLED).count(1)).await.unwrap();
    let call = app.get("/billed").with(Some(Quota::new(3).until(SystemTime::now() + 48 * HOUR)));
    assert_eq!(call.status().await, 200);
    pass(47 * 3_600_000).await;
    assert_eq!(call.status().await, 429);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_straddles_midnight_takes_nothing_from_the_next_day_but_its_surplus() {
    for (actual, used) in [(0_u64, 10), (75, 25)] {
        let app = App::in_memory(routes());
        let limit = *Limit::all().iter().find(|limit| limit.name() == "straddling").unwrap();
        let check = async |cost: u64| app.limiter.check(&limit, "192.0.2.1").cost(cost).await;
        tokio::time::sleep(check(0).await.reset_after().unwrap() + Duration::from_secs(DAY - 5))
            .await;
        let next_day = async {
            pass(7000).await;
            assert_eq!(check(10).await.used(), Some(10));
        };
        let call = app.get("/slow").with(actual);
        assert_eq!(tokio::join!(call.status(), next_day).0, 200);
        assert_eq!(check(0).await.used(), Some(used));
    }
}

#[tokio::test]
async fn a_quota_that_its_limit_cannot_follow_is_a_set_up_mistake() {
    let (logs, app) = (Logs::capture(), App::in_memory(routes()));
    let quota = Quota::new(5).until(SystemTime::now() + HOUR);
    assert_eq!(app.get("/bucket").with(Some(quota)).status().await, 500);
    assert_eq!(logs.count("remove `until`"), 1);
    assert!(app.limiter.check(&BUCKET, "ann").quota(quota).await.is_unavailable());
    let error = app.limiter.peek(&BUCKET, "ann").quota(quota).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn the_ietf_policy_has_the_window_that_applies() {
    let app = App::new(RateLimiter::in_memory().headers(HeaderStyle::Ietf), routes());
    let quota = Some(Quota::new(9).per(2 * HOUR));
    for (call, policy) in [
        (app.get("/billed").with(quota), r#""usage.billed";q=9;w=7200"#),
        (app.get("/monthly").with(on("pro")), r#""usage.monthly";q=5"#),
    ] {
        assert_eq!(call.send().await.header("ratelimit-policy"), Some(policy));
    }
}

#[tokio::test]
async fn usage_lists_the_callers_limits_and_guesses_nothing() {
    App::on_both_stores(routes(), async |app| {
        let quota = Some(Quota::new(50).per(9 * HOUR));
        app.get("/monthly").with(on("pro")).times::<2>().await;
        app.get("/billed").with(on("pro")).with(quota).times::<3>().await;
        let usage = async |caller: Caller| {
            let mut usage = app.limiter.usage(&caller).await.unwrap();
            usage.retain(|usage| usage.name.starts_with("usage."));
            serde_json::to_value(usage).unwrap()
        };
        let row = |name, used: Option<u64>| {
            json!({ "name": name, "limit": null, "used": used, "remaining": null, "reset_after": null })
        };

        let pro = usage(on("pro")).await;
        assert_eq!(pro[0], row("usage.billed", Some(3)));
        assert_eq!(json!([pro[1]["limit"], pro[1]["used"], pro[1]["remaining"]]), json!([5, 2, 3]));
        assert!((1..=31 * DAY).contains(&pro[1]["reset_after"].as_u64().unwrap()));
        assert_eq!(usage(on("vip")).await[1], row("usage.monthly", None));
        assert_eq!(usage(Caller::new("bo")).await, json!([row("usage.billed", Some(0))]));
        app.limiter.set_override(Override::of(&BILLED).mode(Mode::Shadow)).await.unwrap();
        assert_eq!(usage(Caller::new("bo")).await, json!([]));
    })
    .await;
}

#[tokio::test]
async fn usage_leaves_out_a_shared_limit_that_handlers_extend_with_a_key_by() {
    static MODELS: Limit = limit!(1, per = "1h", key = "user", name = "usage.models");
    #[rate_limit(use = MODELS, key_by = model)]
    async fn complete(model: String) {}
    App::on_both_stores(Router::new().route("/", axum::routing::post(complete)), async |app| {
        let ann = Caller::new("ann");
        let listed = async || {
            let usage = app.limiter.usage(&ann).await.unwrap();
            usage.iter().find(|row| row.name == "usage.models").map(|row| row.used)
        };
        assert_eq!(app.get("/").with(ann.clone()).json("large").times().await, [200, 429]);
        assert_eq!(listed().await, None);
        assert!(app.limiter.check(&MODELS, &ann).await.is_allowed());
        assert_eq!(listed().await, Some(Some(1)));
    })
    .await;
}

#[tokio::test]
async fn a_peek_at_a_shadow_limit_that_is_over_allows_as_a_check_does() {
    static TRIAL: Limit = limit!(2, per = "1h", shadow);
    App::on_both_stores(Router::new(), async |App { limiter, .. }| {
        for _ in 0..3 {
            assert!(limiter.check(&TRIAL, ()).await.is_allowed());
        }
        let peek = limiter.peek(&TRIAL, ()).await.unwrap();
        assert_eq!((peek.is_allowed(), peek.retry_after()), (true, None));
        assert_eq!((peek.limit(), peek.used(), peek.remaining()), (Some(2), Some(2), 0));
    })
    .await;
}

#[tokio::test]
async fn usage_leaves_out_a_limit_that_counts_requests_by_something_else_first() {
    static BY_TEAM: Limit = limit!(5, per = "1h", key = "header(x-team)|user", name = "by-team");
    let limiter = RateLimiter::in_memory().build().unwrap();
    assert_eq!(limiter.check(&BY_TEAM, "sales").await.used(), Some(1));
    let usage = limiter.usage(Caller::new("ann").tenant("acme")).await.unwrap();
    let is_listed = |name| usage.iter().any(|usage| usage.name == name);
    assert_eq!((is_listed("by-team"), is_listed("usage.monthly")), (false, true));
}
