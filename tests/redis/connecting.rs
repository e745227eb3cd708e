//! Ways to reach Redis, and the least that the limiter needs to be allowed there.

use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_runtime::{Builder, Charge, Limit, Override, RateLimiter, limit, rate_limit};
use ratelimit_tests::{Cluster, Proxy, Redis, Sentinel, wait_until};

use crate::support::exactness::assert_counts_exactly;
use crate::support::{App, at_once};

static CLOSED: Limit = limit!(5, per = "1h", on_store_error = "closed");

async fn remaining(builder: Builder) -> u64 {
    builder.build().unwrap().check(&CLOSED, "ann").await.remaining()
}

#[tokio::test]
async fn sockets_clients_databases_and_prefixes() {
    let redis = Redis::with(&["--unixsocket", "redis.sock"]);
    let socket = format!("redis+unix://{}/redis.sock", redis.folder().display());
    let client = redis::Client::open(redis.url()).unwrap();
    assert_eq!(remaining(RateLimiter::redis(format!(" REDIS://{}/ \n", redis.address()))).await, 4);
    assert_eq!(remaining(RateLimiter::redis(socket)).await, 3);
    assert_eq!(remaining(RateLimiter::redis_client(client)).await, 2);
    assert_eq!(remaining(RateLimiter::redis(redis.url() + "?protocol=resp3")).await, 1);
    assert_eq!(remaining(RateLimiter::redis(redis.url() + "/1")).await, 4);
    assert_eq!(remaining(RateLimiter::redis(redis.url()).prefix("other")).await, 4);
}

#[tokio::test]
async fn a_password_with_special_characters() {
    let redis = Redis::with(&["--requirepass", "p@ss/word"]);
    assert_eq!(
        remaining(RateLimiter::redis(format!("redis://:p%40ss%2Fword@{}", redis.address()))).await,
        4
    );
}

#[test]
fn a_limiter_outlives_the_runtime_that_first_used_it() {
    let redis = Redis::start();
    let limiter = RateLimiter::redis(redis.url()).build().unwrap();
    for left in [4, 3, 2] {
        let check = limiter.check(&CLOSED, "ann").into_future();
        assert_eq!(tokio::runtime::Runtime::new().unwrap().block_on(check).remaining(), left);
    }
}

