//! The client's address, with and without proxies.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::connect_info::MockConnectInfo;
use axum::routing::get;
use ratelimit_runtime::{Builder, Caller, RateLimiter, rate_limit};
use ratelimit_tests::Reply;

use crate::support::logs::Logs;
use crate::support::{App, Call, verifying};

#[rate_limit(1, per = "1m", name = "by-address")]
async fn once() {}

fn app(configure: impl FnOnce(Builder) -> Builder) -> App {
    App::new(configure(RateLimiter::in_memory()), Router::new().route("/", get(once)))
}

fn behind_proxies() -> App {
    app(|builder| builder.trusted_proxies(["10.0.0.0/8", " 2001:db8:ffff::1 "]))
}

fn forwarded(app: &App, header: &str, lines: &[&str]) -> Call {
    lines.iter().fold(app.get("/").from("10.0.0.1"), |call, line| call.header(header, line))
}

/// Sends the call, and checks that exactly `client` paid for it.
async fn assert_counted_as(app: &App, call: Call, client: &str) {
    assert_eq!(call.status().await, 200);
    assert!(
        !app.limiter.peek("by-address", client).await.unwrap().is_allowed(),
        "not counted as {client}"
    );
    app.limiter.reset("by-address", client).await.unwrap();
}

#[tokio::test]
async fn a_port_does_not_make_a_new_client() {
    let app = behind_proxies();
    assert_eq!(forwarded(&app, "x-forwarded-for", &["203.0.113.7:1111"]).status().await, 200);
    assert_eq!(forwarded(&app, "x-forwarded-for", &["203.0.113.7:2222"]).status().await, 429);
}

#[tokio::test]
async fn what_real_proxies_write_names_the_client() {
    let app = behind_proxies();
    for lines in [
        &["203.0.113.7"][..],
        &["198.51.100.9, 203.0.113.7"],
        &["198.51.100.9", "203.0.113.7"],
        &["198.51.100.9,203.0.113.7:4711,10.1.1.1"],
        &["10.9.9.9, \"garbage, 203.0.113.7", "[2001:DB8:FFFF::1]:80 , ::ffff:10.2.2.2"],
        &["[::ffff:203.0.113.7]:443"],
    ] {
        assert_counted_as(&app, forwarded(&app, "x-forwarded-for", lines), "203.0.113.7").await;
    }
    assert_counted_as(&app, forwarded(&app, "x-forwarded-for", &[]), "10.0.0.1").await;
    assert_counted_as(
        &app,
        forwarded(&app, "x-forwarded-for", &["10.3.3.3, 10.2.2.2"]),
        "10.3.3.3",
    )
    .await;
    assert_counted_as(&app, forwarded(&app, "forwarded", &["for=203.0.113.7"]), "10.0.0.1").await;
}

#[tokio::test]
async fn hops_are_counted_from_the_right() {
    let app = app(|builder| builder.trusted_hops(2));
    for line in ["1.1.1.1, 203.0.113.7, 34.1.1.1", "203.0.113.7, unix:", "203.0.113.7"] {
        assert_counted_as(&app, forwarded(&app, "x-forwarded-for", &[line]), "203.0.113.7").await;
    }
}

#[tokio::test]
async fn another_header_counts_only_from_a_trusted_peer() {
    let app =
        app(|builder| builder.trusted_proxies(["10.0.0.0/8"]).client_ip_header("CF-Connecting-IP"));
    let call =
        forwarded(&app, "cf-connecting-ip", &["203.0.113.7"]).header("x-forwarded-for", "1.1.1.1");
    assert_counted_as(&app, call.clone(), "203.0.113.7").await;
    assert_counted_as(&app, call.from("198.51.100.9"), "198.51.100.9").await;
}

#[tokio::test]
async fn an_untrusted_header_is_ignored_with_one_log_line() {
    let (logs, app) = (Logs::capture(), app(|builder| builder));
    assert_eq!(forwarded(&app, "x-forwarded-for", &["203.0.113.7"]).status().await, 200);
    assert_eq!(forwarded(&app, "x-forwarded-for", &["203.0.113.8"]).status().await, 429);
    assert_eq!(logs.count("`trusted_proxies`"), 1);
}

