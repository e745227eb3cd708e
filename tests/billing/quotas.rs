//! Billing periods and overage.

use std::time::{Duration, SystemTime};

use axum::Router;
use axum::routing::get;
use ratelimit_runtime::{
    Caller, HeaderStyle, Limit, Override, Quota, RateLimiter, limit, rate_limit,
};

use crate::support::logs::Logs;
use crate::support::{App, within};

const DAY: Duration = Duration::from_secs(86_400);
static CALLS: Limit = limit!(1, per = "calendar month", key = "tenant", name = "calls");

fn routes() -> Router {
    #[rate_limit(use = CALLS)]
    async fn handler() {}
    Router::new().route("/", get(handler))
}

fn acme(quota: Quota) -> Caller {
    Caller::new("ann").tenant("acme").quota("calls", quota)
}

#[tokio::test]
async fn a_renewal_that_is_recorded_early_starts_from_zero_when_it_is_due() {
    App::on_both_stores(routes(), async |app| {
        assert_eq!(app.limiter.check(&CALLS, "warm-up").await.used(), Some(1));
        let renewal = SystemTime::now() + Duration::from_secs(3);
        let old = app.get("/").with(acme(Quota::new(2).between(renewal - 30 * DAY, renewal)));
        let new = app.get("/").with(acme(Quota::new(2).between(renewal, renewal + 60 * DAY)));
        assert_eq!(old.times().await, [200, 200, 429]);
        assert!(matches!(new.send().await.retry_after(), Some(1..=3)));

        within(5, "the period is renewed", async || new.status().await == 200).await;
        // An instance that has yet to hear of the renewal leaves its end alone.
        let stale = old.send().await;
        assert_eq!(stale.standing(), (200, 2, 0));
        assert_eq!(stale.number("x-ratelimit-reset").unwrap().div_ceil(86_400), 60);
        assert_eq!(new.send().await.retry_after().unwrap().div_ceil(86_400), 60);
    })
    .await;
}

#[tokio::test]
async fn overage_passes_and_is_counted_and_clients_see_the_included_count() {
    App::on_both_stores(routes(), async |app| {
        let caller = acme(Quota::new(2).overage(2));
        for standing in [(200, 2, 1), (200, 2, 0), (200, 2, 0), (200, 2, 0), (429, 2, 0)] {
            assert_eq!(
                app.limiter.peek(&CALLS, &caller).await.unwrap().is_allowed(),
                standing.0 == 200
            );
            assert_eq!(app.get("/").with(caller.clone()).send().await.standing(), standing);
        }
        let usage = app.limiter.usage(&caller).await.unwrap();
        let row = usage.iter().find(|row| row.name == "calls").unwrap();
        assert_eq!((row.limit, row.used, row.remaining), (Some(2), Some(4), Some(0)));

        app.limiter.set_override(Override::of(&CALLS).scale(1.5)).await.unwrap();
        assert_eq!(app.get("/").with(caller.clone()).times().await, [200, 200, 429]);
        app.limiter.set_override(Override::of(&CALLS).count(7)).await.unwrap();
        assert_eq!(app.get("/").with(caller.clone()).times().await, [200, 429]);
    })
    .await;
}

#[tokio::test]
async fn a_customer_may_pay_for_every_unit() {
    let app = App::new(RateLimiter::in_memory().headers(HeaderStyle::Ietf), routes());
    let caller = acme(Quota::new(0).overage(u64::MAX));
    let answer = app.get("/").with(caller.clone()).send().await;
    assert_eq!((answer.status, answer.header("ratelimit-policy")), (200, Some("\"calls\";q=0")));
    assert_eq!(
        app.limiter.check(&CALLS, &caller).cost(1_000_000_000).await.used(),
        Some(1_000_000_001)
    );
}

#[tokio::test]
async fn a_quota_that_makes_no_sense_names_the_fix() {
    static SLOTS: Limit = limit!(1, algo = "concurrent");
    static BUCKET: Limit = limit!(1, per = "1h", algo = "token_bucket");
    let (now, logs, app) = (SystemTime::now(), Logs::capture(), App::in_memory(routes()));
    for (limit, quota, fix) in [
        (CALLS, Quota::new(5).between(now + DAY, now), "the earlier time first"),
        (SLOTS, Quota::new(5).overage(1), "remove `overage`"),
        (SLOTS, Quota::new(5).between(now, now + DAY), "has no period"),
        (BUCKET, Quota::new(5).between(now, now + DAY), "use another `algo`"),
    ] {
        assert!(app.limiter.check(&limit, "acme").quota(quota).await.is_unavailable());
        let error = app.limiter.peek(&limit, "acme").quota(quota).await.unwrap_err();
        assert!(error.to_string().contains(fix) && logs.count(fix) == 1, "{error}");
    }
    assert_eq!(app.get("/").with(acme(Quota::new(5).between(now, now))).status().await, 500);
}
