//! What each feature does while the store is out, on a store that fails on demand.

use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_runtime::{
    Caller, Charge, ErrorKind, FaultSwitch, Limit, OnStoreError, RateLimiter, limit, rate_limit,
};

use crate::support::{App, pass};

fn app(routes: Router) -> (App, FaultSwitch) {
    let switch = FaultSwitch::new();
    (App::new(RateLimiter::with_fault_switch(&switch), routes), switch)
}

#[tokio::test]
async fn of_stacked_limits_the_strictest_mode_decides_and_a_shadow_has_no_say() {
    #[rate_limit(1, per = "1m", on_store_error = "open")]
    #[rate_limit(9, per = "1h", shadow)]
    async fn open() {}
    #[rate_limit(1, per = "1m", on_store_error = "open")]
    #[rate_limit(9, per = "1h", on_store_error = "local")]
    async fn local() {}
    #[rate_limit(1, per = "1m", on_store_error = "local")]
    #[rate_limit(9, per = "1h")]
    async fn closed() {}
    #[rate_limit(1, per = "1m", shadow)]
    async fn shadow() {}
    let routes = Router::new().route("/open", get(open)).route("/local", get(local));
    let switch = FaultSwitch::new();
    let builder = RateLimiter::with_fault_switch(&switch).on_store_error(OnStoreError::Closed);
    let app = App::new(builder, routes.route("/closed", get(closed)).route("/shadow", get(shadow)));
    switch.fail();
    for (path, statuses) in
        [("/open", [200; 2]), ("/local", [200, 429]), ("/closed", [503; 2]), ("/shadow", [200; 2])]
    {
        assert_eq!(app.get(path).times().await, statuses, "{path}");
    }
    assert_eq!(app.get("/closed").send().await.retry_after(), Some(1));
    assert!(!app.limiter.health().is_healthy());
}

#[tokio::test(start_paused = true)]
async fn the_fallback_starts_from_what_the_store_said_and_flapping_refills_nothing() {
    #[rate_limit(4, per = "1m")]
    async fn sliding() {}
    #[rate_limit(4, per = "1m", algo = "fixed")]
    async fn fixed() {}
    #[rate_limit(4, per = "4h", algo = "token_bucket")]
    async fn bucket() {}
    // The store learns nothing of what a bucket admitted meanwhile.
    let cases = [(get(sliding), 40, 429), (get(fixed), 40, 429), (get(bucket), 3580, 200)];
    for (handler, retry_after, after_recovery) in cases {
        let (app, switch) = app(Router::new().route("/", handler));
        assert_eq!(app.get("/").times().await, [200; 3]);
        pass(20_000).await;
        switch.fail();
        assert_eq!(app.get("/").times().await, [200, 429]);
        assert_eq!(app.get("/").send().await.retry_after(), Some(retry_after));

        let stranger = app.get("/").client(2);
        assert_eq!(stranger.times().await, [200, 200, 200, 200, 429]);
        switch.recover();
        assert_eq!(stranger.status().await, after_recovery);
        switch.fail();
        assert_eq!(stranger.status().await, 429);
    }
}

#[tokio::test(start_paused = true)]
async fn a_steady_client_at_its_limit_gets_no_fresh_budget_from_an_outage() {
    #[rate_limit(10, per = "10s")]
    async fn steady() {}
    let (app, switch) = app(Router::new().route("/", get(steady)));
    for _ in 0..20 {
        assert_eq!(app.get("/").status().await, 200);
        pass(1000).await;
    }
    switch.fail();
    assert_eq!(app.get("/").times().await, [200, 429]);
}

#[tokio::test(start_paused = true)]
async fn logins_plans_and_bans_work_locally_and_a_ban_carries_over() {
    #[rate_limit(1, per = "1m", charge_on = "401", ban = "15m", plans(pro = 2))]
    async fn login(Path(status): Path<u16>) -> StatusCode {
        StatusCode::from_u16(status).unwrap()
    }
    let (app, switch) = app(Router::new().route("/{status}", get(login)));
    assert_eq!(app.get("/401").times().await, [401, 429]);
    pass(120_000).await;
    switch.fail();
    assert_eq!(app.get("/200").send().await.retry_after(), Some(780));
    let pro = |path| app.get(path).client(2).with(Caller::new(1).plan("pro"));
    assert_eq!(pro("/200").times().await, [200; 5]);
    assert_eq!(pro("/401").times().await, [401, 401, 429]);
    assert_eq!(pro("/200").send().await.retry_after(), Some(900));
}

