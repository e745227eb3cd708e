//! Behind a real nginx, set up as the docs say.

use std::process::Command;

use axum::Router;
use axum::routing::get;
use ratelimit_runtime::{RateLimiter, rate_limit};
use ratelimit_tests::{Process, free_port};

use crate::output;
use crate::support::App;

#[rate_limit(2, per = "1m")]
async fn twice() {}

#[tokio::test(flavor = "multi_thread")]
async fn two_clients_get_two_budgets_and_a_forged_header_changes_nothing() {
    let builder = RateLimiter::in_memory().trusted_proxies(["127.0.0.1", "::1"]);
    let app = App::new(builder, Router::new().route("/", get(twice))).serve().await;
    let documented = include_str!("../../docs/keys.md")
        .lines()
        .find(|line| line.starts_with("proxy_set_header"));
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path tmp;"));
    let configuration = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {}
            server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://127.0.0.1:{app}; {} }} }}
        }}",
        temporary.concat(),
        documented.unwrap(),
    );
    std::fs::write(folder.path().join("nginx.conf"), configuration).unwrap();
    let mut nginx = Command::new("nginx");
    let _nginx = Process::serving(
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()),
        port,
    );

    for (client, forged, status) in [
        ("127.0.0.2", "", "200"),
        ("127.0.0.2", "127.0.0.3", "200"),
        ("127.0.0.2", "203.0.113.7, 127.0.0.1", "429"),
        ("127.0.0.3", "127.0.0.2", "200"),
        ("127.0.0.3", "", "200"),
        ("127.0.0.3", "garbage\"", "429"),
    ] {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--output",
            "/dev/null",
            "--write-out",
            "%{http_code}",
            "--interface",
            client,
        ]);
        curl.args([
            "--header",
            &format!("X-Forwarded-For: {forged}"),
            &format!("http://127.0.0.1:{port}/"),
        ]);
        assert_eq!(output(&mut curl), status, "{client} sending {forged:?}");
    }
}
