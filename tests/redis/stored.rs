//! What a client costs in Redis, and when keys go.

use std::time::Duration;

use ratelimit_runtime::{Limit, RateLimiter, limit};
use ratelimit_tests::Redis;

use crate::support::pass;

static SLIDING: Limit = limit!(2, per = "1h");
static FIXED: Limit = limit!(2, per = "1h", algo = "fixed", name = "thirteen-byte");
static BUCKET: Limit = limit!(2, per = "1h", algo = "token_bucket");

#[tokio::test]
async fn a_client_with_one_request_takes_at_most_128_bytes() {
    let redis = Redis::start();
    let limiter = RateLimiter::redis(redis.url()).build().unwrap();
    for limit in [&SLIDING, &FIXED, &BUCKET] {
        assert!(limiter.check(limit, "x".repeat(100_000)).await.is_allowed());
    }
    let sizes: Vec<u32> =
        redis.keys().iter().map(|key| redis.query(&["MEMORY", "USAGE", key])).collect();
    assert!(sizes.len() == 3 && sizes.iter().all(|&size| size <= 128), "{sizes:?}");
}

#[tokio::test]
async fn a_key_that_lost_its_ttl_gets_it_back_whether_allowed_or_refused() {
    let redis = Redis::start();
    let limiter = RateLimiter::redis(redis.url()).build().unwrap();
    for allowed in [true, true, false] {
        for limit in [&SLIDING, &FIXED, &BUCKET] {
            assert_eq!(limiter.check(limit, "ann").await.is_allowed(), allowed);
        }
        for key in redis.keys() {
            assert!(
                (1_700_000..=3_640_000).contains(&redis.query::<i64>(&["PTTL", &key])),
                "{key}"
            );
            redis.run(&["PERSIST", &key]);
        }
    }
}

#[tokio::test]
async fn keys_end_with_their_window() {
    static BRIEF: Limit = limit!(1, per = "1ms");
    let redis = Redis::start();
    let limiter = RateLimiter::redis(redis.url()).build().unwrap();
    assert!(limiter.check(&BRIEF, "ann").await.is_allowed());
    pass(20).await;
    assert_eq!(redis.keys(), [""; 0]);
}

#[tokio::test]
async fn a_clean_end_removes_the_records_of_its_calls() {
    let (redis, cluster) = (Redis::start(), ratelimit_tests::Cluster::start());
    for (url, nodes) in
        [(redis.url(), std::slice::from_ref(&redis)), (cluster.url(), &cluster.nodes)]
    {
        let records = || {
            nodes
                .iter()
                .map(|node| node.query::<Vec<String>>(&["KEYS", "*:call:*"]).len())
                .sum::<usize>()
        };
        for is_dropped in [true, false] {
            let limiter =
                RateLimiter::redis(&url).deadline(Duration::from_secs(5)).build().unwrap();
            for client in 0..20 {
                assert!(limiter.check(&SLIDING, client).await.is_allowed());
            }
            assert_ne!(records(), 0);
            if is_dropped {
                drop(limiter);
            } else {
                limiter.shutdown().await;
            }
            assert_eq!(records(), 0, "{url}");
        }
    }
}
