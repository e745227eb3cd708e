//! Redis Cluster.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_runtime::{Charge, Limit, Override, Quota, RateLimiter, limit, rate_limit};
use ratelimit_tests::{Cluster, Redis, free_port, wait_until};

use crate::drill::Drill;
use crate::support::logs::Logs;
use crate::support::{App, address, at_once, instances, within};

/// The cap holds across slots, nobody is refused wrongly, and refusals cost nothing.
async fn assert_stacks_keep_the_promises(url: &str) {
    let apps: [App; 4] = App::fleet(
        url,
        instances!({
            #[rate_limit(20, per = "1h", name = "per-address")]
            #[rate_limit(50, per = "1h", key = "api_key", name = "per-key", algo = "fixed")]
            #[rate_limit(120, per = "30d", key = "global", name = "for-all", algo = "token_bucket")]
            async fn stacked() {}

            Router::new().route("/", get(stacked))
        }),
    );
    let call =
        |number: u32, client, key: &str| apps[number as usize % 4].get("/").client(client).key(key);
    let limiter = &apps[0].limiter;

    assert_eq!(at_once((0..20).map(|n| call(n, 100, "{a}{}/t/p/s"))).await, [(200, 20)]);
    assert_eq!(
        at_once((0..400).map(|n| call(n, n / 40, "b/t/p/s"))).await,
        [(200, 50), (429, 350)]
    );
    let mut used = 0;
    for client in 0..10 {
        used += 20 - limiter.peek("per-address", address(client)).await.unwrap().remaining();
    }
    assert_eq!((used, limiter.peek("for-all", ()).await.unwrap().remaining()), (50, 50));
    let everyone = (0..200).map(|n| call(n, 1000 + n, &format!("{n}/t/p/s")));
    assert_eq!(at_once(everyone).await, [(200, 50), (429, 150)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn stacked_limits_keep_the_promises_and_load_spreads() {
    let cluster = Cluster::start();
    assert_stacks_keep_the_promises(&cluster.url()).await;
    let limiter = RateLimiter::redis(cluster.url()).build().unwrap();
    for client in 0..300 {
        assert!(limiter.check(&FINDER, client).await.is_allowed());
    }
    for node in &cluster.nodes {
        assert!((75..125).contains(&node.query::<Vec<String>>(&["KEYS", "rl:1:finder:*"]).len()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_address_that_answers_crossslot_works() {
    let redis = Redis::with(&["--cluster-enabled", "yes"]);
    Cluster::assign(&redis, 0..16_384);
    Cluster::await_ready(&redis, 1);
    assert_stacks_keep_the_promises(&redis.url()).await;
    assert_ne!(redis.info("errorstat_CROSSSLOT"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_feature_works_across_slots() {
    let cluster = Cluster::start();
    let [one, other] = App::fleet(
        &cluster.url(),
        instances!({
            #[rate_limit(
                100,
                per = "1h",
                cost = 10,
                key = "user",
                plans(pro = 200),
                name = "cluster-tokens"
            )]
            #[rate_limit(2, per = "1h", charge_on = "401", ban = "1d")]
            #[rate_limit(1, algo = "concurrent", key = "tenant")]
            #[rate_limit(1, per = "1h", key = "global", shadow)]
            #[rate_limit(9, per = "1h", key_by = status, quota = None)]
            async fn everything(Path(status): Path<u16>, charge: Charge) -> StatusCode {
                charge.settle(25).await;
                StatusCode::from_u16(status).unwrap()
            }
            Router::new().route("/{status}", get(everything))
        }),
    );
    let call = |app: &App, path| app.get(path).key("ann/acme/pro/s");
    assert_eq!(call(&one, "/200").times().await, [200; 3]);
    assert_eq!(call(&one, "/401").times().await, [401, 401, 429]);
    assert_eq!(call(&other, "/200").send().await.retry_after().unwrap().div_ceil(3600), 24);
    other
        .limiter
        .set_override(Override::of("cluster-tokens").client("ann").count(130))
        .await
        .unwrap();
    within(2, "the override arrives", async || !one.limiter.overrides().is_empty()).await;
    assert_eq!(one.limiter.peek("cluster-tokens", "ann").await.unwrap().remaining(), 5);
    let slots =
        cluster.nodes.iter().flat_map(Redis::keys).filter(|key| !key.ends_with("overrides"));
    assert_eq!(slots.count(), 5, "the slot's key is gone, and the others are there");
}

#[test]
fn a_plain_url_to_a_real_cluster_names_the_fix() {
    let cluster = Cluster::start();
    let drill = Drill::start(|| RateLimiter::redis(cluster.nodes[0].url()));
    wait_until("it is logged", || drill.logs.count("redis+cluster://") > 0);
    drill.finish();
}

static FINDER: Limit = limit!(1, per = "1h", name = "finder");

/// A new client whose counters will be on `node`.
fn client_on(drill: &Drill, node: &Redis) -> u32 {
    let named = || node.query::<Vec<String>>(&["KEYS", "rl:1:finder:*"]).len();
    std::iter::repeat_with(|| drill.new_client())
        .find(|&client| {
            let before = named();
            drop(
                drill.block_on(drill.apps[0].limiter.check(&FINDER, address(client)).into_future()),
            );
            named() > before
        })
        .unwrap()
}

#[test]
fn a_silent_node_affects_only_its_own_clients() {
    let cluster = Cluster::start();
    let drill = Drill::healthy(|| RateLimiter::redis(cluster.url()));
    let unlucky = client_on(&drill, &cluster.nodes[0]);
    let others: Vec<u32> = (0..30).map(|n| client_on(&drill, &cluster.nodes[1 + n % 2])).collect();
    cluster.nodes[0].freeze();
    for client in others {
        assert!(drill.block_on(drill.is_shared(client)));
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    drill.await_outage(&cluster.nodes[0].address());
    drill.assert_modes(unlucky);
    cluster.nodes[0].thaw();
    drill.assert_recovers();
    drill.finish();
}

#[test]
fn failover_when_the_only_seed_dies() {
    let mut cluster = Cluster::start();
    cluster.add_replica(0);
    let drill = Drill::healthy(|| {
        RateLimiter::redis(format!("redis+cluster://{}", cluster.nodes[0].address()))
    });
    let unlucky = client_on(&drill, &cluster.nodes[0]);
    cluster.nodes[0].kill();
    drill.await_outage("refused");
    drill.assert_modes(unlucky);
    wait_until("the replica has taken over", || cluster.nodes[3].info("role") == "master");
    drill.assert_recovers();
    drill.assert_logged(1);
    drill.finish();
}

/// Moves the slots of all its counters from the first node to the second, key by key.
fn reshard(cluster: &Cluster) {
    let [from, to, third] = &cluster.nodes[..] else { panic!("three nodes") };
    let slot_of = |key: &String| from.query::<u16>(&["CLUSTER", "KEYSLOT", key]).to_string();
    let slots: std::collections::BTreeSet<String> = from.keys().iter().map(slot_of).collect();
    let (from_id, to_id) = (cluster.id(0), cluster.id(1));
    for slot in &slots {
        to.run(&["CLUSTER", "SETSLOT", slot, "IMPORTING", &from_id]);
        from.run(&["CLUSTER", "SETSLOT", slot, "MIGRATING", &to_id]);
        while let [key] = &from.query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", slot, "1"])[..] {
            from.run(&["MIGRATE", "127.0.0.1", &to.port.to_string(), key, "0", "5000"]);
            std::thread::sleep(std::time::Duration::from_millis(40));
        }
        for node in [to, from, third] {
            node.run(&["CLUSTER", "SETSLOT", slot, "NODE", &to_id]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn resharding_under_load_neither_admits_too_many_nor_loses_a_refund() {
    static MOVED: AtomicBool = AtomicBool::new(false);
    let cluster = Cluster::start();
    let apps: [App; 2] = App::fleet(
        &cluster.url(),
        instances!({
            #[rate_limit(25, per = "1h", charge_on = "2xx", on_store_error = "closed")]
            #[rate_limit(100, per = "1d", charge_on = "2xx", name = "resharded")]
            async fn handler(Path(status): Path<u16>) -> StatusCode {
                StatusCode::from_u16(status).unwrap()
            }
            Router::new().route("/{status}", get(handler))
        }),
    );
    let spend = |client| {
        let [kept, refunded] =
            [(0, "/200"), (1, "/404")].map(|(app, path)| apps[app].get(path).client(client));
        tokio::spawn(async move {
            assert_eq!(kept.status().await, 200);
            let mut admitted = 1;
            for round in (1..20_000).take_while(|_| !MOVED.load(SeqCst)) {
                assert_eq!(refunded.status().await, 404);
                if round % 8 == 0 && admitted < 24 {
                    assert_eq!(kept.status().await, 200);
                    admitted += 1;
                }
                crate::support::pass(5).await;
            }
            admitted + kept.times::<30>().await.iter().filter(|&&status| status == 200).count()
        })
    };
    let clients: Vec<_> = (0..24).map(spend).collect();
    wait_until("every client has its keys", || {
        cluster.nodes.iter().map(|node| node.keys().len()).sum::<usize>() == 48
    });
    reshard(&cluster);
    MOVED.store(true, SeqCst);
    for (task, client) in clients.into_iter().zip(0..) {
        assert_eq!(task.await.unwrap(), 25);
        assert_eq!(
            apps[0].limiter.peek("resharded", address(client)).await.unwrap().remaining(),
            75
        );
    }
    assert_eq!(cluster.nodes[0].keys(), [""; 0]);
    assert_ne!(cluster.nodes[0].info("errorstat_ASK"), "");
}

#[test]
fn only_the_slots_that_have_no_node_are_out() {
    let cluster = Cluster::start();
    let drill = Drill::healthy(|| RateLimiter::redis(cluster.url()));
    let [unlucky, neighbour] = [(); 2].map(|()| client_on(&drill, &cluster.nodes[0]));
    let node = &cluster.nodes[0];
    node.run(&["FLUSHALL"]);
    drop(drill.block_on(
        drill.apps[0].limiter.check(&FINDER, address(unlucky)).quota(Quota::new(2)).into_future(),
    ));
    let key = node.query::<Vec<String>>(&["KEYS", "rl:1:finder:*"]).remove(0);
    // The first slots too, since a node's probe would go there.
    let mut slots: Vec<u16> = (0..20).chain([node.query(&["CLUSTER", "KEYSLOT", &key])]).collect();
    slots.dedup();
    for node in &cluster.nodes {
        redis::cmd("CLUSTER").arg("DELSLOTS").arg(&slots).exec(&mut node.connection()).unwrap();
    }
    drill.assert_modes(unlucky);
    drill.await_outage("slots have no node");
    assert!(drill.block_on(drill.is_shared(neighbour)));
    redis::cmd("CLUSTER").arg("ADDSLOTS").arg(&slots).exec(&mut node.connection()).unwrap();
    wait_until("the slots are served again", || {
        drill.apps.iter().all(|app| app.limiter.health().is_healthy())
    });
    drill.assert_counted_afterwards(unlucky);
    drill.finish();
}

#[test]
fn a_dead_first_seed_and_nodes_that_do_not_know_their_hosts() {
    let cluster = Cluster::start();
    for node in &cluster.nodes {
        let set = node.try_query::<()>(&[
            "CONFIG",
            "SET",
            "cluster-preferred-endpoint-type",
            "unknown-endpoint",
        ]);
        assert!(
            set.is_ok() || node.info("redis_version").starts_with('6'),
            "only Redis 6 lacks it"
        );
    }
    // Another address of loopback, so that a node is not found by way of the dead seed's host.
    let url = format!("redis+cluster://127.0.0.2:{},{}", free_port(), cluster.nodes[1].address());
    let drill = Drill::healthy(|| RateLimiter::redis(&url));
    drill.assert_logged(0);
    drill.finish();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slot_that_stays_half_moved_is_no_outage_and_is_not_hammered() {
    #[rate_limit(5, per = "1h", name = "half-moved", on_store_error = "closed")]
    #[rate_limit(50, per = "1h", name = "half-left")]
    async fn plain() {}
    #[rate_limit(5, per = "1h", charge_on = "401", ban = "1h", on_store_error = "closed")]
    async fn held() {}
    let (logs, cluster) = (Logs::capture(), Cluster::start());
    let app = App::sharing(
        &cluster.url(),
        Router::new().route("/", get(plain)).route("/held", get(held)),
    );
    assert_eq!(app.get("/").status().await, 200);
    let source = cluster.nodes.iter().position(|node| !node.keys().is_empty()).unwrap();
    let target = (source + 1) % 3;
    let (from, to) = (&cluster.nodes[source], &cluster.nodes[target]);
    let key = from.keys().pop().unwrap();
    let slot = from.query::<u16>(&["CLUSTER", "KEYSLOT", &key]).to_string();
    let migrate =
        |key: &str| from.run(&["MIGRATE", "127.0.0.1", &to.port.to_string(), key, "0", "5000"]);
    to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &cluster.id(source)]);
    from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &cluster.id(target)]);
    migrate(&key);
    assert_eq!(app.get("/").times().await, [200, 200, 200, 200, 429]);

    // A hold that a ban depends on needs two keys, and so has to wait.
    let waiting = tokio::spawn(app.get("/held").open());
    crate::support::pass(500).await;
    let count = |node: &Redis| {
        node.info("errorstat_TRYAGAIN").trim_start_matches("count=").parse().unwrap_or(0)
    };
    assert!(count(from) + count(to) < 200_u32, "without a pause there are thousands");
    for key in from.query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "100"]) {
        migrate(&key);
    }
    for node in [to, from] {
        node.run(&["CLUSTER", "SETSLOT", &slot, "NODE", &cluster.id(target)]);
    }
    assert_eq!((waiting.await.unwrap().status().as_u16(), logs.count("unavailable")), (200, 0));
}

#[tokio::test]
async fn usage_is_one_call_on_a_server_and_spends_nothing_on_a_cluster() {
    use ratelimit_runtime::{Caller, Limit, limit};
    static BY_USER: Limit = limit!(9, per = "1h", key = "user", name = "listed.user");
    static BY_TENANT: Limit = limit!(9, per = "1h", key = "tenant", name = "listed.tenant");
    let (redis, cluster) = (Redis::start(), Cluster::start());
    let caller = Caller::new("ann").tenant("acme");
    for (url, calls) in [(redis.url(), 2), (cluster.url(), 0)] {
        let limiter = App::sharing(&url, Router::new()).limiter;
        assert!(limiter.check(&BY_USER, &caller).cost(2).await.is_allowed());
        assert!(limiter.check(&BY_TENANT, &caller).cost(3).await.is_allowed());
        let before = redis.calls("evalsha");
        for _ in 0..2 {
            let usage = limiter.usage(&caller).await.unwrap();
            let listed = usage.iter().filter(|usage| usage.name.starts_with("listed."));
            assert_eq!(listed.map(|usage| usage.used).collect::<Vec<_>>(), [Some(3), Some(2)]);
        }
        assert_eq!(redis.calls("evalsha") - before, calls);
    }
}
