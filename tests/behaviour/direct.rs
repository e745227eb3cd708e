//! Direct calls.

use std::time::Duration;

use axum::Router;
use ratelimit_runtime::{Caller, Limit, Quota, RateLimiter, limit};
use tokio::time::Instant;

use crate::support::{App, pass};

static JOBS: Limit =
    limit!(3, per = "1m", key = "user", plans(pro = 30), charge_on = "4xx", ban = "1h");
static OUTBOUND: Limit = limit!(10, per = "1s", algo = "token_bucket", burst = 1, ban = "1h");
static WORKERS: Limit = limit!(1, algo = "concurrent");

#[tokio::test]
async fn check_spends_peek_does_not_and_reset_clears() {
    App::on_both_stores(Router::new(), async |App { limiter, .. }| {
        assert_eq!(limiter.peek(&JOBS, 7).await.unwrap().remaining(), 3);
        assert_eq!(limiter.check(&JOBS, "7").cost(3).await.remaining(), 0);
        assert_eq!(limiter.check(&JOBS, Caller::new(7).plan("pro")).await.remaining(), 26);
        assert_eq!(limiter.check(&JOBS, 7).quota(Quota::new(5)).await.remaining(), 0);
        assert_eq!(limiter.check(&JOBS, 7).quota(Quota::unlimited()).await.remaining(), u64::MAX);
        assert!(!limiter.peek(&JOBS, 7).await.unwrap().is_banned());

        let refusal = limiter.check(&JOBS, 7).await;
        assert_eq!(
            (refusal.is_allowed(), refusal.retry_after()),
            (false, Some(Duration::from_secs(3600)))
        );
        assert_eq!(limiter.check(&JOBS, 8).cost(u64::MAX).await.retry_after(), None);
        limiter.reset(&JOBS, 7).await.unwrap();
        assert_eq!(limiter.check(&JOBS, 7).await.remaining(), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn waiters_pass_at_the_rate_and_give_up_as_soon_as_it_is_hopeless() {
    let (limiter, start) = (RateLimiter::in_memory().build().unwrap(), Instant::now());
    let wait =
        async |patience| limiter.check(&OUTBOUND, "api").wait_up_to(patience).await.is_allowed();
    let passed = futures_util::future::join_all((0..21).map(|_| wait(Duration::MAX))).await;
    assert_eq!((passed, start.elapsed()), (vec![true; 21], Duration::from_secs(2)));
    assert!(!wait(Duration::from_millis(99)).await);
    assert!(!limiter.check(&OUTBOUND, "api").cost(2).wait_up_to(Duration::MAX).await.is_allowed());
    assert_eq!(start.elapsed(), Duration::from_secs(2));
}

#[tokio::test]
async fn a_decision_holds_its_slot_and_a_waiter_gets_it_next() {
    App::on_both_stores(Router::new(), async |App { limiter, .. }| {
        let held = limiter.check(&WORKERS, ()).await;
        assert!(held.is_allowed() && !limiter.check(&WORKERS, ()).await.is_allowed());
        tokio::spawn(async move {
            pass(50).await;
            drop(held);
        });
        assert!(limiter.check(&WORKERS, ()).wait_up_to(Duration::from_secs(10)).await.is_allowed());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn at_its_cap_the_memory_store_keeps_blocked_clients_and_tracks_new_ones() {
    static THREE: Limit = limit!(3, per = "1m");
    static BRIEF: Limit = limit!(1, per = "1s");
    let limiter = RateLimiter::in_memory().max_clients(64).build().unwrap();
    let left = async |limit, client: u32| limiter.peek(limit, client).await.unwrap().remaining();
    let spend =
        async |limit, client: u32, cost| drop(limiter.check(limit, client).cost(cost).await);
    spend(&THREE, 0, 1).await;
    for client in 1..60 {
        spend(&BRIEF, client, 1).await;
    }
    pass(1000).await;
    for client in 1..40 {
        spend(&THREE, client, if client < 10 { 3 } else { 2 }).await;
    }
    assert_eq!(left(&THREE, 0).await, 2, "expired clients go before live ones");
    for client in 100..10_000 {
        spend(&THREE, client, 1).await;
        assert_eq!(left(&THREE, client).await, 2);
    }
    assert_eq!([left(&THREE, 0).await, left(&THREE, 1).await, left(&THREE, 39).await], [3, 0, 1]);
}
