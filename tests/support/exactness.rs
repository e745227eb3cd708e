//! Every feature at once on four instances, for any server that claims to be Redis.

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_runtime::{Charge, Override, rate_limit};

use super::{App, address, at_once, instances, within};

const DEAR: u64 = 9600;

fn routers() -> [Router; 4] {
    instances!({
        #[rate_limit(5, per = "1h", on_store_error = "closed")]
        async fn exact() {}
        #[rate_limit(5, per = "1h", algo = "fixed", name = "every-fixed")]
        #[rate_limit(130, per = "1h", key = "global", name = "every-global")]
        async fn stacked() {}
        #[rate_limit(5, per = "100d", algo = "token_bucket", charge_on = "401", ban = "200d")]
        #[rate_limit(1000, per = "1h", cost = 10, name = "every-token")]
        #[rate_limit(10, algo = "concurrent", name = "every-slot")]
        async fn metered(Path(status): Path<u16>, charge: Charge) -> StatusCode {
            charge.settle(25).await;
            StatusCode::from_u16(status).unwrap()
        }
        #[rate_limit(10_000, per = "1h", name = "every-prefetch")]
        async fn busy() {}
        #[rate_limit(10_000, per = "1h", name = "every-prefetch", cost = DEAR)]
        async fn dear() {}
        let routes = Router::new().route("/exact", get(exact)).route("/stacked", get(stacked));
        let routes = routes.route("/busy", get(busy)).route("/dear", get(dear));
        routes.route("/metered/{status}", get(metered))
    })
}

pub(crate) async fn assert_counts_exactly(url: &str) {
    let apps: [App; 4] = App::fleet(url, routers());
    for app in &apps {
        app.limiter.connect().await.unwrap();
    }
    // Thirty clients, mixed so that no two batches begin with the same one.
    let calls = |path: &'static str, each: u32| {
        let apps = &apps;
        (0..30 * each).map(move |n| apps[n as usize / 7 % 4].get(path).client(n * 11 % 30))
    };
    assert_eq!(at_once(calls("/exact", 12)).await, [(200, 150), (429, 210)]);
    assert_eq!(at_once(calls("/stacked", 8)).await, [(200, 130), (429, 110)]);
    for _ in 0..2 {
        assert_eq!(at_once(calls("/metered/200", 5)).await, [(200, 150)]);
    }
    assert_eq!(at_once(calls("/metered/401", 5)).await, [(401, 150)]);
    assert_eq!(at_once(calls("/metered/200", 1)).await, [(429, 30)]);
    assert!(apps[0].get("/metered/200").client(3).send().await.retry_after() > Some(150 * 86_400));

    for app in &apps {
        assert_eq!(app.get("/busy").times().await, [200; 25]);
    }
    assert_eq!(apps[1].get("/dear").status().await, 200);
    assert_eq!(at_once(vec![apps[0].get("/busy"); 350]).await, [(200, 300), (429, 50)]);

    for app in &apps {
        app.limiter.shutdown().await;
    }
    let left = async |limit, client| {
        apps[0].limiter.peek(limit, address(client)).await.unwrap().remaining()
    };
    let mut stacked = 0;
    for client in 0..30 {
        stacked += 5 - left("every-fixed", client).await;
        assert_eq!(
            (left("every-token", client).await, left("every-slot", client).await),
            (625, 10)
        );
    }
    assert_eq!(stacked, 130);

    apps[1].limiter.set_override(Override::of("every-global").count(137)).await.unwrap();
    within(2, "the override arrives", async || left("every-global", 0).await == 7).await;
    assert!(apps.iter().all(|app| app.limiter.health().is_healthy()));
}
