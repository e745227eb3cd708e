//! A flood of new clients neither grows the process past its cap nor frees a blocked client.
//! This is the binary's only test, so that the process's peak is the limiter's.

mod support;

use std::time::Duration;

use futures_util::FutureExt;
use ratelimit_runtime::{FaultSwitch, Limit, RateLimiter, limit};
use ratelimit_tests::{Redis, peak_megabytes};

static LOGIN: Limit = limit!(3, per = "1h");

async fn flood(limiter: &RateLimiter, clients: std::ops::Range<u32>) {
    for client in clients {
        assert!(limiter.check(&LOGIN, client).await.is_allowed());
    }
}

async fn assert_memory_follows_use() {
    static LARGE: Limit = limit!(1_000_000, per = "1h");
    let redis = Redis::start();
    let before = peak_megabytes();
    for cap in [64_000_000_000, usize::MAX] {
        for builder in [RateLimiter::in_memory(), RateLimiter::redis(redis.url())] {
            let limiter = builder.max_memory(cap).max_clients(1_000_000_000).build().unwrap();
            for client in 0..1000 {
                assert!(limiter.check(&LARGE, client).await.is_allowed());
            }
        }
    }
    assert!(peak_megabytes() - before <= 15, "{} MB more", peak_megabytes() - before);
}

/// The default number of them, for one key and then each for its own, takes a quarter of the cap.
async fn assert_waiters_fit(has_one_key: bool) {
    let limiter = RateLimiter::in_memory().build().unwrap();
    let key = |number: u32| if has_one_key { 0 } else { number };
    for number in 0..100_000 {
        drop(limiter.check(&LOGIN, key(number)).cost(3).await);
    }
    let before = peak_megabytes();
    let mut waiters = Vec::new();
    for number in 0..100_000 {
        let mut waiter = limiter.check(&LOGIN, key(number)).wait_up_to(Duration::MAX).into_future();
        match tokio::task::unconstrained(&mut waiter).now_or_never() {
            None => waiters.push(waiter),
            Some(decision) => assert!(decision.is_unavailable()),
        }
    }
    let megabytes = peak_megabytes() - before;
    eprintln!("{} waiters take {megabytes} MB", waiters.len());
    assert!(megabytes <= 256 / 4 && waiters.len() >= if has_one_key { 100_000 } else { 30_000 });
}

/// Each client fills a log, which would take 27 MB in all.
async fn fill_logs() {
    static BUSY: Limit = limit!(100, per = "1h");
    let limiter = RateLimiter::in_memory().max_memory(12_000_000).build().unwrap();
    assert!(limiter.check(&LOGIN, "blocked").cost(3).await.is_allowed());
    let before = peak_megabytes();
    for _ in 0..100 {
        for client in 0..15_000 {
            assert!(limiter.check(&BUSY, client).await.is_allowed());
        }
    }
    assert!(!limiter.check(&LOGIN, "blocked").await.is_allowed());
    assert!(peak_megabytes() - before <= 12, "{} MB more", peak_megabytes() - before);
}

/// A tenth of the default cap and of its ten million clients, which an unoptimised build gets
/// through in seconds. The `memory` benchmark runs the full size, against Redis.
#[tokio::test]
async fn neither_long_logs_nor_ten_times_the_cap_in_clients_outgrow_it() {
    if cfg!(target_os = "linux") {
        match std::env::var("TEST_ARGUMENT").as_deref() {
            Ok("a huge cap") => return assert_memory_follows_use().await,
            Ok(waiters) => return assert_waiters_fit(waiters == "one queue").await,
            Err(_) => {}
        }
        for part in ["a huge cap", "one queue", "many queues"] {
            eprint!("{}", support::in_another_process("neither_long_logs", part));
        }
        fill_logs().await;
    }
    let switch = FaultSwitch::new();
    let limiter = RateLimiter::with_fault_switch(&switch).max_clients(100_000).build().unwrap();
    assert!(limiter.check(&LOGIN, "blocked").cost(3).await.is_allowed());
    flood(&limiter, 0..500_000).await;
    switch.fail();
    assert!(!limiter.check(&LOGIN, "blocked").await.is_allowed());
    flood(&limiter, 500_000..1_000_000).await;
    assert!(!limiter.check(&LOGIN, "blocked").await.is_allowed());
    switch.recover();
    assert!(!limiter.check(&LOGIN, "blocked").await.is_allowed());
    if cfg!(target_os = "linux") {
        // Up to 20 MB of that is the usage that Redis is still to be told of.
        assert!(peak_megabytes() < 73, "{} MB", peak_megabytes());
    }
}
