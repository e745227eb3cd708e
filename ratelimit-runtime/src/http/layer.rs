//! A limit for a whole router, or any other service.

use std::fmt;
use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::HttpBody;
use axum::http::Request;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use tower_layer::Layer;
use tower_service::Service;

use super::gate::{Gate, Leaving};
use super::stage::{Admission, Owner, Stage};
use super::{grpc, linger};
use crate::identity::ServesGrpc;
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
    type Future = RateLimitFuture<S::Future, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut excepted = self.layer.except.iter().flat_map(|patterns| patterns.iter());
        if excepted.any(|pattern| pattern.at(request.uri().path()).is_ok()) {
            return RateLimitFuture {
                step: Step::Running { inner: self.inner.call(request), gate: None },
            };
        }
        let RateLimitLayer { limit, serves_grpc, .. } = self.layer;
        let rules = [Rule::new(limit)];
        let (mut parts, body) = request.into_parts();
        if serves_grpc {
            parts.extensions.insert(ServesGrpc);
        }
        let waiting = match (Stage { rules: &rules, owner: Owner::Layer }).admit(&mut parts) {
            Admission::Decided(admitted) => {
                // The inner service may hold a permit since it was polled ready. Dropping it frees that.
                if admitted.is_err() {
                    self.inner = self.inner.clone();
                }
                return go_on(admitted, parts, body, &mut self.inner, serves_grpc);
            }
            Admission::Waiting(waiting) => waiting,
        };
        // The service that was polled ready goes with the request, and its clone stays.
        let clone = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, clone);
        let all = Box::pin(async move {
            let admitted =
                waiting.admit(Stage { rules: &rules, owner: Owner::Layer }, &mut parts).await;
            go_on(admitted, parts, body, &mut inner, serves_grpc).await
        });
        RateLimitFuture { step: Step::Waiting { all } }
    }
}

/// Calls `inner`, unless the request was refused.
#[inline]
fn go_on<S: Service<Request<B>>, B: HttpBody + Send + 'static>(
    admitted: Result<Gate, Response>,
    mut parts: Parts,
    body: B,
    inner: &mut S,
    serves_grpc: bool,
) -> RateLimitFuture<S::Future, S::Error> {
    let step = match admitted {
        Ok(gate) => {
            if serves_grpc {
                parts.extensions.remove::<ServesGrpc>();
            }
            let inner = gate.watch(|| inner.call(Request::from_parts(parts, body)));
            Step::Running { inner, gate: Some(gate) }
        }
        Err(mut refusal) => {
            if serves_grpc {
                grpc::conform(&mut refusal);
            }
            if linger::is_needed(&parts, &body) {
                linger::discard(body);
            }
            Step::Leaving { response: Either::Left(ready(refusal)) }
        }
    };
    RateLimitFuture { step }
}

pin_project_lite::pin_project! {
    /// The future of [`RateLimit`].
    pub struct RateLimitFuture<F, E> {
        #[pin]
        step: Step<F, E>,
    }
}

pin_project_lite::pin_project! {
    #[project = PinnedStep]
    enum Step<F, E> {
        // The limit must wait for something. This has the steps after that too.
        Waiting { all: BoxFuture<'static, Result<Response, E>> },
        // There is no gate if the path is left out.
        Running { #[pin] inner: F, gate: Option<Gate> },
        Leaving { response: Leaving },
    }
}

impl<F: Future<Output = Result<R, E>>, R: IntoResponse, E> Future for RateLimitFuture<F, E> {
    type Output = Result<Response, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut step = self.project().step;
        loop {
            let response = match step.as_mut().project() {
                PinnedStep::Waiting { all } => return all.poll_unpin(cx),
                PinnedStep::Leaving { response } => return response.poll_unpin(cx).map(Ok),
                PinnedStep::Running { inner, gate } => {
                    let polled = match gate {
                        Some(gate) => gate.watch(|| inner.poll(cx)),
                        None => inner.poll(cx),
                    };
                    let outcome = ready!(polled);
                    match (gate.take(), outcome?.into_response()) {
                        (Some(gate), response) => gate.leave(response),
                        (None, response) => return Poll::Ready(Ok(response)),
                    }
                }
            };
            step.set(Step::Leaving { response });
        }
    }
}

impl<F, E> fmt::Debug for RateLimitFuture<F, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitFuture").finish_non_exhaustive()
    }
}
