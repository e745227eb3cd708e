//! An API for organisations, which have projects, which have keys: plans, billing periods,
//! overage, notices and a usage page.
//!
//! ```text
//! cargo run --example saas
//! curl -i localhost:3000/reports -H 'X-API-Key: pro-key'
//! curl -i 'localhost:3000/exports?[1-6]' -H 'X-API-Key: pro-key' -X POST
//! curl -i localhost:3000/usage -H 'X-API-Key: pro-key'
//! ```
//!
//! That uses `saas.toml`, which it reads again on SIGHUP. The same binary takes another file, and
//! variables go over either:
//!
//! ```text
//! RATELIMIT_LIMITS_API_COUNT=20 cargo run --example saas -- production.toml
//! ```

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{BoxError, Json, Router};
use ratelimit_runtime::{
    Caller, Config, Limit, Quota, RateLimitLayer, RateLimiter, Usage, limit, rate_limit,
};

/// What an organisation pays for. All of its projects and all handlers share it.
static API: Limit = limit!(
    100,
    per = "calendar month",
    key = "tenant",
    name = "api",
    plans(pro = 10_000),
    notify_at = [80, 100]
);

/// Keeps one project from spending its organisation's month in a minute.
static BURST: Limit =
    limit!(5, per = "1s", key = "caller(project)", name = "burst", plans(pro = 50));

#[rate_limit(use = API, cost = 10)]
async fn reports() -> &'static str {
    "a costly report\n"
}

#[rate_limit(1, per = "calendar month", key = "tenant", name = "exports", notify_at = [80, 100])]
async fn export() -> StatusCode {
    StatusCode::ACCEPTED
}

async fn usage(limiter: RateLimiter, caller: Caller) -> Result<Json<Vec<Usage>>, StatusCode> {
    limiter.usage(caller).await.map(Json).map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

/// What the database would say of a key. Nothing else states a customer's plan or quotas.
fn customer(key: &str) -> Option<Caller> {
    static NOW: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);
    const DAY: Duration = Duration::from_secs(24 * 60 * 60);
    let (id, project, organisation) = match key {
        "free-key" => (1, "blog", "small-org"),
        "pro-key" => (2, "shop", "large-org"),
        "other-pro-key" => (3, "warehouse", "large-org"),
        _ => return None,
    };
    let caller = Caller::new(id).attribute("project", project).tenant(organisation);
    if organisation != "large-org" {
        return Some(caller);
    }
    // The pro plan includes three exports in each billing period, and bills for up to two more.
    let exports = Quota::new(3).between(*NOW - 18 * DAY, *NOW + 12 * DAY).overage(2);
    Some(caller.plan("pro").quota("exports", exports))
}

fn config() -> Result<Config, BoxError> {
    let default = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/saas.toml");
    let file = std::fs::read_to_string(std::env::args().nth(1).as_deref().unwrap_or(default))?;
    Ok(toml::from_str::<Config>(&file)?.with_env())
}

#[cfg(unix)]
fn reload_on_sighup(limiter: RateLimiter) -> std::io::Result<()> {
    let mut hangups = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match config().and_then(|config| Ok(limiter.reload(config)?)) {
                Ok(()) => println!("Reloaded the limits"),
                Err(error) => eprintln!("The limits stay as they were: {error}"),
            }
        }
    });
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let limiter = RateLimiter::from_config(config()?)
        .verify_api_key(async |key| Ok(customer(&key)))
        .on_threshold(|event| {
            println!("{} has used {}% of its {}", event.client(), event.percent(), event.limit());
        })
        .build()?;
    #[cfg(unix)]
    reload_on_sighup(limiter.clone())?;
    let app = Router::new()
        .route("/reports", get(reports))
        .route("/exports", post(export))
        .route("/usage", get(usage))
        .layer(RateLimitLayer::new(&BURST));
    Ok(axum::serve(ratelimit_examples::listen().await?, limiter.make_service(app)?).await?)
}
