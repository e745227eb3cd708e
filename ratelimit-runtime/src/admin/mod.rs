//! The limiter's operations as a JSON API, and the page that uses it.

mod browser;
mod changes;
mod failure;
mod overview;
mod query;
mod search;
mod standing;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::{self, Next};
use axum::routing::{get, post};
use axum::{Json, Router};

use crate::http::Responder;
use crate::limiter::RateLimiter;

const NOT_AUTHORISED: &str =
    "Forbidden: the function that the app gave to `admin_router` did not accept this request";

impl RateLimiter {
    /// A web page and a JSON API for operators, to be mounted with `nest_service`. The page is at the mount
    /// path itself. A request for which `authorise`
    /// returns `false` gets a 403. A check that must await can run in a layer around this router,
    /// and leave its verdict in the request's extensions.
    ///
    /// | Request | Body | Does |
    /// |---|---|---|
    /// | `GET /limits` | | [`Limit::all`](crate::Limit::all) and the built limits, as configured |
    /// | `GET /health` | | [`health`](Self::health) |
    /// | `GET /overrides` | | [`overrides`](Self::overrides) |
    /// | `PUT /overrides` | an [`Override`](crate::Override) | [`set_override`](Self::set_override) |
    /// | `DELETE /overrides` | its `limit`, and `client` or `plan` | [`remove_override`](Self::remove_override) |
    /// | `GET /blocks` | | [`blocks`](Self::blocks) |
    /// | `PUT /blocks` | `kind` and `value`, and maybe `note` and `expires_in` | [`block`](Self::block) |
    /// | `DELETE /blocks` | `kind` and `value` | [`unblock`](Self::unblock) |
    /// | `GET /overview` | | All that the page shows, the top clients among it |
    /// | `GET /bans` | | [`bans`](Self::bans), and whether the list is cut short |
    /// | `POST /search` | `text` | Finds a client under every limit, as the page's search box does |
    /// | `POST /peek` | `limit` and `client` | [`peek`](Self::peek), by the plan that [`find_caller`](crate::Builder::find_caller) gives |
    /// | `POST /reset` | `limit` and `client` | [`reset`](Self::reset) |
    /// | `POST /unban` | `limit` and `client` | [`unban`](Self::unban) |
    ///
    /// Clients are named in bodies, as a [`Key`](crate::Key), so that they stay out of access logs. A change that a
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
            let verdict =
                if authorise(&parts) { browser::check_origin(&parts) } else { Err(NOT_AUTHORISED) };
            async move {
                if let Err(reason) = verdict {
                    return Responder::explain(StatusCode::FORBIDDEN, reason.to_owned());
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
                    .put(changes::block)
                    .delete(changes::unblock),
            )
            .route("/health", get(async |State(limiter): Limiter| Json(limiter.health())))
            .route(
                "/overrides",
                get(async |State(limiter): Limiter| Json(current(&limiter).await.overrides()))
                    .put(changes::set_override)
                    .delete(changes::remove_override),
            )
            .route("/bans", get(overview::bans))
            .route("/search", post(search::search))
            .route("/peek", post(search::peek))
            .route("/reset", post(changes::reset))
            .route("/unban", post(changes::unban))
            .route_layer(middleware::from_fn(guard))
            .with_state(self.clone())
    }
}

type Limiter = State<RateLimiter>;

/// Once an instance that was idle has caught up with the others.
async fn current(limiter: &RateLimiter) -> &RateLimiter {
    limiter.ready_engine().await;
    limiter
}
