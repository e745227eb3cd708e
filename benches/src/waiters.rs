//! A long queue for one key: how much of the rate it uses, and what it costs Redis and other checks.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use ratelimit_runtime::{Limit, RateLimiter, limit};
use ratelimit_tests::Redis;

use crate::ledger::Ledger;
use crate::subject::address;

const WAITERS: u32 = 50_000;
const ROUND: Duration = Duration::from_secs(3);

static ELSEWHERE: Limit = limit!(1_000_000_000, per = "1h", name = "elsewhere");

pub(crate) async fn run() {
    println!(
        "| Limit | Instances | Share of the rate | Script calls for each admission | 503s elsewhere |\n|---|--:|--:|--:|--:|"
    );
    let limits = [
        (
            "100 a second, `token_bucket` with a burst of 5",
            limit!(100, per = "1s", algo = "token_bucket", burst = 5, name = "slow"),
            5,
        ),
        (
            "2,000 a second, `token_bucket` with a burst of 50",
            limit!(2000, per = "1s", algo = "token_bucket", burst = 50, name = "fast"),
            50,
        ),
        ("10,000 a second, `sliding`", limit!(10_000, per = "1s", name = "window"), 10_000),
    ];
    for ((title, limit, burst), instances) in
        limits.into_iter().flat_map(|row| [(row, 1), (row, 4)])
    {
        let redis = Redis::start();
        let fleet: Vec<_> =
            (0..instances).map(|_| RateLimiter::redis(redis.url()).build().unwrap()).collect();
        try_join_all(fleet.iter().map(RateLimiter::connect)).await.unwrap();
        let limiter = &fleet[0];
        let waiter = |(_, limiter): (u32, &RateLimiter)| {
            let limiter = limiter.clone();
            tokio::spawn(async move {
                let check = limiter.check(&limit, ()).wait_up_to(Duration::from_hours(1));
                // The half second lets a window that has just returned be used.
                let decision =
                    tokio::time::timeout(ROUND + Duration::from_millis(500), check).await.ok()?;
                assert!(decision.is_allowed());
                Some(Instant::now())
            })
        };
        let waiters: Vec<_> = (0..WAITERS).zip(fleet.iter().cycle()).map(waiter).collect();

        let (start, mut others, mut unavailable) = (Instant::now(), 0, 0);
        while start.elapsed() < ROUND {
            unavailable +=
                u32::from(limiter.check(&ELSEWHERE, address(others)).await.is_unavailable());
            others += 1;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        // The calls are counted before all that still wait give up at once.
        let (calls, counted) = (redis.calls("evalsha") - u64::from(others), Instant::now());
        let mut admitted: Vec<Instant> =
            try_join_all(waiters).await.unwrap().into_iter().flatten().collect();
        admitted.sort_unstable();
        crate::assert_no_fallback();
        Ledger::of("elsewhere").audit(limiter, others, others - unavailable).await;
        let window = admitted.len()
            - admitted.partition_point(|time| time.elapsed() > Duration::from_secs(2));
        let used = limiter.peek(&limit, ()).await.unwrap().used().unwrap();
        assert!(used <= window as u64, "Redis holds {used}, and {window} were admitted of late");

        // From the first admission to the last, less what was there from the start.
        let span = admitted[admitted.len() - 1] - admitted[0];
        let share = (admitted.len() - burst) as f64 / span.as_secs_f64() / limit.count() as f64;
        let calls = calls as f64 / admitted.partition_point(|&time| time <= counted) as f64;
        println!(
            "| {title} | {instances} | {:.1}% | {calls:.2} | {unavailable} of {others} |",
            100.0 * share
        );
    }
}
