//! `peek` and `usage` tell what the next request meets, whatever sets its count.

use std::time::{Duration, SystemTime};

use axum::Router;
use axum::routing::get;
use fastrand::Rng;
use ratelimit_runtime::{
    Caller, Limit, Mode, Override, Quota, RateLimitLayer, RateLimiter, limit, rate_limit,
};
use ratelimit_tests::Redis;
use serde_json::json;

use crate::support::{App, pass};

static SLIDING: Limit = limit!(
    4,
    per = "1h",
    key = "tenant",
    name = "viewed-sliding",
    plans(pro = 8, vip = unlimited, unpaid = 0)
);
static MONTHLY: Limit = limit!(
    4,
    per = "calendar month",
    key = "caller(project)",
    name = "viewed-monthly",
    plans(pro = 8)
);
static BUCKET: Limit = limit!(
    4,
    per = "1d",
    algo = "token_bucket",
    burst = 6,
    key = "user|ip",
    name = "viewed-bucket"
);
const PLANS: [&str; 5] = ["free", "Pro", "vip", "unpaid", "team"];

fn routes() -> Router {
    #[rate_limit(use = SLIDING)]
    async fn sliding() {}
    #[rate_limit(use = MONTHLY)]
    async fn monthly() {}
    #[rate_limit(use = BUCKET)]
    async fn bucket() {}
    let mut router = Router::new();
    for (limit, handler) in
        [(SLIDING, get(sliding)), (MONTHLY, get(monthly)), (BUCKET, get(bucket))]
    {
        router = router.route(&format!("/attribute/{}", limit.name()), handler);
        router = router
            .route(&format!("/layer/{}", limit.name()), get("").layer(RateLimitLayer::new(&limit)));
    }
    router
}

fn random_caller(rng: &mut Rng, seed: u64, limit: Limit) -> Caller {
    let id = format!("{seed}/{}", rng.u8(..2));
    let caller =
        Caller::new(&id).tenant(&id).attribute("project", &id).plan(rng.choice(PLANS).unwrap());
    let quota = Quota::new(rng.u64(..12));
    let days = Duration::from_secs(86_400 * rng.u64(1..40));
    let quota = match rng.u8(..8) {
        0 => quota,
        1 => quota.per(days),
        2 if limit != BUCKET => quota.until(SystemTime::now() + days),
        3 => Quota::unlimited(),
        _ => return caller,
    };
    caller.quota(limit.name(), quota)
}

async fn change_the_rules(limiter: &RateLimiter, rng: &mut Rng, limit: Limit, caller: &Caller) {
    let subject = match rng.u8(..3) {
        0 => Override::of(&limit).client(caller),
        1 if limit != BUCKET => Override::of(&limit).plan("pro"),
        _ => Override::of(&limit),
    };
    match rng.u8(..20) {
        0 => limiter.set_override(subject.count(rng.u64(..12))).await.unwrap(),
        1 => limiter.set_override(subject.scale(1.5)).await.unwrap(),
        2 => limiter.set_override(subject.mode(Mode::Off)).await.unwrap(),
        3..9 => drop(limiter.remove_override(subject).await.unwrap()),
        9..12 => {
            let plans = json!({ "team": rng.u64(..12), "pro": rng.u64(1..12) });
            let own = json!({ "count": rng.u64(1..12), "plans": plans, "per": rng.choice(["", "", "2d"]) });
            let config = json!({ "scale": rng.u8(1..3), "limits": { limit.name(): own } });
            limiter.reload(serde_json::from_value(config).unwrap()).unwrap();
        }
        _ => {}
    }
}

/// Whether it passed, and the count and what remained, unless nothing was counted.
async fn request(
    app: &App,
    way: &str,
    limit: Limit,
    caller: &Caller,
) -> (bool, Option<(u64, u64)>) {
    if way == "direct" {
        let decision = app.limiter.check(&limit, caller).await;
        return (
            decision.is_allowed(),
            decision.limit().map(|count| (count, decision.remaining())),
        );
    }
    let answer = app.get(&format!("/{way}/{}", limit.name())).with(caller.clone()).send().await;
    (
        answer.status == 200,
        answer.number("x-ratelimit-limit").zip(answer.number("x-ratelimit-remaining")),
    )
}

async fn views_agree(app: App, seeds: u64, longest_pause: u64) {
    let mut kinds = std::collections::BTreeSet::new();
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let limit = rng.choice([SLIDING, MONTHLY, BUCKET]).unwrap();
        for step in 0..60 {
            let caller = random_caller(&mut rng, seed, limit);
            change_the_rules(&app.limiter, &mut rng, limit, &caller).await;
            pass(rng.u64(..=longest_pause) >> rng.u8(..8)).await;

            let peek = app.limiter.peek(&limit, &caller).await.unwrap();
            let usage = app.limiter.usage(&caller).await.unwrap();
            let row = usage.iter().find(|row| row.name == limit.name());
            let way = rng.choice(["attribute", "layer", "direct"]).unwrap();
            let (has_passed, figures) = request(&app, way, limit, &caller).await;

            let before =
                figures.map(|(count, remaining)| (count, remaining + u64::from(has_passed)));
            let place = format!("seed {seed}, step {step}, {way}");
            assert_eq!(
                (peek.is_allowed(), peek.limit().map(|count| (count, peek.remaining()))),
                (has_passed, before),
                "{place}"
            );
            assert_eq!(row.and_then(|row| row.limit.zip(row.remaining)), before, "{place}");
            assert_eq!(row.and_then(|row| row.used), peek.used(), "{place}");
            kinds.insert((way, has_passed, figures.is_some()));
        }
    }
    assert_eq!(kinds.len(), 9, "each way is refused, counted and let through uncounted");
}

#[tokio::test(start_paused = true)]
async fn in_memory() {
    views_agree(App::in_memory(routes()), 24, 3_600_000).await;
}

#[tokio::test]
async fn on_redis() {
    let redis = Redis::start();
    views_agree(App::sharing(&redis.url(), routes()), 6, 0).await;
}
