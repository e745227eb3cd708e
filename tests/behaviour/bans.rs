//! Bans, alone and with `charge_on`.

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_runtime::rate_limit;
use tokio::sync::Semaphore;

use crate::support::{App, pass, within};

#[rate_limit(1, per = "1m", ban = "15m", name = "banning")]
#[rate_limit(2, per = "1s", key = "global")]
async fn banning() {}

#[tokio::test(start_paused = true)]
async fn a_ban_outlasts_the_window_and_is_never_extended() {
    let call = App::in_memory(Router::new().route("/", get(banning))).get("/");
    assert_eq!(call.status().await, 200);
    for (wait, retry_after) in [(0, 900), (30_000, 870), (60_000, 810), (809_000, 1)] {
        pass(wait).await;
        let refusal = call.send().await;
        assert_eq!((refusal.standing(), refusal.retry_after()), ((429, 1, 0), Some(retry_after)));
    }
    pass(1000).await;
    assert_eq!(call.status().await, 200);
}

#[tokio::test(start_paused = true)]
async fn another_limits_refusal_starts_no_ban() {
    let app = App::in_memory(Router::new().route("/", get(banning)));
    for (client, status) in [(1, 200), (2, 200), (3, 429)] {
        assert_eq!(app.get("/").client(client).status().await, status);
    }
    pass(1000).await;
    assert_eq!(app.get("/").client(3).status().await, 200);
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_the_limits_own_wait_if_that_is_longer() {
    #[rate_limit(1, per = "1h", ban = "1m")]
    async fn handler() {}
    let call = App::in_memory(Router::new().route("/", get(handler))).get("/");
    call.send().await;
    assert_eq!(call.send().await.retry_after(), Some(3600));
}

#[tokio::test]
async fn charges_that_await_their_outcome_start_no_ban_but_abandoned_ones_are_kept() {
    static RELEASE: Semaphore = Semaphore::const_new(0);
    #[rate_limit(2, per = "1m", charge_on = "401", ban = "15m", name = "awaiting")]
    async fn login(Path(outcome): Path<String>) -> StatusCode {
        RELEASE.acquire().await.unwrap().forget();
        assert_ne!(outcome, "panic");
        StatusCode::OK
    }
    App::on_both_stores(Router::new().route("/{outcome}", get(login)), async |app| {
        let peek = async || app.limiter.peek("awaiting", "192.0.2.1").await.unwrap();
        let fill = async |paths: [&str; 2]| {
            let tasks = paths.map(|path| tokio::spawn(app.get(path).open()));
            within(5, "both are charged", async || peek().await.remaining() == 0).await;
            tasks
        };
        let good = fill(["/good", "/good"]).await;
        assert_eq!(app.get("/good").status().await, 429);
        RELEASE.add_permits(2);
        for task in good {
            assert_eq!(task.await.unwrap().status(), 200);
        }
        assert_eq!((peek().await.remaining(), peek().await.is_banned()), (2, false));

        let [hanging_up, panicking] = fill(["/good", "/panic"]).await;
        hanging_up.abort();
        assert!(hanging_up.await.is_err());
        RELEASE.add_permits(1);
        assert!(panicking.await.is_err());
        assert_eq!(app.get("/good").send().await.retry_after(), Some(900));
    })
    .await;
}

#[tokio::test]
async fn unban_keeps_the_usage_and_reset_clears_both() {
    App::on_both_stores(Router::new().route("/", get(banning)), async |app| {
        let peek = async || app.limiter.peek("banning", "192.0.2.1").await.unwrap();
        assert_eq!(app.get("/").times().await, [200, 429]);
        assert!(peek().await.is_banned());
        app.limiter.unban("banning", "192.0.2.1").await.unwrap();
        assert_eq!((peek().await.is_banned(), peek().await.is_allowed()), (false, false));
        assert_eq!(app.get("/").send().await.retry_after(), Some(900));
        app.limiter.reset("banning", "192.0.2.1").await.unwrap();
        assert_eq!(app.get("/").status().await, 200);
    })
    .await;
}
