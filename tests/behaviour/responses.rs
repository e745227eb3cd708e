//! Statuses, headers and bodies.

use axum::extract::Path;
use axum::http::header::RETRY_AFTER;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use ratelimit_runtime::{
    Builder, FaultSwitch, HeaderStyle, Limit, OnStoreError, RateLimitLayer, RateLimiter, limit,
    rate_limit,
};
use serde_json::json;
use tower_http::cors::{Any, CorsLayer};

use crate::support::{App, pass};

#[rate_limit(2, per = "60s")]
async fn twice() {}

#[rate_limit(1, per = "1m", name = "named")]
async fn named() {}

fn app(configure: impl FnOnce(Builder) -> Builder) -> App {
    App::new(
        configure(RateLimiter::in_memory()),
        Router::new().route("/", get(twice)).route("/named", get(named)),
    )
}

#[tokio::test(start_paused = true)]
async fn the_default_refusal_says_truly_when_to_retry() {
    let call = app(|builder| builder).get("/");
    let first = call.send().await;
    assert_eq!((first.standing(), first.number("x-ratelimit-reset")), ((200, 2, 1), Some(60)));
    assert_eq!((first.retry_after(), first.header("cache-control")), (None, None));
    pass(50_000).await;
    assert_eq!(call.send().await.standing(), (200, 2, 0));

    let refusal = call.send().await;
    assert_eq!(refusal.standing(), (429, 2, 0));
    assert_eq!((refusal.retry_after(), refusal.number("x-ratelimit-reset")), (Some(10), Some(10)));
    assert_eq!(refusal.header("cache-control"), Some("no-store"));
    assert_eq!(refusal.header("content-type"), Some("application/json"));
    assert_eq!(refusal.body, r#"{"detail":"Too Many Requests"}"#);
    pass(9_800).await;
    assert_eq!(call.send().await.retry_after(), Some(1));
    pass(200).await;
    assert_eq!(call.times().await, [200, 429]);
}

#[tokio::test]
async fn a_failed_handler_is_counted_and_has_headers() {
    #[rate_limit(2, per = "1m")]
    async fn forbidden() -> Result<(), StatusCode> {
        Err(StatusCode::FORBIDDEN)
    }
    let app = App::in_memory(Router::new().route("/", get(forbidden)));
    assert_eq!(app.get("/").send().await.standing(), (403, 2, 1));
    assert_eq!(app.get("/").times().await, [403, 429]);
}

#[tokio::test(start_paused = true)]
async fn headers_appear_once_and_describe_the_tightest_limit() {
    static FLOOR: Limit = limit!(4, per = "1h");
    #[rate_limit(1, per = "1s")]
    #[rate_limit(1, per = "1m", algo = "fixed")]
    async fn both() {}
    #[rate_limit(1000, per = "1m", cost = 400)]
    #[rate_limit(10, per = "1h")]
    async fn dear() {}
    let routes =
        Router::new().route("/", get(twice)).route("/both", get(both)).route("/dear", get(dear));
    let app = App::in_memory(routes.layer(RateLimitLayer::new(&FLOOR)));
    assert_eq!(app.get("/").send().await.standing(), (200, 2, 1));
    assert_eq!(app.get("/dear").send().await.standing(), (200, 1000, 600));
    app.get("/both").send().await;
    let refusal = app.get("/both").send().await;
    assert_eq!((refusal.standing(), refusal.retry_after()), ((429, 1, 0), Some(60)));
    pass(60_000).await;
    assert_eq!(app.get("/").send().await.standing(), (200, 4, 0));
}

#[tokio::test(start_paused = true)]
async fn each_style_has_only_its_own_headers() {
    for (style, expected) in [
        (
            HeaderStyle::RateLimit,
            &["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset"][..],
        ),
        (HeaderStyle::Ietf, &["ratelimit-policy", "ratelimit"]),
        (HeaderStyle::None, &[]),
    ] {
        let call = app(|builder| builder.headers(style)).get("/named");
        for retry_after in [None, Some(60)] {
            let answer = call.send().await;
            let names: Vec<_> =
                answer.headers.keys().filter(|name| name.as_str().contains("ratelimit")).collect();
            assert_eq!(
                (names == expected, answer.retry_after()),
                (true, retry_after),
                "{answer:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_structured_field_parser_reads_the_ietf_fields() {
    #[rate_limit(3, algo = "concurrent")]
    async fn in_flight() {}
    #[rate_limit(5, per = "1500ms")]
    async fn fractional() {}
    let routes = Router::new().route("/", get(twice)).route("/named", get(named));
    let routes = routes.route("/slots", get(in_flight)).route("/fractional", get(fractional));
    let app = App::new(RateLimiter::in_memory().headers(HeaderStyle::Ietf), routes);
    let parse = |field: Option<&str>| {
        let list: sfv::List = sfv::Parser::new(field.unwrap()).parse().unwrap();
        let [sfv::ListEntry::Item(item)] = &list[..] else { panic!("{list:?}") };
        let value = |value: &sfv::BareItem| match value.as_integer() {
            Some(number) => json!(i64::from(number)),
            None => json!(value.as_string().unwrap().as_str()),
        };
        let parameters =
            item.params.iter().map(|(name, parameter)| (name.to_string(), value(parameter)));
        json!([value(&item.bare_item), parameters.collect::<serde_json::Map<_, _>>()])
    };
    for (path, name, policy, state) in [
        ("/", "default", json!({ "q": 2, "w": 60 }), json!({ "r": 1, "t": 60 })),
        ("/named", "named", json!({ "q": 1, "w": 60 }), json!({ "r": 0, "t": 60 })),
        (
            "/slots",
            "default",
            json!({ "q": 3, "qu": "concurrent-requests" }),
            json!({ "r": 2, "t": 1 }),
        ),
        ("/fractional", "default", json!({ "q": 5 }), json!({ "r": 4, "t": 2 })),
    ] {
        let answer = app.get(path).send().await;
        assert_eq!(parse(answer.header("ratelimit-policy")), json!([name, policy]));
        assert_eq!(parse(answer.header("ratelimit")), json!([name, state]));
    }
}

#[tokio::test]
async fn problem_bodies_name_the_policy_but_never_the_handler() {
    let switch = FaultSwitch::new();
    let builder = RateLimiter::with_fault_switch(&switch).on_store_error(OnStoreError::Closed);
    let app = App::new(builder.problem_details(), Router::new().route("/", get(twice)));
    app.get("/").times::<2>().await;
    let refusal = app.get("/").send().await;
    assert_eq!(refusal.header("content-type"), Some("application/problem+json"));
    let types = "https://iana.org/assignments/http-problem-types";
    let expected = json!({
        "type": format!("{types}#quota-exceeded"),
        "title": "Too Many Requests",
        "status": 429,
        "violated-policies": ["default"],
    });
    assert_eq!(refusal.json(), expected);
    switch.fail();
    assert_eq!(
        app.get("/").client(2).send().await.json()["type"],
        format!("{types}#temporary-reduced-capacity")
    );
}

#[tokio::test(start_paused = true)]
async fn the_apps_own_refusal_keeps_the_headers() {
    let app = app(|builder| {
        builder.refusal(|refusal| {
            Json(json!([
                refusal.name(),
                refusal.limit(),
                refusal.retry_after().map(|d| d.as_secs())
            ]))
        })
    });
    app.get("/named").send().await;
    let refusal = app.get("/named").send().await;
    assert_eq!((refusal.standing(), refusal.retry_after()), ((429, 1, 0), Some(60)));
    assert_eq!(refusal.json(), json!(["named", 1, 60]));
}

#[tokio::test]
async fn a_direct_check_in_a_handler_can_answer_like_the_attribute() {
    static PER_ROOM: Limit = limit!(1, per = "1m");
    #[rate_limit(9, per = "1m")]
    async fn join(limiter: RateLimiter, Path(room): Path<String>) -> Result<(), Response> {
        limiter.response_for(&limiter.check(&PER_ROOM, &room).await).map_or(Ok(()), Err)
    }
    let app = App::in_memory(Router::new().route("/{room}", get(join)));
    assert_eq!(app.get("/a").send().await.standing(), (200, 9, 8));
    assert_eq!(app.get("/a").send().await.standing(), (429, 1, 0));
}

#[tokio::test]
async fn under_cors_a_preflight_is_free_and_a_browser_can_read_the_refusal() {
    static FLOOR: Limit = limit!(1, per = "1m");
    let cors = CorsLayer::new().allow_origin(Any).allow_methods(Any).expose_headers([RETRY_AFTER]);
    let app = App::in_memory(
        Router::new().route("/", post(twice)).layer(RateLimitLayer::new(&FLOOR)).layer(cors),
    );
    let call = app.get("/").header("origin", "https://example.com");
    let preflight =
        call.clone().method(Method::OPTIONS).header("access-control-request-method", "POST");
    assert_eq!(preflight.times().await, [200; 2]);
    assert_eq!(call.clone().json("").status().await, 200);
    let refusal = call.json("").send().await;
    assert_eq!((refusal.status, refusal.header("access-control-allow-origin")), (429, Some("*")));
    assert_eq!(refusal.header("access-control-expose-headers"), Some("retry-after"));
}

#[tokio::test]
async fn a_rejection_shapes_every_answer_and_keeps_our_status_and_headers() {
    #[rate_limit(1, per = "1m", key = "user+query(id)", name = "shaped", key_by = word)]
    #[rate_limit(9, per = "1m", key_by = word, name = "roomy")]
    async fn handler(Path(word): Path<String>) {}
    let switch = FaultSwitch::new();
    let builder = RateLimiter::with_fault_switch(&switch).on_store_error(OnStoreError::Closed);
    let builder = builder.deny_ranges(["198.51.100.9"]).rejection(|refusal| {
        let limits: Vec<_> =
            refusal.limits().iter().map(|l| (l.name(), l.limit(), l.remaining())).collect();
        let body = json!([refusal.status().as_u16(), refusal.request().uri.path(), limits]);
        (
            StatusCode::IM_A_TEAPOT,
            [("retry-after", "999"), ("x-detail", refusal.detail())]
                .map(|(n, v)| (n, v.to_owned())),
            Json(body),
        )
    });
    let app = App::new(builder, Router::new().route("/{word}", get(handler)));
    let ann = |path| app.get(path).with(ratelimit_runtime::Caller::new("ann"));
    assert_eq!(ann("/a?id=1").status().await, 200);
    let over = ann("/a?id=1").send().await;
    assert_eq!((over.standing(), over.retry_after()), ((429, 1, 0), Some(60)));
    assert_eq!(over.json(), json!([429, "/a", [["shaped", 1, 0]]]));
    switch.fail();
    for (call, status, detail) in [
        (ann("/a"), 400, "Missing a valid id query parameter"),
        (app.get("/a?id=1"), 401, "Missing a valid user"),
        (ann("/a?id=1").from("198.51.100.9"), 403, "Forbidden"),
        (app.get("/a?id=1").without_peer(), 500, ""),
        (ann("/a?id=2"), 503, "Service Unavailable"),
    ] {
        let answer = call.send().await;
        assert_eq!((answer.status, answer.json()), (status, json!([status, "/a", []])));
        assert!(answer.header("x-detail").unwrap().contains(detail));
        assert_eq!(answer.header("www-authenticate").is_some(), status == 401);
    }
    let decision = app.limiter.check(&limit!(1, per = "1m"), ()).await;
    let body = app.limiter.response_for(&decision).unwrap().into_body();
    assert_eq!(axum::body::to_bytes(body, 99).await.unwrap(), r#"[503,"/",[]]"#);
}

#[tokio::test]
async fn limits_with_headers_of_their_own_are_settled_and_described_apart() {
    #[rate_limit(3, per = "1h")]
    #[rate_limit(5, per = "1h", headers = "requests")]
    #[rate_limit(100, per = "1h", cost = input, name = "llm.input", headers = "input")]
    #[rate_limit(50, per = "1h", cost = 40, name = "llm.output", headers = "Output-Tokens")]
    async fn complete(Path(input): Path<u64>, charge: ratelimit_runtime::Charge) {
        charge.of("output-tokens").settle(7).await;
        charge.of("llm.output").settle(30).await;
        charge.settle(input / 2).await;
    }
    App::on_both_stores(Router::new().route("/{input}", get(complete)), async |app| {
        for (input, status, left) in
            [(60, 200, [2, 4, 70, 43]), (80, 429, [2, 4, 70, 43]), (20, 200, [1, 3, 60, 36])]
        {
            let answer = app.get(&format!("/{input}")).send().await;
            let remaining = |end| answer.number(&format!("x-ratelimit-remaining{end}"));
            let own = ["-requests", "-input", "-output-tokens"].map(|end| remaining(end).unwrap());
            assert_eq!((answer.status, &own[..]), (status, &left[1..]));
            assert_eq!(remaining(""), (status == 200).then_some(left[0]));
            assert_eq!(answer.number("x-ratelimit-limit-output-tokens"), Some(50));
            assert!(answer.number("x-ratelimit-reset-input").is_some());
        }
    })
    .await;
}

#[tokio::test]
async fn an_upstreams_429_gets_our_headers_as_a_200_would() {
    #[rate_limit(9, per = "1m")]
    async fn relay() -> impl axum::response::IntoResponse {
        (
            StatusCode::TOO_MANY_REQUESTS,
            [("x-ratelimit-limit", "7"), ("x-ratelimit-remaining", "0")],
        )
    }
    let app = App::in_memory(Router::new().route("/", get(relay)));
    assert_eq!(app.get("/").send().await.standing(), (429, 9, 8));
}

#[tokio::test]
async fn an_ietf_quota_is_never_below_what_remains() {
    #[rate_limit(1, per = "2s", algo = "token_bucket", burst = 5)]
    async fn bucket() {}
    let builder = RateLimiter::in_memory().headers(HeaderStyle::Ietf);
    let answer = App::new(builder, Router::new().route("/", get(bucket))).get("/").send().await;
    assert_eq!(answer.header("ratelimit-policy"), Some(r#""default";q=5;w=10"#));
    assert_eq!(answer.header("ratelimit"), Some(r#""default";r=4;t=2"#));
}

#[tokio::test]
async fn a_plan_of_zero_is_told_so_in_either_body() {
    #[rate_limit(5, per = "1m", plans(unpaid = 0))]
    async fn paid() {}
    for builder in [RateLimiter::in_memory(), RateLimiter::in_memory().problem_details()] {
        let app = App::new(builder, Router::new().route("/", get(paid)));
        let answer =
            app.get("/").with(ratelimit_runtime::Caller::new(1).plan("unpaid")).send().await;
        assert_eq!((answer.status, answer.retry_after()), (429, None));
        assert_eq!(answer.json()["detail"], "The client's plan or quota allows no requests");
    }
}
