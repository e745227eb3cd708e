//! The layer on routes and on other services, and refused uploads.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::TcpStream;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Request};
use axum::http::Response;
use axum::routing::{get, post};
use ratelimit_runtime::{Limit, RateLimitLayer, RateLimiter, limit, rate_limit};
use tower::{ServiceBuilder, ServiceExt};

use crate::support::App;
use crate::support::logs::Logs;

static BY_ROUTE: Limit = limit!(1, per = "1h", key = "route+ip", name = "by-route");

#[tokio::test]
async fn each_route_has_a_budget_and_all_unmatched_paths_share_one() {
    let nested = Router::new().route("/users/{id}", get(""));
    let routes = Router::new().route("/users/{id}", get("")).nest("/v2", nested);
    App::on_both_stores(routes.layer(RateLimitLayer::new(&BY_ROUTE)), async |app| {
        for (path, status) in
            [("/users/1", 200), ("/users/2", 429), ("/v2/users/1", 200), ("/a", 404), ("/b", 429)]
        {
            assert_eq!(app.get(path).status().await, status, "{path}");
        }
        app.limiter.reset(&BY_ROUTE, ("/users/{id}", "192.0.2.1")).await.unwrap();
        assert_eq!(app.get("/users/3").status().await, 200);
    })
    .await;
}

#[tokio::test]
async fn exceptions_match_as_routes_do() {
    let layer = RateLimitLayer::new(&limit!(1, per = "1h"));
    let layer = layer.except(["/assets/{*file}", "/assets/{name}"]).except(["/users/{id}/avatar"]);
    let app = App::in_memory(Router::new().fallback("").layer(layer));
    for path in ["/assets/a", "/assets/a/b.css?v=2", "/users/7/avatar"] {
        assert_eq!(app.get(path).times().await, [200; 2]);
    }
    assert_eq!(app.get("/users/7").times().await, [200, 429]);
    for pattern in ["health", "/users/:id", "/assets/*file", "/{open"] {
        let except = || RateLimitLayer::new(&BY_ROUTE).except([pattern]);
        assert!(std::panic::catch_unwind(except).is_err(), "{pattern}");
    }
}

async fn echo(request: Request<String>) -> Result<Response<String>, Infallible> {
    Ok(Response::new(request.into_body()))
}

#[tokio::test]
async fn any_service_with_any_body_can_be_limited() {
    let logs = Logs::capture();
    let limiter = RateLimiter::in_memory().peer_address(|_| Some(crate::support::address(1)));
    let service = ServiceBuilder::new()
        .layer(limiter.build().unwrap())
        .layer(RateLimitLayer::new(&BY_ROUTE))
        .service_fn(echo);
    for status in [200, 429] {
        let response = service.clone().oneshot(Request::new("echo".to_owned())).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), &response.headers()["x-ratelimit-limit"]),
            (status, &1.into())
        );
    }
    assert_eq!(logs.count("outside any axum router"), 1);
}

/// Sends the whole body before it reads, as urllib does.
fn upload(port: u16, path: &str, bytes: usize) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    write!(stream, "POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {bytes}\r\n\r\n")?;
    stream.write_all(&vec![0; bytes])?;
    let mut start = [0; 12];
    stream.read_exact(&mut start)?;
    Ok(String::from_utf8_lossy(&start).into())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_upload_sees_its_429_at_every_stage() {
    #[rate_limit(1, per = "1h")]
    async fn early(_: Bytes) {}
    #[rate_limit(1, per = "1h", key_by = id)]
    async fn streamed(Path(id): Path<u8>, _: Body) {}
    #[rate_limit(1, per = "1h", key_by = id)]
    async fn unread(Path(id): Path<u8>) {}
    let routes = Router::new()
        .route("/layer/1", post("").layer(RateLimitLayer::new(&limit!(1, per = "1h"))))
        .route("/early/1", post(early))
        .route("/streamed/{id}", post(streamed))
        .route("/unread/{id}", post(unread));
    let port = App::in_memory(routes).serve().await;
    for path in ["/layer/1", "/early/1", "/streamed/1", "/unread/1"] {
        assert_eq!(upload(port, path, 0).unwrap(), "HTTP/1.1 200");
        assert_eq!(upload(port, path, 16_000_000).unwrap(), "HTTP/1.1 429", "{path}");
    }
    assert!(upload(port, "/early/1", 64_000_000).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_never_ends_holds_back_no_answer_and_is_given_up() {
    let app = App::in_memory(Router::new().fallback("").layer(RateLimitLayer::new(&limit!(
        1,
        per = "1h",
        key = "global"
    ))));
    app.get("/").send().await;
    let (sender, mut receiver) = tokio::sync::mpsc::channel::<Result<Bytes, Infallible>>(1);
    let body = Body::from_stream(futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx)));
    let start = tokio::time::Instant::now();
    let response = app.router.oneshot(Request::new(body)).await.unwrap();
    assert_eq!((response.status().as_u16(), start.elapsed().as_secs()), (429, 0));
    sender.closed().await;
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test]
async fn a_refusal_frees_what_the_inner_service_has_reserved_by_being_ready() {
    use std::sync::Arc;

    use tower::{Layer, Service, ServiceExt};

    /// Holds a reference to the first field for as long as it is ready, as if that were a permit.
    struct Reserving(Arc<()>, Option<Arc<()>>);
    impl Clone for Reserving {
        fn clone(&self) -> Self {
            Self(Arc::clone(&self.0), None)
        }
    }
    impl Service<axum::extract::Request> for Reserving {
        type Response = ();
        type Error = std::convert::Infallible;
        type Future = std::future::Ready<Result<(), Self::Error>>;
        fn poll_ready(
            &mut self,
            _: &mut std::task::Context<'_>,
        ) -> std::task::Poll<Result<(), Self::Error>> {
            self.1 = Some(Arc::clone(&self.0));
            Ok(()).into()
        }
        fn call(&mut self, _: axum::extract::Request) -> Self::Future {
            self.1 = None;
            std::future::ready(Ok(()))
        }
    }

    let permits = Arc::new(());
    let layer = RateLimitLayer::new(&limit!(1, per = "1h", key = "global", name = "reserving"));
    let limiter = ratelimit_runtime::RateLimiter::in_memory().build().unwrap();
    let mut service = limiter.layer(layer.layer(Reserving(Arc::clone(&permits), None)));
    for status in [200, 429] {
        let response = service.ready().await.unwrap().call(<_>::default()).await.unwrap();
        assert_eq!((response.status().as_u16(), Arc::strong_count(&permits)), (status, 2));
    }
}
