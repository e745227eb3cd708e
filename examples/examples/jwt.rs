//! Authentication in an extractor, with a count for each plan and guests counted by address.
//!
//! ```text
//! cargo run --example jwt --features crypto
//! curl -i localhost:3000/articles
//! curl -i localhost:3000/articles -H "Authorization: Bearer $(curl -s localhost:3000/token/ann/pro)"
//! ```

use axum::extract::{OptionalFromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::routing::get;
use axum::{BoxError, Router};
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use ratelimit_runtime::{Caller, RateLimiter, rate_limit};
use serde::{Deserialize, Serialize};

/// A real app reads this from its secrets.
const SIGNING_KEY: &[u8] = b"for this example only, and long enough";

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    plan: String,
    exp: u64,
}

impl Claims {
    fn caller(&self) -> Caller {
        Caller::new(&self.sub).plan(&self.plan)
    }
}

/// A request without a token is a guest's, and one with a bad token is refused.
impl<S: Sync> OptionalFromRequestParts<S> for Claims {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Option<Self>, StatusCode> {
        let Some(value) = parts.headers.get(AUTHORIZATION) else { return Ok(None) };
        let token = value.as_bytes().strip_prefix(b"Bearer ").ok_or(StatusCode::UNAUTHORIZED)?;
        let token = DecodingKey::from_secret(SIGNING_KEY)
            .and_then(|key| jsonwebtoken::decode(token, &key, &Validation::default()));
        Ok(Some(token.map_err(|_| StatusCode::UNAUTHORIZED)?.claims))
    }
}

// This is checked before the extractor, and bounds the tokens that one address can have verified.
#[rate_limit(1000, per = "1m", charge_on = "any")]
#[rate_limit(
    5,
    per = "1m",
    key = "user|ip",
    plans(free = 20, pro = 200),
    caller = claims.as_ref().map(Claims::caller)
)]
async fn articles(claims: Option<Claims>) -> String {
    format!("articles for {}\n", claims.map_or("a guest".to_owned(), |claims| claims.sub))
}

/// Stands in for a login.
async fn token(Path((sub, plan)): Path<(String, String)>) -> Result<String, StatusCode> {
    let claims = Claims { sub, plan, exp: jsonwebtoken::get_current_timestamp() + 3600 };
    EncodingKey::from_secret(SIGNING_KEY)
        .and_then(|key| jsonwebtoken::encode(&Header::default(), &claims, &key))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let limiter = RateLimiter::in_memory().build()?;
    let app =
        Router::new().route("/articles", get(articles)).route("/token/{sub}/{plan}", get(token));
    Ok(axum::serve(ratelimit_examples::listen().await?, limiter.make_service(app)?).await?)
}
