//! Sends requests to a router in this process, and captures logs.
#![allow(dead_code, unused_imports, unused_macros, reason = "each test binary uses a part")]

pub(crate) mod exactness;
pub(crate) mod logs;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use axum::response::Response;
use ratelimit_runtime::{Builder, Caller, LimitRef, RateLimiter};
use ratelimit_tests::Redis;
use tower::ServiceExt;

/// Compiles a block four times, so that instances share not even the statics of their limits.
macro_rules! instances {
    ($block:block) => {
        [$block, $block, $block, $block]
    };
}
pub(crate) use instances;

/// A router with its limiter: one instance of an app.
#[derive(Clone)]
pub(crate) struct App {
    pub(crate) limiter: RateLimiter,
    pub(crate) router: Router,
}

impl App {
    pub(crate) fn new(builder: Builder, routes: Router) -> Self {
        let limiter = builder.build().unwrap();
        Self { router: routes.layer(limiter.clone()), limiter }
    }

    pub(crate) fn in_memory(routes: Router) -> Self {
        Self::new(verifying(RateLimiter::in_memory()), routes)
    }

    /// An instance on the Redis at `url`. It waits long, so that a busy machine is no outage.
    pub(crate) fn sharing(url: &str, routes: Router) -> Self {
        Self::new(verifying(RateLimiter::redis(url)).deadline(Duration::from_secs(5)), routes)
    }

    /// Up to four such instances, from the routers of [`instances`].
    pub(crate) fn fleet<const N: usize>(url: &str, routers: [Router; 4]) -> [Self; N] {
        let mut routers = routers.into_iter();
        std::array::from_fn(|_| Self::sharing(url, routers.next().unwrap()))
    }

    /// What the usual client has left of a limit.
    pub(crate) async fn left(&self, limit: impl Into<LimitRef<'_>>) -> u64 {
        self.limiter.peek(limit, "192.0.2.1").await.unwrap().remaining()
    }

    /// Runs `test` in memory, and then on Redis.
    pub(crate) async fn on_both_stores(routes: Router, test: impl AsyncFn(Self)) {
        println!("in memory");
        test(Self::in_memory(routes.clone())).await;
        println!("on Redis");
        let redis = Redis::start();
        test(Self::sharing(&redis.url(), routes)).await;
        for key in redis.keys().iter().filter(|key| !key.ends_with("overrides")) {
            assert_ne!(redis.query::<i64>(&["PTTL", key]), -1, "{key} has no TTL");
        }
    }

    pub(crate) fn get(&self, path: &str) -> Call {
        let request = Request::get(path).body(Body::empty()).unwrap();
        Call { router: self.router.clone(), head: request.into_parts().0, body: String::new() }
            .from("192.0.2.1")
    }

    /// Serves on a free loopback port until the runtime ends.
    pub(crate) async fn serve(&self) -> u16 {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let service = self.router.clone().into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(async { axum::serve(listener, service).await });
        port
    }
}

/// Knows keys of the form `id/tenant/plan/secret`.
pub(crate) fn verifying(builder: Builder) -> Builder {
    builder.verify_api_key(|key: String| async move {
        Ok(match key.split('/').collect::<Vec<_>>()[..] {
            [id, tenant, plan, _] => Some(Caller::new(id).tenant(tenant).plan(plan)),
            _ => None,
        })
    })
}

/// A request that can be sent again and again.
#[derive(Clone)]
pub(crate) struct Call {
    router: Router,
    head: axum::http::request::Parts,
    body: String,
}

impl Call {
    pub(crate) fn from(self, address: &str) -> Self {
        self.with(ConnectInfo(SocketAddr::new(address.parse().unwrap(), 40_000)))
    }

    /// From the address with this number, of which there are millions.
    pub(crate) fn client(self, number: u32) -> Self {
        self.with(ConnectInfo(SocketAddr::new(address(number), 40_000)))
    }

    pub(crate) fn without_peer(mut self) -> Self {
        self.head.extensions.clear();
        self
    }

