//! A count for each plan, and a quota from the app's database.
//!
//! ```text
//! cargo run --example plans
//! curl -i localhost:3000/reports -H 'X-API-Key: pro-key'
//! curl -i localhost:3000/projects/7/builds -H 'X-API-Key: free-key'
//! ```

use axum::extract::Path;
use axum::routing::get;
use axum::{BoxError, Router};
use ratelimit_runtime::{Caller, Limit, Quota, RateLimiter, limit, rate_limit};

/// One budget for a whole organisation, shared by every handler that uses it.
static API: Limit = limit!(
    100,
    per = "1h",
    key = "tenant",
    name = "api",
    plans(pro = 10_000, enterprise = unlimited)
);

#[rate_limit(use = API, cost = 10)]
async fn reports() -> &'static str {
    "a costly report\n"
}

#[rate_limit(use = API)]
#[rate_limit(20, per = "1d", key = "tenant", key_by = project, quota = build_quota(project))]
async fn builds(Path(project): Path<u32>) -> String {
    format!("building project {project}\n")
}

/// What a database would say. `None` leaves the declared count.
fn build_quota(project: u32) -> Option<Quota> {
    match project {
        7 => Some(Quota::new(2)),
        13 => Some(Quota::new(0)),
        _ => None,
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let limiter = RateLimiter::in_memory()
        .verify_api_key(|key: String| async move {
            Ok(match key.as_str() {
                "free-key" => Some(Caller::new(1).tenant("small-org")),
                "pro-key" => Some(Caller::new(2).tenant("large-org").plan("pro")),
                _ => None,
            })
        })
        .build()?;
    let app =
        Router::new().route("/reports", get(reports)).route("/projects/{id}/builds", get(builds));
    Ok(axum::serve(ratelimit_examples::listen().await?, limiter.make_service(app)?).await?)
}
