//! gRPC's statuses, in our answers and in the app's. `external/tonic.rs` has a real client.

use std::convert::Infallible;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use http_body::Frame;
use ratelimit_runtime::{Caller, FaultSwitch, RateLimitLayer, RateLimiter, limit, rate_limit};

use crate::support::App;

const GRPC: (&str, &str) = ("content-type", "application/grpc");

#[tokio::test(start_paused = true)]
async fn each_answer_of_ours_has_its_grpc_status_beside_its_http_status() {
    #[rate_limit(1, per = "1500ms", key = "user+query(id)", cost = cost, on_store_error = "closed")]
    async fn method(Path(cost): Path<u8>) {}
    let switch = FaultSwitch::new();
    let builder =
        RateLimiter::with_fault_switch(&switch).deny_ranges(["198.51.100.9"]).rejection(|_| "HTML");
    let app = App::new(builder, Router::new().route("/{cost}", get(method)));
    let guest = |path| app.get(path).header("content-type", "Application/gRPC+proto");
    let ann = |path| guest(path).with(Caller::new("ann"));
    ann("/1?id=1").send().await;
    for (call, status, code, pushback) in [
        (ann("/1?id=1"), 429, "8", "1500"),
        (ann("/2?id=1"), 429, "8", "-1"),
        (ann("/1"), 400, "3", "-1"),
        (guest("/1?id=1"), 401, "16", "-1"),
        (ann("/1?id=1").from("198.51.100.9"), 403, "7", "-1"),
        (guest("/1?id=1").without_peer(), 500, "13", "-1"),
        (ann("/1?id=2"), 503, "14", "1000"),
    ] {
        if code == "14" {
            switch.fail();
        }
        let answer = call.send().await;
        assert_eq!((answer.status, &*answer.body), (status, ""));
        assert_eq!(answer.header(GRPC.0), Some("application/grpc+proto"));
        assert_eq!(answer.header("grpc-status"), Some(code));
        assert_eq!(answer.header("grpc-retry-pushback-ms"), Some(pushback));
        assert!(answer.header("grpc-message").is_some());
    }
}

#[tokio::test]
async fn no_method_or_content_type_changes_a_refusals_status() {
    #[rate_limit(1, per = "1h", key = "api_key")]
    async fn attribute() {}
    let layer = RateLimitLayer::new(&limit!(1, per = "1h", key = "api_key"));
    let routes = Router::new().route("/layer", any("")).layer(layer);
    let routes =
        routes.route("/attribute", any(attribute)).route("/extractor", any(async |_: Caller| ()));
    App::on_both_stores(routes, async |app| {
        for path in ["/layer", "/attribute", "/extractor"] {
            for method in [Method::GET, Method::HEAD, Method::POST] {
                for (sent, answered) in [
                    ("application/grpc", "application/grpc"),
                    ("application/grpc+json", "application/grpc+json"),
                    ("Application/gRPC-Web+Proto ; a=b", "application/grpc-web+proto"),
                    ("application/grpc+x, text/html", "application/grpc"),
                    ("application/grpcx", "application/json"),
                ] {
                    let answer =
                        app.get(path).method(method.clone()).header(GRPC.0, sent).send().await;
                    assert_eq!((answer.status, answer.header(GRPC.0)), (401, Some(answered)));
                }
            }
        }
    })
    .await;
}

#[tokio::test]
async fn the_status_that_the_app_chose_for_a_refusal_stays_too() {
    let routes = Router::new().fallback("").layer(RateLimitLayer::new(&limit!(1, per = "1h")));
    let app = App::new(RateLimiter::in_memory().refusal(|_| (StatusCode::FORBIDDEN, "No")), routes);
    assert_eq!(app.get("/").header(GRPC.0, GRPC.1).times().await, [200, 403]);
}

#[tokio::test]
async fn a_grpc_layer_answers_calls_with_200_and_counts_each_method() {
    let layer = RateLimitLayer::new(&limit!(1, per = "1h", key = "route+ip")).grpc();
    let routes = Router::new().route("/Cart/{*rest}", any("")).route("/users/{name}", any(""));
    App::on_both_stores(routes.fallback("").layer(layer), async |app| {
        for (path, code) in [
            ("/Cart/Add", None),
            ("/Cart/Remove", None),
            ("/Cart/Add?again", Some("8")),
            ("/shop.v1.Stock/Count", None),
            ("/shop.v1.Stock/Count", Some("8")),
            ("/users/ann", None),
            ("/users/bob", Some("8")),
            ("/no/such/method", None),
            ("/nor-this/one", Some("8")),
        ] {
            let answer = app.get(path).header(GRPC.0, GRPC.1).send().await;
            assert_eq!((answer.status, answer.header("grpc-status")), (200, code), "{path}");
        }
        assert_eq!(app.get("/Cart/Add").status().await, 429);
    })
    .await;
}

/// Answers with a gRPC status in the `headers` or the `trailers`, or over plain `http`.
fn answer(place: &str, code: u16) -> Response {
    let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
    match place {
        "headers" => (status, [GRPC]).into_response(),
        "trailers" => {
            let frames = [Frame::data(Bytes::from("message")), Frame::trailers(status)];
            let frames = futures_util::stream::iter(frames.map(Ok::<_, Infallible>));
            ([GRPC], Body::new(http_body_util::StreamBody::new(frames))).into_response()
        }
        _ => (StatusCode::from_u16(code).unwrap(), [("grpc-status", "0")]).into_response(),
    }
}

#[tokio::test]
async fn a_failed_call_is_no_success_wherever_its_status_is() {
    #[rate_limit(9, per = "1h", charge_on = "2xx", name = "grpc.paid")]
    #[rate_limit(
        9,
        per = "1h",
        key = "query(as)",
        charge_on = "401",
        reset_on = "2xx",
        name = "grpc.login"
    )]
    async fn method(Path((place, code)): Path<(String, u16)>) -> Response {
        answer(&place, code)
    }
    App::on_both_stores(Router::new().route("/{place}/{code}", get(method)), async |app| {
        for (path, paid, failures) in [
            ("headers/16", 0, 1),
            ("trailers/16", 0, 2),
            ("trailers/14", 0, 2),
            ("trailers/99", 0, 2),
            ("http/401", 0, 3),
            ("trailers/0", 1, 0),
            ("headers/16", 1, 1),
            ("headers/0", 2, 0),
            ("http/200", 3, 0),
        ] {
            app.get(&format!("/{path}?as=ann")).header(GRPC.0, GRPC.1).send().await;
            let used =
                async |limit, key| app.limiter.peek(limit, key).await.unwrap().used().unwrap();
            assert_eq!(
                (used("grpc.paid", "192.0.2.1").await, used("grpc.login", "ann").await),
                (paid, failures),
                "{path}"
            );
        }
        // A client that leaves before the status keeps its charge.
        drop(app.get("/trailers/14?as=ann").open().await);
        assert_eq!(app.left("grpc.paid").await, 5);
    })
    .await;
}
