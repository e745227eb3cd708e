//! A rolling deploy: a released instance and a current one on one Redis.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::routing::get;
use futures_util::future::join_all;
use ratelimit_tests::Redis;
use tower::ServiceExt;

/// Each route and its count.
const ROUTES: [(&str, usize); 8] = [
    ("large", 10_000),
    ("exact", 20),
    ("coarse", 200),
    ("fixed", 20),
    ("bucket", 20),
    ("login", 20),
    ("held", 20),
    ("slots", 20),
];

macro_rules! handler {
    ($version:ident, $($options:tt)*) => {{
        #[$version::rate_limit($($options)*, key = "path(client)", crate = $version)]
        async fn handler(Path((_, status)): Path<(String, u16)>) -> (StatusCode, &'static str) {
            tokio::time::sleep(Duration::from_millis(2)).await;
            (StatusCode::from_u16(status).unwrap(), "a body, which holds a slot")
        }
        get(handler)
    }};
}

macro_rules! instance {
    ($version:ident, $redis:expr) => {{
        let limiter = $version::RateLimiter::redis($redis.url()).deadline(Duration::from_secs(5));
        let limiter = limiter.build().unwrap();
        let handlers = [
            handler!($version, 10_000, per = "1h", name = "large", algo = "fixed"),
            handler!($version, 20, per = "1h", name = "exact"),
            handler!($version, 200, per = "1h", name = "coarse", charge_on = "2xx"),
            handler!($version, 20, per = "1h", name = "fixed", algo = "fixed"),
            handler!($version, 20, per = "300d", name = "bucket", algo = "token_bucket"),
            handler!($version, 20, per = "1h", name = "login", charge_on = "2xx", ban = "1d"),
            handler!(
                $version,
                20,
                per = "300d",
                name = "held",
                algo = "token_bucket",
                charge_on = "2xx"
            ),
            handler!($version, 20, name = "slots", algo = "concurrent"),
        ];
        let mut router = Router::new();
        for ((route, _), handler) in ROUTES.iter().zip(handlers) {
            router = router.route(&format!("/{route}/{{client}}/{{status}}"), handler);
        }
        (router.layer(limiter.clone()), limiter)
    }};
}

/// Sends requests at once, to each of `apps` in turn, and gives the responses that were admitted.
async fn admitted(apps: &[&Router], path: &str, requests: usize) -> Vec<axum::response::Response> {
    let send =
        |app: &&Router| (*app).clone().oneshot(Request::get(path).body(Body::empty()).unwrap());
    let responses = join_all(apps.iter().cycle().take(requests).map(send)).await;
    responses.into_iter().flatten().filter(|response| ![429, 503].contains(&response.status().as_u16())).collect()
}

#[tokio::main]
async fn main() {
    let redis = Redis::start();
    let (old, old_limiter) = instance!(released, redis);
    old_limiter
        .set_override(released::Override::of("exact").client("vip").count(33))
        .await
        .unwrap();
    let (new, new_limiter) = instance!(current, redis);
    assert_eq!(admitted(&[&new], "/exact/vip/200", 50).await.len(), 33);

    // The released instance would prefetch under the first, which the end of this covers.
    for (route, count) in ROUTES.into_iter().skip(1) {
        for (client, first, second) in [("upgrade", &old, &new), ("rollback", &new, &old)] {
            let path = format!("/{route}/{client}/200");
            let before = admitted(&[first], &path, 7).await;
            assert_eq!(
                before.len() + admitted(&[second], &path, 2 * count).await.len(),
                count,
                "{path}"
            );
        }
        let (kept, failed) = (format!("/{route}/both/200"), format!("/{route}/both/500"));
        let mut served = Vec::new();
        for _ in 0..count / 2 {
            let both = [&old, &new];
            let (good, bad) = tokio::join!(admitted(&both, &kept, 3), admitted(&both, &failed, 2));
            served.extend(good);
            if !matches!(route, "coarse" | "login" | "held") {
                served.extend(bad);
            }
        }
        assert!((count - 4..=count).contains(&served.len()), "{} on {route}", served.len());
    }

    // Each takes what the other has prefetched into account, and gets the units that are returned.
    for (client, busy, other) in [("new", &new, &old), ("old", &old, &new)] {
        for (route, count) in [("large", 10_000), ("coarse", 200)] {
            let (path, mut served) = (format!("/{route}/{client}/200"), 0);
            for _ in 0..20 {
                served += admitted(&[busy], &path, 1).await.len();
            }
            served += admitted(&[other], &path, count).await.len();
            served += admitted(&[busy], &path, 2).await.len();
            // A refusal is remembered for a second.
            tokio::time::sleep(Duration::from_millis(1100)).await;
            served += admitted(&[other], &path, 500).await.len();
            assert_eq!(served, count, "{path}");
        }
    }

    for (client, app) in [("banned-before", &old), ("banned-after", &new)] {
        for _ in 0..21 {
            admitted(&[app], &format!("/login/{client}/200"), 1).await;
        }
        assert!(old_limiter.peek("login", client).await.unwrap().is_banned());
        assert!(new_limiter.peek("login", client).await.unwrap().is_banned());
    }

    // Each reads the blocks and overrides that the other wrote, and edits them further.
    new_limiter.set_override(current::Override::of("fixed").scale(0.5)).await.unwrap();
    new_limiter.block(current::Block::caller("eve")).await.unwrap();
    old_limiter.set_override(released::Override::of("exact").count(5)).await.unwrap();
    let (restarted, its_limiter) = instance!(current, redis);
    assert_eq!(admitted(&[&old], "/fixed/scaled-before/200", 50).await.len(), 10);
    assert_eq!(admitted(&[&restarted], "/fixed/scaled-after/200", 50).await.len(), 10);
    assert_eq!(admitted(&[&restarted], "/exact/anyone/200", 50).await.len(), 5);
    assert_eq!((old_limiter.blocks().len(), its_limiter.blocks().len()), (1, 1));
    assert!(old_limiter.unblock(released::Block::caller("eve")).await.unwrap());
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!((old_limiter.blocks().len(), its_limiter.blocks().len()), (0, 0));
    println!("rolling deploy: the released commit and this one count together");
}