#[tokio::test]
async fn an_unreadable_entry_counts_neither_as_an_earlier_one_nor_as_the_proxy() {
    let trusting =
        |builder: Builder| builder.trusted_proxies(["10.0.0.0/8"]).allow_ranges(["10.0.0.0/8"]);
    let standard = app(|builder| trusting(builder).client_ip_header("Forwarded"));
    assert_eq!(
        forwarded(&standard, "forwarded", &["for=192.0.2.4, for=_hidden"]).status().await,
        200
    );
    assert_eq!(
        forwarded(&standard, "forwarded", &["for=192.0.2.5, for=unknown"]).status().await,
        429
    );
    assert_eq!(
        forwarded(&standard, "forwarded", &["For=\"192.0.2.4:80\";proto=https"]).status().await,
        200
    );

    let plain = app(trusting);
    assert_eq!(forwarded(&plain, "x-forwarded-for", &["192.0.2.4, unix:"]).status().await, 200);
    let endless = "10.0.0.2,".repeat(20_000) + "10.0.0.2";
    for line in
        [&b"192.0.2.5, "[..], b"192.0.2.6, \xff\xfe", b"192.0.2.7, 010.0.0.1", endless.as_bytes()]
    {
        assert_eq!(
            plain.get("/").from("10.0.0.1").header("x-forwarded-for", line).status().await,
            429
        );
    }
}

#[tokio::test]
async fn ipv6_is_grouped_but_wrapped_ipv4_is_not() {
    let grouped = app(|builder| builder);
    for (peer, status) in [
        ("::ffff:192.0.2.1", 200),
        ("::ffff:192.0.2.2", 200),
        ("192.0.2.1", 429),
        ("64:ff9b::192.0.2.3", 200),
        ("64:ff9b::192.0.2.2", 429),
        ("2001:db8:0:1::1", 200),
        ("2001:db8:0:1:ffff::2", 429),
        ("2001:db8:0:2::1", 200),
    ] {
        assert_eq!(grouped.get("/").from(peer).status().await, status, "{peer}");
    }
    let wider = app(|builder| builder.ipv6_prefix(56));
    assert_eq!(wider.get("/").from("2001:db8:0:1::1").status().await, 200);
    assert_eq!(wider.get("/").from("2001:db8:0:2::1").status().await, 429);
}

#[tokio::test]
async fn mock_connect_info_is_a_peer() {
    let mut app = app(|builder| builder);
    app.router = app.router.layer(MockConnectInfo(SocketAddr::from(([203, 0, 113, 7], 1))));
    assert_counted_as(&app, app.get("/").without_peer(), "203.0.113.7").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_proxy_on_a_unix_socket_names_the_client() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.sock");
    let limiter = verifying(RateLimiter::in_memory()).trusted_proxies(["unix"]).build().unwrap();
    let service = limiter.make_service(Router::new().route("/", get(once))).unwrap();
    tokio::spawn(
        axum::serve(tokio::net::UnixListener::bind(&path).unwrap(), service).into_future(),
    );
    let send = |header| {
        let stream = std::os::unix::net::UnixStream::connect(&path).unwrap();
        Reply::to(stream, &format!("GET / HTTP/1.0\r\n{header}\r\n\r\n")).status
    };
    let headers = [
        "X-Forwarded-For: 192.0.2.1",
        "X-Forwarded-For: 192.0.2.1, unix:",
        "X-Forwarded-For: 192.0.2.2",
        "Host: none",
    ];
    assert_eq!(headers.map(send), [200, 429, 200, 500]);
}

#[tokio::test]
async fn the_allowlist_exempts_and_the_denylist_wins() {
    let app = app(|builder| {
        let builder = verifying(builder).allow_ranges(["192.0.2.0/24"]).deny_ranges(["192.0.2.66"]);
        builder.allow_callers(["monitor"]).deny_callers([13])
    });
    assert_eq!(app.get("/").from("::ffff:192.0.2.5").times().await, [200; 3]);
    assert_eq!(app.get("/").from("192.0.2.66").key("monitor/t/p/s").status().await, 403);
    let stranger = app.get("/").from("198.51.100.9");
    assert_eq!(stranger.clone().key("monitor").times().await, [200, 429]);
    assert_eq!(stranger.clone().key("monitor/t/p/s").times().await, [200; 3]);
    assert_eq!(stranger.with(Caller::new("monitor")).status().await, 200);
    assert_eq!(app.get("/").key("13/t/p/s").status().await, 403);
    assert_eq!(app.get("/").with(Caller::new(13)).status().await, 403);
}
