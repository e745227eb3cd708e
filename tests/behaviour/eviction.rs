//! Who is forgotten when the tables in memory are full.

use ratelimit_runtime::{FaultSwitch, Limit, RateLimiter, limit};

use crate::support::pass;

static MONTHLY: Limit = limit!(1000, per = "calendar month");
static LOGIN: Limit = limit!(2, per = "1h");

async fn assert_tenants_keep_their_use(
    limiter: &RateLimiter,
    tenants: u32,
    flood: impl AsyncFnOnce(),
) {
    for tenant in 0..tenants {
        assert!(limiter.check(&MONTHLY, tenant).cost(200).await.is_allowed());
    }
    flood().await;
    for tenant in 0..tenants {
        assert_eq!(limiter.check(&MONTHLY, tenant).await.used(), Some(201), "tenant {tenant}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_on_one_limit_evicts_nobody_from_another() {
    let switch = FaultSwitch::new();
    for builder in [RateLimiter::in_memory(), RateLimiter::with_fault_switch(&switch)] {
        switch.recover();
        let limiter = builder.max_clients(1000).build().unwrap();
        let flood = async || {
            for guesser in 0..20_000 {
                // What was last seen of the tenants must last, and so must the counts of an outage.
                if guesser == 10_000 {
                    switch.fail();
                }
                assert!(limiter.check(&LOGIN, guesser).await.is_allowed());
            }
        };
        assert_tenants_keep_their_use(&limiter, 400, flood).await;
    }
}

#[tokio::test(start_paused = true)]
async fn long_logs_evict_no_counter_that_has_none() {
    static BUSY: Limit = limit!(100, per = "1h");
    let limiter = RateLimiter::in_memory().max_memory(1_000_000).build().unwrap();
    let flood = async || {
        for _ in 0..100 {
            for client in 0..500 {
                assert!(limiter.check(&BUSY, client).await.is_allowed());
            }
            pass(1).await;
        }
    };
    assert_tenants_keep_their_use(&limiter, 1000, flood).await;
}
