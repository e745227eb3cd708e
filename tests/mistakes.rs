//! Set-up mistakes are loud, and never mean "unlimited". This binary declares two conflicting
//! limits, so `make_service` fails throughout it.

mod support;

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use ratelimit_runtime::{
    Builder, ErrorKind, Limit, RateLimitLayer, RateLimiter, limit, rate_limit,
};
use support::logs::Logs;
use support::{App, verifying};

#[rate_limit(5, per = "1m", key = "api_key|ip", name = "a-keyed")]
async fn keyed() {}

#[rate_limit(5, per = "1m", name = "clash")]
async fn five() {}

#[rate_limit(6, per = "1m", name = "clash")]
async fn six() {}

static FLOOR: Limit = limit!(5, per = "1m");

fn routes() -> Router {
    Router::new().route("/", get(keyed)).route("/five", get(five)).route("/six", get(six))
}

#[test]
fn make_service_names_the_limit_and_the_fix() {
    let error =
        |builder: Builder| builder.build().unwrap().make_service(routes()).unwrap_err().to_string();
    let (unverified, clashing) =
        (error(RateLimiter::in_memory()), error(verifying(RateLimiter::in_memory())));
    assert!(
        unverified.contains("`a-keyed` (tests/mistakes.rs:")
            && unverified.contains("verify_api_key"),
        "{unverified}"
    );
    assert_eq!(clashing.matches("`clash` (tests/mistakes.rs:").count(), 2, "{clashing}");
}

#[tokio::test]
async fn a_mistake_that_a_request_meets_is_a_500_and_one_log_line() {
    let (logs, good) = (Logs::capture(), App::in_memory(routes()));
    let uninstalled = App { router: routes(), ..good.clone() };
    let inside_out =
        App { router: good.router.clone().layer(RateLimitLayer::new(&FLOOR)), ..good.clone() };
    for (call, fix) in [
        (uninstalled.get("/"), "no limiter is installed"),
        (inside_out.get("/"), "after any `RateLimitLayer`"),
        (good.get("/").key("ann/t/p/s").without_peer(), "`MockConnectInfo`"),
        (App::new(RateLimiter::in_memory(), routes()).get("/"), "`.verify_api_key(…)`"),
        (good.get("/five"), "two different limits have one name"),
    ] {
        assert_eq!(call.times().await, [500; 3]);
        assert_eq!(call.send().await.body.contains(fix), cfg!(debug_assertions));
        assert_eq!(logs.count(fix), 1, "{}", logs.text());
    }
}

#[test]
fn build_names_a_bad_setting() {
    let memory = RateLimiter::in_memory;
    let cases = vec![
        (
            memory().trusted_proxies(["10.0.0.0/8", "10.0.0.0/33"]),
            r#"`trusted_proxies` has "10.0.0.0/33""#,
        ),
        (memory().allow_ranges(["localhost"]), r#"`allow_ranges` has "localhost""#),
        (memory().deny_ranges([""]), r#"`deny_ranges` has """#),
        (
            memory().trusted_hops(1).client_ip_header("X Real IP"),
            r#"`client_ip_header` has "X Real IP""#,
        ),
        (memory().api_key_header("key:"), r#"`api_key_header` has "key:""#),
        (memory().client_ip_header("x-real-ip"), "needs `trusted_proxies` or `trusted_hops`"),
        (
            memory().trusted_hops(1).trusted_proxies(["::1"]),
            "`trusted_proxies` or `trusted_hops`, not both",
        ),
        (memory().api_key_header("a").api_key_from_bearer(), "not both"),
        (memory().ipv6_prefix(0), "`ipv6_prefix`"),
        (memory().max_clients(0), "`max_clients`"),
        (memory().max_memory(256), "`max_memory`"),
        (memory().deadline(Duration::ZERO), "`deadline`"),
        (memory().slot_lease(Duration::MAX), "`slot_lease`"),
        (RateLimiter::redis("redis://localhost").prefix("{app}"), "`prefix`"),
        (RateLimiter::redis("localhost:6379"), "a URL looks like"),
        (RateLimiter::redis("redis://:s3cret/word@localhost"), "percent-encoded"),
        (RateLimiter::redis("redis+cluster://:s3cret@one,two:port"), "a URL looks like"),
        (RateLimiter::redis("redis+sentinel://:s3cret@localhost"), "name the service"),
        #[cfg(feature = "crypto")]
        (RateLimiter::redis("redis://localhost").tls_server_name("cache"), "`rediss://`"),
        #[cfg(feature = "crypto")]
        (RateLimiter::redis("rediss://localhost").tls_server_name("a b"), "`tls_server_name`"),
        #[cfg(feature = "crypto")]
        (RateLimiter::redis("redis://localhost").tls_root_certificate(""), "certificate"),
        #[cfg(feature = "crypto")]
        (
            RateLimiter::redis("rediss://localhost").tls_root_certificate("/etc/ca.pem"),
            "certificate",
        ),
    ];
    for (builder, phrase) in cases {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(
            error.to_string().contains(phrase) && !error.to_string().contains("s3cret"),
            "{error}"
        );
    }
}

#[test]
fn an_error_gives_its_source() {
    use std::error::Error;
    let error = RateLimiter::redis("localhost:6379").build().unwrap_err();
    assert!(error.source().unwrap().is::<ratelimit_runtime::redis::RedisError>());
    let error = RateLimiter::in_memory().api_key_header("key:").build().unwrap_err();
    assert!(error.source().unwrap().is::<axum::http::header::InvalidHeaderName>());
}

#[tokio::test]
async fn limits_with_one_name_must_agree_on_what_they_count_and_on_outages() {
    #[rate_limit(5, per = "1m", name = "counting", charge_on = "2xx")]
    async fn successes() {}
    #[rate_limit(5, per = "1m", name = "counting", charge_on = "401")]
    async fn failures() {}
    #[rate_limit(5, per = "1m", name = "failing", on_store_error = "open")]
    async fn open() {}
    #[rate_limit(5, per = "1m", name = "failing", on_store_error = "closed")]
    async fn closed() {}
    #[rate_limit(5, per = "1m", name = "respelt", charge_on = "2xx")]
    async fn class() {}
    #[rate_limit(5, per = "1m", name = "respelt", charge_on = |status| status.is_success())]
    async fn function() {}
    for (route, status) in [
        (get(successes), 500),
        (get(failures), 500),
        (get(open), 500),
        (get(closed), 500),
        (get(class), 200),
        (get(function), 200),
    ] {
        assert_eq!(App::in_memory(Router::new().route("/", route)).get("/").status().await, status);
    }
}
