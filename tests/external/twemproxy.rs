//! A proxy that shards by each call's first key, and never says so.

use std::fmt::Write;
use std::process::{Command, Stdio};

use axum::Router;
use axum::routing::get;
use ratelimit_runtime::rate_limit;
use ratelimit_tests::{Process, Redis, free_port};

use crate::support::exactness::assert_counts_exactly;
use crate::support::{App, at_once};

fn twemproxy(port: u16, shards: &[Redis], setting: &str) -> Process {
    let mut configuration = format!(
        "pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  hash: murmur\n  distribution: modula\n{setting}  servers:\n"
    );
    for shard in shards {
        writeln!(configuration, "   - {}:1", shard.address()).unwrap();
    }
    let file = shards[0].folder().join("nutcracker.yml");
    std::fs::write(&file, configuration).unwrap();
    let mut command = Command::new("nutcracker");
    command.arg("-c").arg(file).args(["-a", "127.0.0.1", "-s", &free_port().to_string()]);
    Process::serving(command.stderr(Stdio::null()), port)
}

async fn behind_twemproxy(setting: &str) {
    let (shards, port) = ([(); 3].map(|()| Redis::start()), free_port());
    let _proxy = twemproxy(port, &shards, setting);
    assert_counts_exactly(&format!("redis://127.0.0.1:{port}")).await;
    assert!(shards.iter().all(|shard| shard.keys().len() > 5));
    assert!(
        shards.iter().all(|shard| shard.query::<Vec<String>>(&["KEYS", "*:call:*"]).is_empty())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn twemproxy_is_exact() {
    behind_twemproxy("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn twemproxy_with_hash_tags_is_exact() {
    behind_twemproxy("  hash_tag: \"{}\"\n").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn twemproxy_that_restarts_with_more_shards_stays_exact() {
    #[rate_limit(5, per = "1h")]
    async fn capped() {}
    let (shards, port) = ([(); 3].map(|()| Redis::start()), free_port());
    let proxy = twemproxy(port, &shards[..1], "");
    let app =
        App::sharing(&format!("redis://127.0.0.1:{port}"), Router::new().route("/", get(capped)));
    app.limiter.connect().await.unwrap();
    // The instance is idle by then, so it does not see the proxy go.
    crate::support::pass(6500).await;
    drop(proxy);
    let _proxy = twemproxy(port, &shards, "");
    let calls = (0..400).map(|number| app.get("/").client(number * 7 % 20));
    assert_eq!(at_once(calls).await, [(200, 100), (429, 300)]);
}
