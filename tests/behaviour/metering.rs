//! Costs, settling and `charge_on`.

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_runtime::{Charge, Limit, RateLimitLayer, limit, rate_limit};

use crate::support::{App, pass};

#[tokio::test]
async fn a_cost_that_can_never_fit_spends_nothing_and_promises_no_retry() {
    #[rate_limit(10, per = "1m", cost = cost, ban = "1h")]
    async fn priced(Path(cost): Path<i128>) {}
    App::on_both_stores(Router::new().route("/{cost}", get(priced)), async |app| {
        for cost in [11, -1, u64::MAX.into(), i128::MAX] {
            let refusal = app.get(&format!("/{cost}")).send().await;
            assert_eq!((refusal.standing(), refusal.retry_after()), ((429, 10, 10), None));
            let detail = "The request's cost is more than the limit can ever allow";
            assert_eq!(refusal.json()["detail"], detail);
        }
        for (path, standing) in [("/0", (200, 10, 10)), ("/10", (200, 10, 0)), ("/0", (200, 10, 0))]
        {
            assert_eq!(app.get(path).send().await.standing(), standing);
        }
    })
    .await;
}

#[rate_limit(1000, per = "1d", cost = 100, name = "tokens", charge_on = "2xx")]
#[rate_limit(50, per = "1d", name = "calls")]
async fn complete(Path((actual, status)): Path<(u64, u16)>, charge: Charge) -> StatusCode {
    charge.settle(actual).await;
    StatusCode::from_u16(status).unwrap()
}

#[tokio::test]
async fn settling_corrects_the_priced_limit_up_or_down_and_into_debt() {
    App::on_both_stores(Router::new().route("/{actual}/{status}", get(complete)), async |app| {
        let left = async |limit| app.limiter.peek(limit, "192.0.2.1").await.unwrap().remaining();
        for (path, tokens) in
            [("/30/200", 970), ("/0/200", 970), ("/400/500", 970), ("/170/200", 800)]
        {
            assert_eq!(app.get(path).send().await.standing().2, tokens, "{path}");
            assert_eq!(left("tokens").await, tokens);
        }
        assert_eq!(left("calls").await, 46);
        assert_eq!(app.get("/1000/200").times().await, [200, 429]);
        assert_eq!((left("tokens").await, left("calls").await), (0, 45));
        assert_eq!(app.get(&format!("/{}/200", u64::MAX)).client(2).times().await, [200, 429]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_charge_settles_after_the_response_and_dropping_it_keeps_the_estimate() {
    static FLOOR: Limit = limit!(100, per = "1h");
    #[rate_limit(10, per = "1m", algo = "fixed", name = "streamed")]
    async fn streamed(Path(actual): Path<u8>, charge: Charge) {
        tokio::spawn(async move {
            pass(90_000).await;
            if actual > 0 {
                charge.settle(actual).await;
            }
        });
    }
    let app = App::in_memory(
        Router::new().route("/{actual}", get(streamed)).layer(RateLimitLayer::new(&FLOOR)),
    );
    assert_eq!(app.get("/0").send().await.standing(), (200, 10, 9));
    assert_eq!(app.get("/7").send().await.standing(), (200, 10, 8));
    pass(91_000).await;
    // The estimate has expired meanwhile, and the extra counts from when it was known.
    assert_eq!(app.limiter.peek("streamed", "192.0.2.1").await.unwrap().remaining(), 4);
    assert_eq!(app.limiter.peek(&FLOOR, "192.0.2.1").await.unwrap().remaining(), 98);
}

#[tokio::test]
async fn only_the_listed_responses_keep_their_charge() {
    #[rate_limit(9, per = "1m", charge_on = "5XX, 401 ,403")]
    async fn listed(Path(status): Path<u16>) -> StatusCode {
        StatusCode::from_u16(status).unwrap()
    }
    static SUCCESSES: Limit =
        limit!(9, per = "1d", algo = "token_bucket", charge_on = |status| status.is_success());
    let routes =
        Router::new().route("/{status}", get(listed)).layer(RateLimitLayer::new(&SUCCESSES));
    App::on_both_stores(routes, async |app| {
        for (status, left) in
            [("404", 9), ("401", 8), ("unreadable", 8), ("503", 7), ("200", 7), ("403", 6)]
        {
            assert_eq!(app.get(&format!("/{status}")).send().await.standing().2, left, "{status}");
        }
        assert_eq!(app.limiter.peek(&SUCCESSES, "192.0.2.1").await.unwrap().remaining(), 8);
    })
    .await;
}

#[tokio::test]
async fn settling_a_limit_that_was_not_met_is_logged_and_a_skipped_one_is_not() {
    static ELSEWHERE: Limit = limit!(9, per = "1h", name = "settled.elsewhere");
    static DIRECT: Limit = limit!(9, per = "1h");
    #[rate_limit(9, per = "1h", cost = 5, name = "settled.skipped", skip_if = |_| true)]
    async fn metered(Path(name): Path<String>, charge: Charge) {
        charge.of(&name).settle(1).await;
    }
    let logs = crate::support::logs::Logs::capture();
    let app = App::in_memory(Router::new().route("/{name}", get(metered)));
    for (path, lines) in [("/settled.skipped", 0), ("/settled.elsewhere", 1)] {
        assert_eq!((app.get(path).status().await, logs.count("`charge.of`")), (200, lines));
    }
    let decision = app.limiter.check(&DIRECT, ()).estimate(5).await;
    for (limit, lines) in [(DIRECT, 0), (ELSEWHERE, 1)] {
        decision.settle_one(&limit, 1).await;
        assert_eq!(logs.count("`settle_one`"), lines);
    }
}
