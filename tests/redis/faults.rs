//! What can go wrong with one Redis.

use std::thread::sleep;
use std::time::Duration;

use ratelimit_runtime::RateLimiter;
use ratelimit_tests::{Proxy, Redis, free_port};

use crate::drill::Drill;

fn drill_on(url: &str) -> Drill {
    Drill::healthy(|| RateLimiter::redis(url))
}

#[test]
fn kill_and_restart() {
    let mut redis = Redis::start();
    let drill = drill_on(&redis.url());
    redis.kill();
    drill.assert_outage("refused");
    let during_outage = drill.new_client();
    drill.assert_modes(during_outage);
    sleep(Duration::from_secs(1));
    redis.restart();
    drill.assert_recovers();
    drill.assert_counted_afterwards(during_outage);
    drill.assert_logged(1);
    drill.finish();
}

#[test]
fn freeze_and_thaw() {
    let redis = Redis::start();
    let drill = drill_on(&redis.url());
    let exhausted = drill.new_client();
    assert!(drill.block_on(drill.is_shared(exhausted)));
    redis.freeze();
    drill.assert_outage("no answer");
    sleep(Duration::from_secs(1));
    for app in &drill.apps {
        assert_eq!(drill.block_on(app.get("/local").client(exhausted).status()), 429);
    }
    redis.thaw();
    drill.assert_recovers();
    drill.assert_logged(1);
    drill.finish();
}

#[test]
fn flapping_refills_no_budget() {
    let redis = Redis::start();
    let drill = drill_on(&redis.url());
    let (client, mut admitted) = (drill.new_client(), 0);
    let mut spend = || {
        for app in &drill.apps {
            let statuses: [u16; 4] = drill.block_on(app.get("/local").client(client).times());
            admitted += statuses.iter().filter(|&&status| status == 200).count();
        }
    };
    for _ in 0..4 {
        redis.freeze();
        drill.assert_outage("no answer");
        spend();
        redis.thaw();
        drill.assert_recovers();
        spend();
    }
    // Each instance admits the limit alone, and Redis then has all of that.
    assert_eq!(admitted, 2 * 3);
    drill.finish();
}

#[test]
fn a_server_that_accepts_and_never_answers() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port, Duration::ZERO);
    proxy.set_silent(true);
    let drill = Drill::start(|| RateLimiter::redis(proxy.url()));
    for outages in 1..=2 {
        proxy.set_silent(true);
        drill.assert_outage("no answer");
        proxy.set_silent(false);
        drill.assert_recovers();
        drill.assert_logged(outages);
    }
    drill.finish();
}

#[test]
fn connections_cut_between_call_and_reply_grant_and_lose_nothing() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port, Duration::ZERO);
    let drill = drill_on(&proxy.url());
    for round in 0..20 {
        let client = drill.new_client();
        proxy.cut_replies(1 + round % 3);
        let call =
            |app: usize| drill.block_on(drill.apps[app % 2].get("/closed").client(client).status());
        assert_eq!((0..8).map(call).collect::<Vec<_>>(), [200, 200, 200, 429, 429, 429, 429, 429]);
        ratelimit_tests::wait_until("every cut has happened", || proxy.cuts_left() == 0);
        sleep(Duration::from_millis(30));
        drill.assert_recovers();
    }
    drill.finish();
}

#[test]
fn a_closed_connection_is_no_outage() {
    let redis = Redis::start();
    let drill = drill_on(&redis.url());
    for _ in 0..3 {
        assert_eq!(redis.query::<u32>(&["CLIENT", "KILL", "TYPE", "normal"]), 2);
        drill.assert_recovers();
    }
    drill.assert_logged(0);
    drill.finish();
}

#[test]
fn script_flush_loses_and_repeats_nothing() {
    let redis = Redis::start();
    let drill = drill_on(&redis.url());
    for _ in 0..20 {
        redis.run(&["SCRIPT", "FLUSH"]);
        assert!(drill.block_on(drill.is_shared(drill.new_client())));
    }
    drill.assert_logged(0);
    drill.finish();
}

#[test]
fn redis_starts_after_the_app() {
    let mut redis = Redis::stopped(&[]);
    let drill = Drill::start(|| RateLimiter::redis(redis.url()));
    drill.assert_outage("refused");
    sleep(Duration::from_secs(5));
    redis.restart();
    drill.assert_recovers();
    drill.assert_logged(1);
    drill.finish();
}

#[test]
fn a_wrong_password_that_is_then_fixed() {
    let redis = Redis::start();
    redis.run(&["ACL", "SETUSER", "app", "on", ">another", "~*", "+@all"]);
    let drill =
        Drill::start(|| RateLimiter::redis(format!("redis://app:s3cret@{}", redis.address())));
    drill.assert_outage("WRONGPASS");
    redis.run(&["ACL", "SETUSER", "app", ">s3cret"]);
    drill.assert_recovers();
    drill.assert_logged(1);
    assert_eq!(drill.logs.count("s3cret"), 0);
    drill.finish();
}

#[test]
fn maxmemory_is_reached() {
    let redis = Redis::start();
    let drill = drill_on(&redis.url());
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    drill.assert_outage("OOM");
    sleep(Duration::from_secs(1));
    redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
    drill.assert_recovers();
    drill.assert_logged(1);
    drill.finish();
}

#[test]
fn a_primary_is_turned_into_a_replica() {
    let redis = Redis::start();
    let drill = drill_on(&redis.url());
    redis.run(&["REPLICAOF", "127.0.0.1", &free_port().to_string()]);
    drill.assert_outage("read only");
    sleep(Duration::from_secs(1));
    redis.run(&["REPLICAOF", "NO", "ONE"]);
    drill.assert_recovers();
    drill.assert_logged(1);
    drill.finish();
}

#[test]
fn keys_of_the_wrong_type_or_with_garbage_heal() {
    let redis = Redis::start();
    let drill = drill_on(&redis.url());
    for damage in [
        &["HSET", "field", "value"][..],
        &["RPUSH", "item"],
        &["SET", "garbage"],
        &["SET", ""],
        &["SET", &"x".repeat(26)],
    ] {
        let client = drill.new_client();
        assert!(drill.block_on(drill.is_shared(client)));
        let overrides = "rl:1:{AAA}overrides".to_owned();
        let mut pipeline = redis::pipe();
        for key in redis.keys().iter().chain([&overrides]) {
            pipeline.atomic().del(key).cmd(damage[0]).arg(key).arg(&damage[1..]);
        }
        pipeline.exec(&mut redis.connection()).unwrap();
        // Refusals are remembered for a second.
        sleep(Duration::from_millis(1050));
        assert!(drill.block_on(drill.is_shared(client)), "{damage:?}");
    }
    drill.assert_logged(0);
    drill.finish();
}