#[tokio::test]
async fn an_idle_connection_that_redis_closed_costs_no_request() {
    let redis = Redis::start();
    let limiter = RateLimiter::redis(redis.url()).build().unwrap();
    for left in [4, 3, 2] {
        assert_eq!(limiter.check(&CLOSED, "ann").await.remaining(), left);
        redis.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_limiter_closes_its_connection() {
    let redis = Redis::start();
    remaining(RateLimiter::redis(redis.url())).await;
    wait_until("only this client is left", || redis.info("connected_clients") == "1");
}

/// Makes the user that the docs describe, by their own words.
fn add_documented_user(redis: &Redis, topology: &str) {
    let docs = include_str!("../../docs/redis.md");
    for line in docs.lines().filter(|line| line.starts_with("ACL SETUSER")) {
        if line.ends_with(&format!("# {topology}")) || !line.contains('#') {
            redis.run(&line.split('#').next().unwrap().split_whitespace().collect::<Vec<_>>());
        }
    }
}

async fn assert_everything_is_allowed(url: &str, nodes: &[Redis]) {
    #[rate_limit(1000, per = "1h", cost = 1, name = "acl")]
    #[rate_limit(
        3,
        per = "1h",
        algo = "token_bucket",
        charge_on = "401",
        ban = "1h",
        on_store_error = "closed"
    )]
    #[rate_limit(500, algo = "concurrent", key = "global")]
    async fn everything(Path(status): Path<u16>, charge: Charge) -> StatusCode {
        charge.settle(2).await;
        StatusCode::from_u16(status).unwrap()
    }
    let builder = RateLimiter::redis(url.replace("://", "://limiter:a-long-password@"));
    let app = App::new(
        builder.deadline(Duration::from_secs(5)),
        Router::new().route("/{status}", get(everything)),
    );
    for _ in 0..2 {
        assert_eq!(
            at_once((0..100).map(|client| app.get("/200").client(client))).await,
            [(200, 100)]
        );
        for node in nodes {
            node.run(&["SCRIPT", "FLUSH"]);
        }
    }
    assert_eq!(app.get("/401").times().await, [401, 401, 401, 429, 429]);
    app.limiter.set_override(Override::of("acl").count(7)).await.unwrap();
    app.limiter.reset("acl", "192.0.2.1").await.unwrap();
    for node in nodes {
        let denials = format!("{:?}", node.query::<redis::Value>(&["ACL", "LOG"]));
        assert!(!denials.contains("object"), "{denials}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_acl_is_enough() {
    let redis = Redis::start();
    add_documented_user(&redis, "one server");
    assert_everything_is_allowed(&redis.url(), std::slice::from_ref(&redis)).await;
    assert!(redis.calls("setrange") > 0 && redis.calls("pttl") > 0);

    let cluster = Cluster::start();
    for node in &cluster.nodes {
        add_documented_user(node, "Cluster");
    }
    assert_everything_is_allowed(&cluster.url(), &cluster.nodes).await;

    let sentinel = Sentinel::start();
    add_documented_user(&sentinel.primary, "Sentinel");
    assert_everything_is_allowed(&sentinel.url(), std::slice::from_ref(&sentinel.primary)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_refuses_time_counts_exactly_on_its_own_clock() {
    static BRIEF: Limit = limit!(1, per = "300ms");
    let redis = Redis::start();
    add_documented_user(&redis, "one server");
    redis.run(&["ACL", "SETUSER", "limiter", "-time"]);
    let url = redis.url().replace("://", "://limiter:a-long-password@");
    assert_counts_exactly(&url).await;

    // It is the same clock that `TIME` tells another instance.
    let [without, with] = [url, redis.url()].map(|url| App::sharing(&url, Router::new()).limiter);
    for (first, second) in [(&without, &with), (&with, &without)] {
        assert!(first.check(&BRIEF, ()).wait_up_to(Duration::from_secs(1)).await.is_allowed());
        let wait = second.peek(&BRIEF, ()).await.unwrap().retry_after();
        assert!(wait <= Some(Duration::from_millis(302)), "{wait:?}");
    }
    assert!(!redis.keys().iter().any(|key| key.contains("clock")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_that_words_crossslot_its_own_way_counts_exactly() {
    let redis = Redis::with(&["--cluster-enabled", "yes"]);
    Cluster::assign(&redis, 0..16_384);
    Cluster::await_ready(&redis, 1);
    let proxy = Proxy::start(redis.port, Duration::ZERO);
    proxy.reword_errors("CROSSSLOT", "ERR CROSSSLOT");
    assert_counts_exactly(&proxy.url()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_server_counts_every_feature_exactly() {
    let redis = Redis::start();
    assert_counts_exactly(&redis.url()).await;
}

#[tokio::test]
async fn connect_fails_without_any_one_of_the_documented_commands() {
    let redis = Redis::start();
    let url = redis.url().replace("://", "://limiter:a-long-password@");
    for command in
        ["eval", "evalsha", "mget", "psetex", "setrange", "pttl", "del", "getrange", "set"]
    {
        add_documented_user(&redis, "one server");
        redis.run(&["ACL", "SETUSER", "limiter", &format!("-{command}")]);
        let error = RateLimiter::redis(&url).build().unwrap().connect().await.expect_err(command);
        let cause = error.to_string();
        assert!(
            cause.contains(&format!("'{command}'")) || cause.contains("executing the script"),
            "{cause}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_lacks_its_host_names_is_reached_by_address() {
    let cluster = Cluster::start();
    // Before Redis 7 a cluster always names addresses, and so this shows only that they work.
    for node in
        cluster.nodes.iter().filter(|node| node.has_setting("cluster-preferred-endpoint-type"))
    {
        node.run(&["CONFIG", "SET", "cluster-preferred-endpoint-type", "hostname"]);
    }
    // The other nodes are not on the seed's host.
    let seed = &cluster.nodes[0];
    let host = if seed.try_query::<()>(&["CONFIG", "SET", "bind", "127.0.0.1 127.0.0.2"]).is_ok() {
        2
    } else {
        1
    };
    assert_counts_exactly(&format!("redis+cluster://127.0.0.{host}:{}", seed.port)).await;
}