#[tokio::test(start_paused = true)]
async fn a_settlement_during_an_outage_counts_locally_and_reaches_the_store_after_it() {
    #[rate_limit(100, per = "1h", cost = 10)]
    async fn metered(Path(actual): Path<u8>, charge: Charge) {
        pass(1000).await;
        charge.settle(actual).await;
    }
    let (app, switch) = app(Router::new().route("/{actual}", get(metered)));
    let straddling = [(1, "/50"), (2, "/1")]
        .map(|(client, path)| tokio::spawn(app.get(path).client(client).open()));
    pass(500).await;
    switch.fail();
    for task in straddling {
        task.await.unwrap();
    }
    for (client, left) in [(1, 45), (2, 94)] {
        assert_eq!(app.get("/5").client(client).send().await.standing(), (200, 100, left));
    }
    switch.recover();
    for (client, left) in [(1, 40), (2, 89)] {
        assert_eq!(app.get("/5").client(client).send().await.standing(), (200, 100, left));
    }
}

#[tokio::test(start_paused = true)]
async fn slots_are_counted_locally_and_move_with_their_renewals() {
    static SLOTS: Limit = limit!(2, algo = "concurrent");
    let (App { limiter, .. }, switch) = app(Router::new());
    let before = limiter.check(&SLOTS, ()).await;
    switch.fail();
    pass(9000).await;
    let during = limiter.check(&SLOTS, ()).await;
    assert!(during.is_allowed() && !limiter.check(&SLOTS, ()).await.is_allowed());
    switch.recover();
    pass(25_000).await;
    assert_eq!(limiter.peek(&SLOTS, ()).await.unwrap().remaining(), 0);
    drop((before, during));
    assert_eq!(limiter.peek(&SLOTS, ()).await.unwrap().remaining(), 2);
    switch.fail();
    assert_eq!(limiter.check(&SLOTS, ()).await.remaining(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_closed_direct_call_is_unavailable_and_a_waiter_sits_the_outage_out() {
    static CODES: Limit = limit!(5, per = "1m", on_store_error = "closed");
    let (App { limiter, .. }, switch) = app(Router::new());
    switch.fail();
    assert!(limiter.check(&CODES, "ann").await.is_unavailable());
    assert_eq!(limiter.peek(&CODES, "ann").await.unwrap_err().kind(), ErrorKind::StoreUnavailable);
    assert_eq!(limiter.reset(&CODES, "ann").await.unwrap_err().kind(), ErrorKind::StoreUnavailable);
    tokio::spawn(async move {
        pass(3000).await;
        switch.recover();
    });
    assert!(limiter.check(&CODES, "ann").wait_up_to(Duration::from_secs(4)).await.is_allowed());
}

#[tokio::test]
async fn a_disabled_limiter_needs_nothing_and_allows_everything() {
    #[rate_limit(1, per = "1m", key = "api_key|ip", key_by = body)]
    async fn handler(charge: Charge, body: String) {
        charge.settle(9).await;
    }
    let app = App::new(RateLimiter::disabled(), Router::new().route("/", get(handler)));
    assert_eq!(app.get("/").without_peer().times().await, [200; 3]);
    assert!(app.limiter.make_service(Router::<()>::new()).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_late_settlement_does_not_make_the_fallback_forget_a_ban() {
    #[rate_limit(10, per = "1m", cost = cost, ban = "1h")]
    async fn metered(Path((cost, actual)): Path<(u8, u8)>, charge: Charge) {
        pass(1000).await;
        charge.settle(actual).await;
    }
    let (app, switch) = app(Router::new().route("/{cost}/{actual}", get(metered)));
    assert_eq!(app.get("/5/5").status().await, 200);
    let first = tokio::spawn(app.get("/5/0").open());
    pass(500).await;
    assert_eq!(app.get("/6/6").status().await, 429);
    first.await.unwrap();
    switch.fail();
    assert_eq!(app.get("/1/1").status().await, 429);
}

#[tokio::test]
async fn a_reset_that_fails_changes_nothing() {
    static TWICE: Limit = limit!(2, per = "1m");
    let (App { limiter, .. }, switch) = app(Router::new());
    assert!(limiter.check(&TWICE, "ann").await.is_allowed());
    switch.fail();
    assert!(limiter.check(&TWICE, "ann").await.is_allowed());
    assert!(limiter.reset(&TWICE, "ann").await.is_err());
    assert!(!limiter.check(&TWICE, "ann").await.is_allowed());
    switch.recover();
    assert_eq!(limiter.peek(&TWICE, "ann").await.unwrap().used(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn logins_that_were_under_way_when_an_outage_began_start_no_local_ban() {
    #[rate_limit(2, per = "1m", charge_on = "401", ban = "15m")]
    async fn login() {
        pass(1000).await;
    }
    let (app, switch) = app(Router::new().route("/", get(login)));
    let under_way = [(); 2].map(|()| tokio::spawn(app.get("/").open()));
    pass(500).await;
    switch.fail();
    assert_eq!(app.get("/").send().await.retry_after(), Some(60));
    futures_util::future::try_join_all(under_way).await.unwrap();
    assert_eq!(app.get("/").send().await.standing(), (200, 2, 2));
}
