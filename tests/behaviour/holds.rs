//! Charges that await their outcome.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use ratelimit_runtime::{Charge, rate_limit};
use tokio::sync::Semaphore;

use crate::support::{App, pass, within};

/// Keeps a request in its handler until it is closed.
type Barrier = Arc<Semaphore>;

async fn respond(status: u16, barrier: Option<Extension<Barrier>>) -> StatusCode {
    if let Some(barrier) = barrier {
        barrier.acquire().await.unwrap_err();
    }
    StatusCode::from_u16(status).unwrap()
}

#[tokio::test]
async fn a_request_that_is_left_open_delays_a_ban_by_one_window_at_most() {
    #[rate_limit(3, per = "600ms", charge_on = "401", ban = "15m", name = "left-open")]
    async fn login(Path(status): Path<u16>, barrier: Option<Extension<Barrier>>) -> StatusCode {
        respond(status, barrier).await
    }
    App::on_both_stores(Router::new().route("/{status}", get(login)), async |app| {
        let open = tokio::spawn(app.get("/200").with(Barrier::new(Semaphore::new(0))).open());
        within(5, "it is charged", async || app.left("left-open").await == 2).await;
        let is_banned = async || app.get("/401").send().await.retry_after() > Some(800);
        within(5, "the guesser is banned", is_banned).await;
        assert!(!open.is_finished());
    })
    .await;
}

#[tokio::test]
async fn slow_failures_add_nothing_to_a_buckets_burst() {
    #[rate_limit(20, per = "4s", algo = "token_bucket", charge_on = "2xx", name = "slow-failures")]
    async fn call(Path(status): Path<u16>, barrier: Option<Extension<Barrier>>) -> StatusCode {
        respond(status, barrier).await
    }
    App::on_both_stores(Router::new().route("/{status}", get(call)), async |app| {
        let fail = async |count, left| {
            let barrier = Barrier::new(Semaphore::new(0));
            let failing = app.get("/500").with(Arc::clone(&barrier));
            let tasks: Vec<_> = (0..count).map(|_| tokio::spawn(failing.open())).collect();
            within(5, "they are charged", async || app.left("slow-failures").await == left).await;
            async move || {
                barrier.close();
                futures_util::future::try_join_all(tasks).await.unwrap();
            }
        };
        let quick = fail(15, 5).await;
        let slow = fail(5, 0).await;
        quick().await;
        pass(1100).await;

        let started = std::time::Instant::now();
        let kept = async || {
            app.get("/200").times::<25>().await.iter().filter(|&&status| status == 200).count()
        };
        let burst = kept().await;
        slow().await;
        let total = burst + kept().await;
        let refilled = usize::try_from(started.elapsed().as_millis() / 200).unwrap();
        assert!((20..=20 + refilled).contains(&total), "{total} were kept");
    })
    .await;
}

#[tokio::test]
async fn an_open_estimate_starts_no_ban_and_a_settled_one_does() {
    #[rate_limit(100, per = "1h", cost = 60, ban = "1d", name = "estimated")]
    async fn metered(Path(actual): Path<u8>, barrier: Option<Extension<Barrier>>, charge: Charge) {
        respond(200, barrier).await;
        charge.settle(actual).await;
    }
    App::on_both_stores(Router::new().route("/{actual}", get(metered)), async |app| {
        let barrier = Barrier::new(Semaphore::new(0));
        let open = tokio::spawn(app.get("/10").with(Arc::clone(&barrier)).open());
        within(5, "it is charged", async || app.left("estimated").await == 40).await;
        let refusal = app.get("/60").send().await;
        assert_eq!((refusal.standing(), refusal.retry_after()), ((429, 100, 40), Some(3600)));
        barrier.close();
        open.await.unwrap();
        assert_eq!(app.get("/60").send().await.standing(), (200, 100, 30));
        assert_eq!(app.get("/60").send().await.retry_after(), Some(86_400));
    })
    .await;
}
