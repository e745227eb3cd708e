//! The client's address, with and without proxies.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::connect_info::MockConnectInfo;
use axum::routing::get;
use ratelimit_runtime::{Builder, Caller, ClientIp, RateLimiter, rate_limit};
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
async fn a_public_peers_header_is_ignored_with_one_log_line() {
    let (logs, app) = (Logs::capture(), app(|builder| builder));
    assert_eq!(app.get("/").header("x-forwarded-for", "203.0.113.7").status().await, 200);
    assert_eq!(app.get("/").header("x-forwarded-for", "203.0.113.8").status().await, 429);
    assert_eq!(logs.count("`trusted_proxies`"), 1);
}

#[tokio::test]
async fn an_undeclared_proxy_is_a_500_that_names_the_call_to_add() {
    let (logs, app) = (Logs::capture(), app(|builder| builder));
    for (peer, header, call) in [
        ("10.1.2.3", "X-Forwarded-For", r#"`.trusted_proxies(["10.0.0.0/8"])`"#),
        ("::ffff:172.17.0.1", "x-forwarded-for", r#"`.trusted_proxies(["172.16.0.0/12"])`"#),
        ("100.64.0.9", "x-forwarded-for", r#"["100.64.0.0/10"]"#),
        ("::1", "forwarded", r#"["::1/128"]).client_ip_header("forwarded")`"#),
        ("127.0.0.1", "X-Real-IP", r#"["127.0.0.0/8"]).client_ip_header("x-real-ip")`"#),
    ] {
        assert_eq!(app.get("/").from(peer).header(header, "203.0.113.7").times().await, [500; 2]);
        assert_eq!(logs.count(call), 1, "{}", logs.text());
        assert_eq!(app.get("/").from(peer).status().await, 200);
    }
}

#[tokio::test]
async fn the_500_on_a_host_with_its_own_header_names_that_header_for_that_host_only() {
    let (logs, app) = (Logs::capture(), app(|builder| builder));
    for (header, host) in [("fly-client-ip", "on Fly"), ("cf-connecting-ip", "behind Cloudflare")] {
        let call = forwarded(&app, "x-forwarded-for", &["203.0.113.7, 66.241.124.1"]);
        assert_eq!(call.header(header, "203.0.113.7").status().await, 500);
        let advice =
            format!("`.trusted_hops(1).client_ip_header(\"{header}\")` if the app runs {host}");
        assert_eq!(logs.count(&advice), 1, "{}", logs.text());
    }
}

#[tokio::test]
async fn a_blocked_peer_gains_nothing_by_a_forwarding_header() {
    #[rate_limit(9, per = "1m", key = "global")]
    async fn anyone() {}
    App::on_both_stores(Router::new().route("/", get(anyone)), async |app| {
        app.limiter.block(ratelimit_runtime::Block::range("10.0.0.1")).await.unwrap();
        assert_eq!(forwarded(&app, "x-forwarded-for", &["1.1.1.1"]).status().await, 403);
    })
    .await;
}

#[tokio::test]
async fn no_proxy_need_be_declared_if_there_is_none_or_no_address_counts() {
    #[rate_limit(1, per = "1m", key = "global")]
    async fn everyone() {}
    let direct = app(|builder| builder.trusted_hops(0));
    assert_counted_as(&direct, forwarded(&direct, "x-forwarded-for", &["1.1.1.1"]), "10.0.0.1")
        .await;
    let global = App::in_memory(Router::new().route("/", get(everyone)));
    assert_eq!(forwarded(&global, "x-forwarded-for", &["1.1.1.1"]).times().await, [200, 429]);
}

#[tokio::test]
async fn a_host_without_a_socket_address_needs_hops_or_a_peer_address() {
    #[derive(Clone)]
    struct Remote(SocketAddr);
    let hops = app(|builder| builder.trusted_hops(1));
    let call = hops.get("/").without_peer();
    assert_eq!(call.status().await, 500);
    assert_counted_as(&hops, call.header("x-forwarded-for", "1.1.1.1, 203.0.113.7"), "203.0.113.7")
        .await;

    let elsewhere = app(|builder| {
        let remote = |parts: &axum::http::request::Parts| Some(parts.extensions.get::<Remote>()?.0);
        builder.peer_address(remote).trusted_proxies(["10.0.0.0/8"])
    });
    for (peer, client) in [("10.0.0.1:80", "203.0.113.7"), ("198.51.100.9:80", "198.51.100.9")] {
        let call = elsewhere.get("/").without_peer().with(Remote(peer.parse().unwrap()));
        assert_counted_as(&elsewhere, call.header("x-forwarded-for", "203.0.113.7"), client).await;
    }
}

#[tokio::test]
async fn a_proxy_that_leaves_out_its_header_is_not_taken_for_an_allowed_client() {
    let (logs, ranges) = (Logs::capture(), ["10.0.0.0/8"]);
    let app = app(|builder| {
        builder.trusted_proxies(ranges).allow_ranges(ranges).client_ip_header("CF-Connecting-IP")
    });
    assert_eq!(forwarded(&app, "cf-connecting-ip", &[]).times().await, [200, 429]);
    assert_eq!(logs.count("no readable client address"), 1);
}

#[tokio::test]
async fn the_extractor_gives_the_address_that_limits_go_by() {
    let routes = Router::new().route("/", get(async |ClientIp(address)| address.to_string()));
    let app = App::new(RateLimiter::in_memory().trusted_hops(1), routes.clone());
    let call = |app| forwarded(app, "x-forwarded-for", &["1.1.1.1, [2001:db8::7]:80"]);
    assert_eq!(call(&app).send().await.body, "2001:db8::7");
    assert_eq!(call(&App::in_memory(routes)).status().await, 500);
}

/// The builder's settings in each recipe of docs/keys.md, against what that host sends when a
/// client at 203.0.113.7 has forged its own headers.
#[tokio::test]
async fn the_recipes_find_the_client_behind_each_host() {
    let manual = include_str!("../../docs/keys.md").split_whitespace().collect::<String>();
    macro_rules! recipe {
        ($($calls:tt)*) => {{
            let calls: String = stringify!($($calls)*).split_whitespace().collect();
            assert!(manual.contains(&format!("`{calls}`")), "{calls}");
            app(|builder| builder $($calls)*)
        }};
    }
    let (appended, cloudflare) = ("1.1.1.1, 203.0.113.7", "1.1.1.1, 203.0.113.7, 162.158.0.1");
    for (app, peer, forwarded_for, own_header) in [
        (recipe!(.trusted_proxies(["127.0.0.1", "::1"])), Some("::1"), appended, "x-none"),
        (recipe!(.trusted_proxies(["172.30.0.10"])), Some("172.30.0.10"), appended, "x-none"),
        (recipe!(.trusted_proxies(["10.244.0.0/16"])), Some("10.244.3.4"), "203.0.113.7", "x-none"),
        (
            recipe!(.trusted_proxies(["10.0.0.0/24", "10.0.1.0/24"])),
            Some("10.0.1.9"),
            "1.1.1.1, 203.0.113.7:4711",
            "x-none",
        ),
        (
            recipe!(.trusted_hops(1).client_ip_header("CF-Connecting-IP")),
            Some("10.0.1.9"),
            cloudflare,
            "cf-connecting-ip",
        ),
        (
            recipe!(.trusted_hops(1).client_ip_header("Fly-Client-IP")),
            Some("172.16.1.2"),
            "1.1.1.1, 203.0.113.7, 66.241.124.1",
            "fly-client-ip",
        ),
        (recipe!(.trusted_hops(1)), None, appended, "x-none"),
        (recipe!(.trusted_hops(2)), Some("35.191.0.1"), "1.1.1.1,203.0.113.7,34.120.0.1", "x-none"),
    ] {
        let call = peer.map_or(app.get("/").without_peer(), |peer| app.get("/").from(peer));
        let call = call.header("x-forwarded-for", forwarded_for).header(own_header, "203.0.113.7");
        assert_counted_as(&app, call, "203.0.113.7").await;
    }

    // A client that Docker relays from the gateway cannot pick its address.
    let docker = recipe!(.trusted_proxies(["172.30.0.10"]));
    let relayed =
        docker.get("/").from("172.30.0.10").header("x-forwarded-for", "1.1.1.1, 172.30.0.1");
    assert_counted_as(&docker, relayed, "172.30.0.1").await;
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
