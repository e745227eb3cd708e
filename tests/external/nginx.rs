//! Behind a real nginx, set up as the docs say.

use std::process::Command;

use axum::Router;
use axum::routing::get;
use ratelimit_runtime::{RateLimitLayer, RateLimiter, limit, rate_limit};
use ratelimit_tests::{Process, free_port};
use tempfile::TempDir;

use crate::output;
use crate::support::App;

#[rate_limit(2, per = "1m")]
async fn twice() {}

struct Nginx {
    port: u16,
    _process: Process,
    _folder: TempDir,
}

impl Nginx {
    /// Its root has the file `protected`.
    fn start(locations: &str) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path tmp;"));
        let configuration = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
            http {{ access_log off; {} server {{ listen 127.0.0.1:{port}; root .; {locations} }} }}",
            temporary.concat(),
        );
        std::fs::write(folder.path().join("nginx.conf"), configuration).unwrap();
        std::fs::write(folder.path().join("protected"), "the secret").unwrap();
        let mut nginx = Command::new("nginx");
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        Self { port, _process: Process::serving(&mut nginx, port), _folder: folder }
    }

    fn as_documented(app: u16) -> Self {
        let lines = include_str!("../../docs/keys.md").lines();
        let documented: String =
            lines.filter(|line| line.starts_with("proxy_set_header")).collect();
        Self::start(&format!("location / {{ proxy_pass http://127.0.0.1:{app}; {documented} }}"))
    }

    fn status(&self, path: &str, arguments: &[&str]) -> String {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--output", "/dev/null", "--write-out", "%{http_code}"]);
        output(curl.args(arguments).arg(format!("http://127.0.0.1:{}{path}", self.port)))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_clients_get_two_budgets_and_a_forged_header_changes_nothing() {
    let builder = RateLimiter::in_memory().trusted_proxies(["127.0.0.1", "::1"]);
    let app = App::new(builder, Router::new().route("/", get(twice))).serve().await;
    let nginx = Nginx::as_documented(app);

    for (client, forged, status) in [
        ("127.0.0.2", "", "200"),
        ("127.0.0.2", "127.0.0.3", "200"),
        ("127.0.0.2", "203.0.113.7, 127.0.0.1", "429"),
        ("127.0.0.3", "127.0.0.2", "200"),
        ("127.0.0.3", "", "200"),
        ("127.0.0.3", "garbage\"", "429"),
    ] {
        let arguments = ["--interface", client, "--header", &format!("X-Forwarded-For: {forged}")];
        assert_eq!(nginx.status("/", &arguments), status, "{client} sending {forged:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_admin_page_can_change_things_over_plain_http() {
    let mut app = App::new(RateLimiter::in_memory().trusted_proxies(["127.0.0.1"]), Router::new());
    app.router = app.router.nest_service("/admin", app.limiter.admin_router(|_| true));
    let nginx = Nginx::as_documented(app.serve().await);
    for (origin, status) in
        [(format!("127.0.0.1:{}", nginx.port), "204"), ("other.example".into(), "403")]
    {
        let (origin, body) =
            (format!("Origin: http://{origin}"), r#"{"kind": "tenant", "value": "acme"}"#);
        assert_eq!(
            nginx.status(
                "/admin/blocks",
                &["--request", "PUT", "--header", &origin, "--json", body]
            ),
            status
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn auth_request_serves_no_file_to_a_client_that_claims_to_speak_grpc() {
    #[rate_limit(100, per = "1m", key = "api_key")]
    async fn attribute() {}
    let layer = RateLimitLayer::new(&limit!(100, per = "1m", key = "api_key"));
    let routes = Router::new()
        .route("/attribute", get(attribute))
        .route("/layer", get("").layer(layer.clone()))
        .route("/grpc", get("").layer(layer.grpc()));
    let app = App::in_memory(routes).serve().await;
    // The last is why the docs warn against `grpc()` on such an endpoint.
    for (endpoint, claiming_grpc) in [("attribute", "401"), ("layer", "401"), ("grpc", "200")] {
        let nginx = Nginx::start(&format!(
            "location = /protected {{ auth_request /ask; }}
            location = /ask {{ internal; proxy_pass http://127.0.0.1:{app}/{endpoint}; }}"
        ));
        for (header, status) in [
            ("X-API-Key: ann/acme/pro/secret", "200"),
            ("Content-Type: text/plain", "401"),
            ("Content-Type: application/grpc", claiming_grpc),
            ("Content-Type: application/grpc-web+json", claiming_grpc),
        ] {
            assert_eq!(nginx.status("/protected", &["--header", header]), status, "{endpoint}");
        }
    }
}
