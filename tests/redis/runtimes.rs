//! The connection does not depend on the app's runtime: not on a busy, a parked or an ended one.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::stream;
use ratelimit_runtime::{Limit, RateLimiter, limit, rate_limit};
use ratelimit_tests::{Proxy, Redis};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

use crate::drill::with_the_machine;
use crate::support::logs::Logs;
use crate::support::{App, in_another_process, pass};

/// Sends requests for `path` over one connection until `end`, and counts those that pass.
/// It sends one at least.
async fn flood(port: u16, path: &str, end: Instant, passed: &AtomicU32) {
    let mut connection = BufReader::new(TcpStream::connect(("127.0.0.1", port)).await.unwrap());
    loop {
        connection
            .write_all(format!("HEAD {path} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(connection.read_line(&mut head).await.unwrap(), 0);
        }
        match &head[9..12] {
            "200" => drop(passed.fetch_add(1, SeqCst)),
            status => assert_eq!(status, "429"),
        }
        if Instant::now() >= end {
            return;
        }
    }
}

/// `BUSY_SECONDS` makes it longer.
#[test]
fn handlers_that_hog_both_workers_fake_no_outage() {
    #[rate_limit(1_000_000, per = "1h")]
    async fn spinning() {
        let end = Instant::now() + Duration::from_millis(2);
        while Instant::now() < end {}
    }
    #[rate_limit(1_000_000, per = "1h")]
    async fn blocking() {
        std::thread::sleep(Duration::from_micros(1500));
    }
    // Anything but Redis's own count would let this client through.
    #[rate_limit(1, per = "1h", on_store_error = "open")]
    async fn exhausted() {}

    let _machine = with_the_machine();
    let (logs, redis) = (Logs::capture(), Redis::start());
    let routes = Router::new().route("/spinning", get(spinning)).route("/blocking", get(blocking));
    let app = App::new(RateLimiter::redis(redis.url()), routes.route("/exhausted", get(exhausted)));
    let server = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let port = server.block_on(app.serve());
    let seconds = std::env::var("BUSY_SECONDS").map_or(2, |seconds| seconds.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);
    let [busy, over] = [(); 2].map(|()| AtomicU32::new(0));
    let connections = (0..500).map(|number| match number % 10 {
        0 => flood(port, "/exhausted", end, &over),
        1..5 => flood(port, "/blocking", end, &busy),
        _ => flood(port, "/spinning", end, &busy),
    });
    Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(futures_util::future::join_all(connections));
    assert!(busy.into_inner() >= 450);
    assert_eq!((over.into_inner(), logs.count("unavailable")), (1, 0));
}

#[test]
fn a_parked_runtime_and_a_new_one_for_each_check_count_exactly() {
    static CAP: Limit = limit!(500, per = "1h");
    let redis = Redis::start();
    let limiter = RateLimiter::redis(redis.url()).deadline(Duration::from_secs(5)).build().unwrap();
    let check =
        |runtime: &Runtime| runtime.block_on(limiter.check(&CAP, ()).into_future()).is_allowed();
    let new_runtime = || Builder::new_current_thread().build().unwrap();
    let parked = new_runtime();
    assert!(check(&parked));
    let count = || (0..200).filter(|_| check(&new_runtime())).count();
    let admitted: usize = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(count)).into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(admitted, 499);
}

static SLOTS: Limit = limit!(50, algo = "concurrent", key = "global");

/// Runs the test with this name again as an app, and expects it to leave no slot taken.
fn assert_strands_nothing(test: &str) {
    let redis = Redis::start();
    // Far enough away that a release which nobody waits for is not sent in time.
    let proxy = Proxy::start(redis.port, Duration::from_millis(30));
    in_another_process(test, &proxy.url());
    assert!(redis.calls("evalsha") >= 2);
    assert_eq!(redis.keys(), [""; 0]);
}

#[test]
fn graceful_shutdown_with_streams_open_strands_no_slot() {
    #[rate_limit(use = SLOTS)]
    async fn streaming() -> Body {
        Body::from_stream(stream::once(async {
            pass(200).await;
            Ok::<_, std::convert::Infallible>("the end")
        }))
    }
    let Ok(url) = std::env::var("TEST_ARGUMENT") else {
        return assert_strands_nothing("with_streams_open");
    };
    Runtime::new().unwrap().block_on(async {
        let App { router, .. } = App::sharing(&url, Router::new().route("/", get(streaming)));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let open_streams = async move {
            for _ in 0..3 {
                let mut client = TcpStream::connect(address).await.unwrap();
                client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
                client.read_u8().await.unwrap();
                tokio::spawn(async move { client.read_to_end(&mut Vec::new()).await });
            }
        };
        axum::serve(listener, router).with_graceful_shutdown(open_streams).await.unwrap();
    });
    std::process::exit(0);
}

#[test]
fn a_decision_that_is_dropped_just_before_the_end_frees_its_slot() {
    let Ok(url) = std::env::var("TEST_ARGUMENT") else {
        return assert_strands_nothing("dropped_just_before_the_end");
    };
    Runtime::new().unwrap().block_on(async {
        let limiter = Arc::new(RateLimiter::redis(url).build().unwrap());
        let slot = limiter.check(&SLOTS, ()).await;
        assert_eq!(slot.remaining(), 49);
        drop(limiter);
    });
    std::process::exit(0);
}

#[test]
fn a_limiter_in_a_static_strands_no_slot_either() {
    static LIMITER: LazyLock<RateLimiter> = LazyLock::new(|| {
        RateLimiter::redis(std::env::var("TEST_ARGUMENT").unwrap()).build().unwrap()
    });
    if std::env::var("TEST_ARGUMENT").is_err() {
        return assert_strands_nothing("in_a_static_strands");
    }
    let main = || {
        let checks = (0..50).map(|_| LIMITER.check(&SLOTS, ()).into_future());
        let slots = Runtime::new().unwrap().block_on(futures_util::future::join_all(checks));
        assert!(slots.iter().all(ratelimit_runtime::Decision::is_allowed));
    };
    std::thread::spawn(main).join().unwrap();
    std::process::exit(0);
}

#[test]
fn a_process_that_forks_after_build_limits_alone_and_logs_the_fix() {
    static TWICE: Limit = limit!(2, per = "1h");
    let Ok(url) = std::env::var("TEST_ARGUMENT") else {
        let redis = Redis::start();
        let stderr = in_another_process("forks_after_build", &redis.url());
        assert_eq!(stderr.matches("build the limiter after the fork").count(), 2, "{stderr}");
        return assert_eq!(stderr.matches("[true, true, false]").count(), 2, "{stderr}");
    };
    let runtime = || Builder::new_current_thread().build().unwrap();
    let [unused, connected] = [(); 2].map(|()| RateLimiter::redis(&url).build().unwrap());
    runtime().block_on(connected.connect()).unwrap();
    // The threads for Redis must hold no lock at the moment of the fork.
    std::thread::sleep(Duration::from_millis(50));
    if let fork::Fork::Parent(child) = fork::fork().unwrap() {
        return assert_eq!(fork::waitpid(child).unwrap(), 0);
    }
    for limiter in [unused, connected] {
        let check = |()| runtime().block_on(limiter.check(&TWICE, ()).into_future()).is_allowed();
        eprintln!("{:?}", [(); 3].map(check));
        runtime().block_on(limiter.shutdown());
    }
    std::process::exit(0);
}