    pub(crate) fn with<T: Clone + Send + Sync + 'static>(mut self, extension: T) -> Self {
        self.head.extensions.insert(extension);
        self
    }

    pub(crate) fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let value = HeaderValue::from_bytes(value.as_ref()).unwrap();
        self.head.headers.append(name.parse::<HeaderName>().unwrap(), value);
        self
    }

    pub(crate) fn key(self, key: &str) -> Self {
        self.header("x-api-key", key)
    }

    pub(crate) fn method(mut self, method: Method) -> Self {
        self.head.method = method;
        self
    }

    /// Makes it a POST.
    pub(crate) fn json(mut self, body: impl std::fmt::Display) -> Self {
        self.body = body.to_string();
        self.method(Method::POST).header("content-type", "application/json")
    }

    /// The response, with its body unread.
    pub(crate) fn open(&self) -> impl std::future::Future<Output = Response> + use<> {
        let response = self
            .router
            .clone()
            .oneshot(Request::from_parts(self.head.clone(), Body::from(self.body.clone())));
        async { response.await.unwrap() }
    }

    pub(crate) async fn send(&self) -> Answer {
        let (head, body) = self.open().await.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            body: String::from_utf8(body.into()).unwrap(),
        }
    }

    pub(crate) async fn status(&self) -> u16 {
        self.send().await.status
    }

    /// The statuses of sending it `N` times, one after another.
    pub(crate) async fn times<const N: usize>(&self) -> [u16; N] {
        let mut statuses = [0; N];
        for status in &mut statuses {
            *status = self.status().await;
        }
        statuses
    }
}

pub(crate) fn address(number: u32) -> IpAddr {
    IpAddr::from((0x0a00_0000 + number).to_be_bytes())
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

impl Answer {
    /// A header that must not be repeated.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        assert!(self.headers.get_all(name).iter().count() <= 1, "{name} is repeated");
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub(crate) fn number(&self, name: &str) -> Option<u64> {
        self.header(name).map(|value| value.parse().unwrap())
    }

    /// The status, limit and remaining units.
    pub(crate) fn standing(&self) -> (u16, u64, u64) {
        let number = |name| self.number(name).unwrap_or_else(|| panic!("no {name} in {self:?}"));
        (self.status, number("x-ratelimit-limit"), number("x-ratelimit-remaining"))
    }

    pub(crate) fn retry_after(&self) -> Option<u64> {
        self.number("retry-after")
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// Sends all calls at once, each in its own task, and counts each status.
pub(crate) async fn at_once(calls: impl IntoIterator<Item = Call>) -> Vec<(u16, usize)> {
    let tasks: Vec<_> =
        calls.into_iter().map(|call| tokio::spawn(async move { call.status().await })).collect();
    let mut counts = std::collections::BTreeMap::new();
    for task in tasks {
        *counts.entry(task.await.unwrap()).or_default() += 1;
    }
    counts.into_iter().collect()
}

/// Asks until `done`, and panics if that takes more than `seconds` of [`running_time`].
pub(crate) async fn within(seconds: u64, what: &str, mut done: impl AsyncFnMut() -> bool) {
    for _ in 0..seconds * 1000 / STEP {
        if done().await {
            return;
        }
        pass(STEP).await;
    }
    panic!("not within {seconds} s: {what}");
}

/// In milliseconds.
const STEP: u64 = 10;

/// Waits in short steps. A busy machine stretches those as it does the work that is being timed.
pub(crate) async fn running_time(time: Duration) {
    for _ in 0..time.as_millis() / u128::from(STEP) {
        pass(STEP).await;
    }
}

/// Runs the one test whose name has `name` in a process of its own, with `TEST_ARGUMENT` set, and
/// gives what it wrote to stderr.
pub(crate) fn in_another_process(name: &str, argument: &str) -> String {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output =
        command.args([name, "--nocapture"]).env("TEST_ARGUMENT", argument).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{stderr}");
    stderr
}

/// Moves a paused clock on.
pub(crate) async fn pass(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}
