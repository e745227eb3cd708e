#![deny(warnings, missing_docs, unused_qualifications, unused_results)]
#![forbid(unsafe_code)]
//! Handlers of many shapes compile without a warning.

use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router, http::StatusCode};
use ratelimit_runtime::rate_limit;

/// A public handler on one line.
#[rate_limit(1, per = "1m")]
pub async fn one_line() -> &'static str { "ok" }

#[rate_limit(1, per = "1m")]
async fn fallible(Path((a, mut b)): Path<(u8, u8)>) -> Result<impl IntoResponse, StatusCode> {
    b = b.checked_add(a).ok_or(StatusCode::BAD_REQUEST)?;
    Ok(Json(b))
}

#[rate_limit(1, per = "1m", key_by = state.to_string(), cost = if body.is_empty() { 1 } else { 0 })]
async fn generic<S: ToString>(State(state): State<S>, body: String) {}

/// Nothing says that `R` is `Send`.
#[allow(dead_code)]
struct Repository<R>(R);

#[allow(dead_code)]
impl<R> Repository<R> {
    #[rate_limit(1, per = "1m")]
    async fn list(_: State<R>) {}
}

#[rate_limit(1, per = "1m")]
#[allow(dead_code)]
async fn opaque_argument(_: State<impl Send>) {
    #![allow(unused_variables)]
    let unused = 1;
}

struct Api;

impl Api {
    #[rate_limit(1, per = "1m")]
    async fn method(State(_): State<u8>, _body: String) -> StatusCode {
        StatusCode::OK
    }
}

#[test]
fn they_can_be_routed() {
    let methods = post(one_line).get(fallible).put(generic::<u8>).delete(Api::method);
    let _: Router = Router::new().route("/", methods).with_state(1_u8);
}
