//! The outermost service. Only it sees the response that the client gets, after the app's
//! timeouts and caught panics, so it is the one to finish the request's reservation.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::http::{HeaderMap, Request, Response};
use futures_util::future::BoxFuture;
use tower_service::Service;

use super::setup::SetupHandle;
use super::state::RequestState;
use super::{Setup, Tracker};

/// The service that a [`RateLimiter`](crate::RateLimiter) makes as a layer. It limits nothing by
/// itself. It adds the headers of the limits inside it, and makes their refunds.
#[derive(Clone)]
pub struct WithLimiter<S> {
    setup: SetupHandle,
    inner: S,
}

impl<S> WithLimiter<S> {
    pub(crate) fn new(setup: &Arc<Setup>, inner: S) -> Self {
        Self { setup: Arc::new(Arc::clone(setup)), inner }
    }
}

impl<S, RequestBody, ResponseBody> Service<Request<RequestBody>> for WithLimiter<S>
where
    S: Service<Request<RequestBody>, Response = Response<ResponseBody>>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, ResponseBody>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<RequestBody>) -> Self::Future {
        let extensions = request.extensions_mut();
        let outer = extensions.get::<Tracker>();
        // A limiter that is installed twice keeps one reservation, so that refunds reach every stage.
        let is_ours = |outer: &Tracker| {
            Arc::ptr_eq(outer.setup(), &self.setup) && outer.state.strong_count() > 0
        };
        let state = (!outer.is_some_and(is_ours)).then(|| RequestState::new(&self.setup));
        if let Some(state) = &state {
            extensions.insert(Tracker::new(state));
        }
        ResponseFuture { inner: self.inner.call(request), state, waiting: None }
    }
}

pin_project_lite::pin_project! {
    /// The future of [`WithLimiter`].
    pub struct ResponseFuture<F, B> {
        #[pin]
        inner: F,
        state: Option<Arc<RequestState>>,
        // A response whose headers wait for the store.
        waiting: Option<Box<(Response<B>, BoxFuture<'static, HeaderMap>)>>,
    }
}

impl<F, B, E> Future for ResponseFuture<F, B>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut waiting = if let Some(waiting) = this.waiting.take() {
            waiting
        } else {
            let mut outcome = ready!(this.inner.poll(cx));
            let finished = this.state.take().zip(outcome.as_mut().ok());
            match finished.and_then(|(state, response)| state.finish(response)) {
                Some(headers) => Box::new((outcome?, headers)),
                None => return Poll::Ready(outcome),
            }
        };
        let Poll::Ready(headers) = waiting.1.as_mut().poll(cx) else {
            *this.waiting = Some(waiting);
            return Poll::Pending;
        };
        *waiting.0.headers_mut() = headers;
        Poll::Ready(Ok(waiting.0))
    }
}

impl<S: fmt::Debug> fmt::Debug for WithLimiter<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithLimiter").field("inner", &self.inner).finish_non_exhaustive()
    }
}

impl<F, B> fmt::Debug for ResponseFuture<F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
