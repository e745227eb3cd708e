//! An HTML page for browsers, and JSON for all other clients.
//!
//! ```sh
//! curl -H 'Accept: text/html' 'localhost:3000/?[1-3]'
//! ```

use axum::http::header::{ACCEPT, VARY};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{BoxError, Json, Router};
use ratelimit_runtime::{RateLimiter, Refusal, rate_limit};
use serde_json::json;

#[rate_limit(2, per = "1m")]
async fn home() -> Html<&'static str> {
    Html("<h1>Welcome</h1>")
}

/// The limiter adds the status and its headers. Nothing from the request goes into the page.
fn too_many_requests(refusal: &Refusal) -> Response {
    let mut accepted = refusal.request().headers.get_all(ACCEPT).iter();
    if !accepted.any(|types| types.to_str().is_ok_and(|types| types.contains("text/html"))) {
        return ([(VARY, "accept")], Json(json!({ "detail": refusal.detail() }))).into_response();
    }
    let advice = refusal.retry_after().map_or_else(
        || "This request is too large for your plan.".to_owned(),
        |wait| format!("Please try again in {} seconds.", wait.as_secs()),
    );
    let page = format!(
        "<!doctype html><title>Too many requests</title><h1>Too many requests</h1><p>{advice}"
    );
    ([(VARY, "accept")], Html(page)).into_response()
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let limiter = RateLimiter::in_memory().refusal(too_many_requests).build()?;
    let app = limiter.make_service(Router::new().route("/", get(home)))?;
    Ok(axum::serve(ratelimit_examples::listen().await?, app).await?)
}
