//! Limits that are made at run time.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use ratelimit_runtime::{
    Algorithm, Caller, ErrorKind, Limit, LimitBuilder, Override, RateLimitLayer, RateLimiter,
};

use crate::from_file;
use crate::support::App;
use crate::support::logs::Logs;

const HOUR: Duration = Duration::from_secs(3600);

fn hourly(name: &str, count: u64) -> LimitBuilder {
    Limit::builder(name, count, HOUR)
}

fn behind(limit: Limit) -> Router {
    Router::new().route("/", get("")).layer(RateLimitLayer::new(&limit))
}

#[tokio::test]
async fn it_works_in_a_layer_in_a_direct_call_and_in_every_view() {
    let bucket = hourly("uploads", 1).algo(Algorithm::TokenBucket).burst(3);
    let limit = bucket.key(" User | ip ").build().unwrap();
    assert_eq!((limit.key(), limit.location().0), ("user|ip", file!()));
    App::on_both_stores(behind(limit), async |app| {
        let ann = Caller::new("ann");
        assert_eq!(app.get("/").times().await, [200, 200, 200, 429]);
        assert_eq!(app.get("/").with(ann.clone()).send().await.standing(), (200, 3, 2));
        assert_eq!(app.limiter.check(&limit, &ann).await.remaining(), 1);
        let usage = app.limiter.usage(&ann).await.unwrap();
        assert_eq!((usage[0].name, usage[0].used), ("uploads", Some(2)));
        app.limiter.set_override(Override::of("uploads").scale(2)).await.unwrap();
        assert_eq!(app.left("uploads").await, 3);
    })
    .await;
}

#[tokio::test]
async fn configuration_reaches_it_at_its_first_use_or_before() {
    let limit = hourly("Run-Time", 5).build().unwrap();
    let text = "store = 'memory'\nscale = 2\nlimits.run_time.count = 7";
    let logs = Logs::capture();
    let early = from_file(text).limit(&limit).overrides([Override::of("Run-Time").scale(3)]);
    let early = early.build().unwrap();
    assert_eq!(early.peek("Run-Time", "ann").await.unwrap().limit(), Some(42));
    assert_eq!(logs.count("WARN"), 0);

    let late = from_file(text).build().unwrap();
    assert_eq!(late.peek("Run-Time", "ann").await.unwrap_err().kind(), ErrorKind::UnknownLimit);
    assert_eq!(late.check(&limit, "ann").await.limit(), Some(14));
    late.reload(toml::from_str(&text.replace('7', "8")).unwrap()).unwrap();
    assert_eq!(late.peek("Run-Time", "ann").await.unwrap().limit(), Some(16));
}

#[tokio::test]
async fn a_name_belongs_to_the_limiter_that_uses_it() {
    let [one, two] = [1, 2].map(|count| hourly("per-test", count).build().unwrap());
    assert_eq!(hourly(" per-test ", 1).build().unwrap(), one);
    assert_eq!(App::in_memory(behind(one)).get("/").times().await, [200, 429, 429]);
    assert_eq!(App::in_memory(behind(two)).get("/").times().await, [200, 200, 429]);

    let namesake = hourly("api", 1).build().unwrap();
    for builder in [
        RateLimiter::in_memory().limit(&one).limit(&two),
        RateLimiter::in_memory().limit(&namesake),
    ] {
        assert!(
            builder.build().unwrap_err().to_string().contains("two different limits have one name")
        );
    }
    let (logs, app) =
        (Logs::capture(), App::new(RateLimiter::in_memory().limit(&one), behind(two)));
    assert_eq!((app.get("/").times().await, logs.count("have one name")), ([500; 2], 1));
}

#[test]
fn a_mistake_has_the_attributes_own_message() {
    for (builder, message) in [
        (hourly("two words", 1), "a name is 1 to 64 ASCII letters"),
        (hourly("x", 0), "the count must be a whole number from 1 to 10^12"),
        (hourly("x", u64::MAX), "the count must be a whole number from 1 to 10^12"),
        (hourly("x", 10_001).algo(Algorithm::Concurrent), "from 1 to 10000"),
        (hourly("x", 1).burst(2), "only a token bucket has a `burst`"),
        (
            hourly("x", 1).algo(Algorithm::TokenBucket).burst(0),
            "`burst` must be a whole number from 1",
        ),
        (Limit::builder("x", 1, Duration::ZERO), r#"must be from "1ms" to "366d""#),
        (Limit::builder("x", 1, Duration::from_micros(1500)), "a whole number of milliseconds"),
        (hourly("x", 1).key("usr"), "unknown key source `usr`; did you mean `user`?"),
        (hourly("x", 1).key("ip|user"), "`user` is never reached"),
        (hourly("x", 1).key(""), "a key source is missing"),
    ] {
        let error = builder.build().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(message),
            "{error}"
        );
    }
}
