//! A limit for a whole router, or any other service.

use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::HttpBody;
use axum::http::Request;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use tower_layer::Layer;
use tower_service::Service;

use super::gate::Gate;
use super::stage::Owner;
use super::{grpc, linger};
use crate::identity::{ServesGrpc, watch_for_caller};
use crate::limit::{Limit, Rule};

/// Applies a limit to every route added before it, and to the fallback. The limiter must be
/// installed further out, as [`make_service`](crate::RateLimiter::make_service) does.
///
/// It also fits any other tower service of `http` requests and responses, such as hyper's or, with
/// [`grpc`](Self::grpc), tonic's.
///
/// ```
/// # use axum::{Router, routing::get};
/// use ratelimit_runtime::{Limit, RateLimitLayer, limit};
///
/// static FLOOR: Limit = limit!(600, per = "1m");
///
/// let app: Router = Router::new()
///     .route("/", get("home"))
///     .route("/health", get("ok"))
///     .layer(RateLimitLayer::new(&FLOOR).except(["/health"]));
/// ```
#[derive(Clone, Debug)]
pub struct RateLimitLayer {
    limit: Limit,
    /// `None` spares most apps a shared count to update on each request.
    except: Option<Arc<[matchit::Router<()>]>>,
    serves_grpc: bool,
}

impl RateLimitLayer {
    /// A layer for this limit.
    #[must_use]
    pub fn new(limit: &Limit) -> Self {
        Self { limit: *limit, except: None, serves_grpc: false }
    }

    /// Says that the service behind this layer is a gRPC server. The layer then refuses a gRPC call
    /// with HTTP 200 and a gRPC status, as the protocol requires, and the key source `route` is the
    /// call's method.
    ///
    /// Never use it on an endpoint that a proxy asks for permission, as nginx's `auth_request` does.
    /// Any client can claim to speak gRPC, and the proxy would take the 200 for a yes.
    #[must_use]
    pub fn grpc(self) -> Self {
        Self { serves_grpc: true, ..self }
    }

    /// Leaves out requests whose path, as the router that has the layer sees it, matches one of these
    /// patterns. They are written as axum's routes are: `/health`, `/users/{id}`, `/assets/{*file}`.
    ///
    /// # Panics
    ///
    /// If axum would not take a pattern as a route.
    #[must_use]
    #[track_caller]
    pub fn except(self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        let mut except = self.except.as_deref().unwrap_or_default().to_vec();
        for pattern in patterns.into_iter().map(Into::<String>::into) {
            // Each has a router of its own, so that patterns may overlap.
            let mut router = matchit::Router::new();
            let is_old_syntax = pattern.split('/').any(|segment| segment.starts_with([':', '*']));
            assert!(
                pattern.starts_with('/') && !is_old_syntax && router.insert(&pattern, ()).is_ok(),
                "`except` cannot match {pattern:?}; write a route like \"/users/{{id}}\" or \"/assets/{{*file}}\""
            );
            except.push(router);
        }
        Self { except: Some(except.into()), ..self }
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { layer: self.clone(), inner }
    }
}

/// The service that a [`RateLimitLayer`] makes.
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    layer: RateLimitLayer,
    inner: S,
}

impl<S, B> Service<Request<B>> for RateLimit<S>
where
    S: Service<Request<B>, Response: IntoResponse, Future: Send> + Clone + Send + 'static,
    B: HttpBody + Send + 'static,
{
    type Response = Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut excepted = self.layer.except.iter().flat_map(|patterns| patterns.iter());
        if excepted.any(|pattern| pattern.at(request.uri().path()).is_ok()) {
            let response = self.inner.call(request);
            return Box::pin(async { response.await.map(IntoResponse::into_response) });
        }
        // The service that was polled ready goes with the request, and its clone stays.
        let clone = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, clone);
        let rules = [Rule::new(self.layer.limit)];
        let (mut parts, body) = request.into_parts();
        let serves_grpc = self.layer.serves_grpc;
        if serves_grpc {
            parts.extensions.insert(ServesGrpc);
        }
        Box::pin(async move {
            let gate = match Gate::admit(&mut parts, &rules, Owner::Layer, false).await {
                Ok(gate) => gate,
                Err(mut refusal) => {
                    if serves_grpc {
                        grpc::conform(&mut refusal);
                    }
                    if linger::is_needed(&parts, &body) {
                        linger::discard(body);
                    }
                    return Ok(refusal);
                }
            };
            if serves_grpc {
                parts.extensions.remove::<ServesGrpc>();
            }
            let request = Request::from_parts(parts, body);
            let response = if gate.lacked_caller {
                Box::pin(watch_for_caller(async move { inner.call(request).await })).await
            } else {
                inner.call(request).await
            }?
            .into_response();
            Ok(gate.leave(response).await)
        })
    }
}
