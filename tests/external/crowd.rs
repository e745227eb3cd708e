//! More clients than the quick tests have time for.

use futures_util::{StreamExt, stream};
use ratelimit_runtime::{Limit, limit};
use ratelimit_tests::Redis;

use crate::support::App;

#[tokio::test(flavor = "multi_thread")]
async fn twenty_five_thousand_clients_each_use_exactly_their_count_over_two_instances() {
    static MINUTE: Limit = limit!(200, per = "1m");
    let redis = Redis::start();
    let [busy, other] = [(); 2].map(|()| App::sharing(&redis.url(), axum::Router::new()).limiter);
    let client = async |client: u32| {
        for _ in 0..6 {
            assert!(busy.check(&MINUTE, client).await.is_allowed());
        }
        assert_eq!(other.check(&MINUTE, client).cost(194).await.used(), Some(200));
    };
    stream::iter(0..25_000).for_each_concurrent(5000, client).await;
}
