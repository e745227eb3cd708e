//! The limiter's operations as a JSON API, and the page that uses it.

mod browser;
mod overview;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Error, ErrorKind};
use crate::http::Responder;
use crate::identity::Key;
use crate::limiter::{Block, Override, RateLimiter};
use crate::quantity::Micros;

impl RateLimiter {
    /// A web page and a JSON API for operators, to be mounted with `nest`. The page is at the mount
    /// path itself. A request for which `authorise`
    /// returns `false` gets a 403. A check that must await can run in a layer around this router,
    /// and leave its verdict in the request's extensions.
    ///
    /// | Request | Body | Does |
    /// |---|---|---|
    /// | `GET /limits` | | [`Limit::all`](crate::Limit::all) and the built limits, as configured |
    /// | `GET /health` | | [`health`](Self::health) |
    /// | `GET /overrides` | | [`overrides`](Self::overrides) |
    /// | `PUT /overrides` | an [`Override`] | [`set_override`](Self::set_override) |
    /// | `DELETE /overrides` | its `limit`, and `client` or `plan` | [`remove_override`](Self::remove_override) |
    /// | `GET /blocks` | | [`blocks`](Self::blocks) |
    /// | `PUT /blocks` | `kind` and `value`, and maybe `note` and `expires_in` | [`block`](Self::block) |
    /// | `DELETE /blocks` | `kind` and `value` | [`unblock`](Self::unblock) |
    /// | `GET /overview` | | All that the page shows, the top clients among it |
    /// | `POST /peek` | `limit` and `client` | [`peek`](Self::peek) |
    /// | `POST /reset` | `limit` and `client` | [`reset`](Self::reset) |
    /// | `POST /unban` | `limit` and `client` | [`unban`](Self::unban) |
    ///
    /// Clients are named in bodies, as a [`Key`], so that they stay out of access logs. A change that a
    /// browser sends on behalf of another site gets a 403.
    pub fn admin_router<S>(
        &self,
        authorise: impl Fn(&Parts) -> bool + Send + Sync + 'static,
    ) -> Router<S>
    where
        S: Clone + Send + Sync + 'static,
    {
        // The charts need the requests from before the page is opened.
        if let Some(engine) = &self.0.engine {
            engine.activity();
        }
        let authorise = Arc::new(authorise);
        let guard = move |request: Request, next: Next| {
            let (parts, body) = request.into_parts();
            let authorised = authorise(&parts) && !browser::is_forged(&parts);
            async move {
                if !authorised {
                    return Responder::explain(StatusCode::FORBIDDEN, "Forbidden".to_owned());
                }
                browser::protect(next.run(Request::from_parts(parts, body)).await)
            }
        };
        Router::new()
            .route("/", get(browser::page))
            .route("/overview", get(overview::overview))
            .route("/limits", get(async |State(limiter): Limiter| Json(overview::limits(&limiter))))
            .route(
                "/blocks",
                get(async |State(limiter): Limiter| Json(current(&limiter).await.blocks()))
                    .put(block)
                    .delete(unblock),
            )
            .route("/health", get(async |State(limiter): Limiter| Json(limiter.health())))
            .route(
                "/overrides",
                get(async |State(limiter): Limiter| Json(current(&limiter).await.overrides()))
                    .put(set)
                    .delete(remove),
            )
            .route("/peek", post(peek))
            .route("/reset", post(reset))
            .route("/unban", post(unban))
            .route_layer(middleware::from_fn(guard))
            .with_state(self.clone())
    }
}

type Limiter = State<RateLimiter>;
type AdminResult<T = StatusCode> = Result<T, Failure>;

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.kind() {
            ErrorKind::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::UnknownLimit => StatusCode::NOT_FOUND,
            ErrorKind::StoreUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Responder::explain(status, self.0.to_string())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedClient {
    limit: String,
    client: Key,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenBlock {
    kind: String,
    value: String,
    note: Option<String>,
    /// In seconds.
    expires_in: Option<u64>,
}

/// Once an instance that was idle has caught up with the others.
async fn current(limiter: &RateLimiter) -> &RateLimiter {
    limiter.ready_engine().await;
    limiter
}

async fn block(State(limiter): Limiter, Json(written): Json<WrittenBlock>) -> AdminResult {
    let mut block = Block::listed(&written.kind, &written.value);
    if let Some(note) = written.note {
        block = block.note(note);
    }
    if let Some(seconds) = written.expires_in {
        block = block.expires_in(Duration::from_secs(seconds));
    }
    limiter.block(block).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn unblock(
    State(limiter): Limiter,
    Json(which): Json<WrittenBlock>,
) -> AdminResult<Json<Value>> {
    Ok(Json(json!({ "removed": limiter.unblock(Block::listed(&which.kind, &which.value)).await? })))
}

async fn set(State(limiter): Limiter, Json(change): Json<Override>) -> AdminResult {
    limiter.set_override(change).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn remove(State(limiter): Limiter, Json(which): Json<Override>) -> AdminResult<Json<Value>> {
    Ok(Json(json!({ "removed": limiter.remove_override(which).await? })))
}

async fn peek(
    State(limiter): Limiter,
    Json(subject): Json<NamedClient>,
) -> AdminResult<Json<Value>> {
    let decision = limiter.peek(&subject.limit, subject.client).await?;
    Ok(Json(json!({
        "allowed": decision.is_allowed(),
        "remaining": decision.status.map(|status| status.remaining.get()),
        "retry_after": decision.retry_after().map(|wait| Micros::from(wait).seconds_rounded_up()),
        "banned": decision.is_banned(),
    })))
}

async fn reset(State(limiter): Limiter, Json(subject): Json<NamedClient>) -> AdminResult {
    limiter.reset(&subject.limit, subject.client).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn unban(State(limiter): Limiter, Json(subject): Json<NamedClient>) -> AdminResult {
    limiter.unban(&subject.limit, subject.client).await?;
    Ok(StatusCode::NO_CONTENT)
}
