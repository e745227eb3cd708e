//! The catalogue's API.

use axum::body::Bytes;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use ratelimit_runtime::rate_limit;
use serde::Deserialize;

const TITLES: [&str; 4] =
    ["Middlemarch", "Moby-Dick", "The Sea-Wolf", "Twenty Thousand Leagues Under the Sea"];

pub(crate) fn routes() -> Router {
    Router::new()
        .route("/login", post(login))
        .route("/search", get(search))
        .route("/covers", post(upload_cover))
        .route("/export", get(export))
        .route("/health", get(async || "ok\n"))
}

#[derive(Deserialize)]
struct Login {
    email: String,
    password: String,
}

/// Only failures count, for each address and email.
#[rate_limit(5, per = "1m", key = "ip", key_by = form.email, charge_on = "401", ban = "15m", name = "login")]
async fn login(Json(form): Json<Login>) -> StatusCode {
    if form.email.eq_ignore_ascii_case("demo@example.com") && form.password == "demo" {
        StatusCode::NO_CONTENT
    } else {
        StatusCode::UNAUTHORIZED
    }
}

#[derive(Deserialize)]
struct Search {
    #[serde(default)]
    q: String,
}

/// A budget for each account, and one for each address that brings no valid key. Each tenant has a
/// monthly quota too. A stricter limit is on trial, so it counts and never refuses.
#[rate_limit(100, per = "60s", key = "api_key|ip", plans(pro = 600), name = "search")]
#[rate_limit(500, per = "calendar month", key = "tenant|ip", name = "search-monthly")]
#[rate_limit(20, per = "10s", key = "api_key|ip", shadow, name = "search-trial")]
async fn search(Query(search): Query<Search>) -> Json<Vec<&'static str>> {
    let wanted = search.q.to_lowercase();
    Json(TITLES.into_iter().filter(|title| title.to_lowercase().contains(&wanted)).collect())
}

/// Five at once, then one every six seconds. A refused upload is not kept in memory.
#[rate_limit(10, per = "1m", algo = "token_bucket", burst = 5, name = "covers")]
async fn upload_cover(image: Bytes) -> (StatusCode, String) {
    (StatusCode::CREATED, format!("stored {} bytes\n", image.len()))
}

/// A request that one of these refuses costs nothing in the other.
#[rate_limit(3, per = "1m", name = "export")]
#[rate_limit(30, per = "1d", algo = "fixed", name = "export-daily")]
async fn export() -> String {
    TITLES.join("\n") + "\n"
}
