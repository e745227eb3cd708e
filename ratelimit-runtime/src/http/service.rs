//! The outermost service. Only it sees the response that the client gets, after the app's
//! timeouts and caught panics, so it is the one to finish the request's reservation.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::http::{Request, Response};
use futures_util::FutureExt;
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
        ResponseFuture { inner: self.inner.call(request), state, confirming: None }
    }
}

pin_project_lite::pin_project! {
    /// The future of [`WithLimiter`].
    pub struct ResponseFuture<F, B> {
        #[pin]
        inner: F,
        state: Option<Arc<RequestState>>,
        confirming: Option<Box<Confirming<B>>>,
    }
}

/// A response that waits for the store.
struct Confirming<B> {
    response: Response<B>,
    /// Gives the state back if the response is yet to be described.
    confirmed: BoxFuture<'static, Option<Arc<RequestState>>>,
}

/// Ends the request, unless its body or a `Charge` goes on.
fn release<B>(
    state: Arc<RequestState>,
    response: Response<B>,
) -> Result<Response<B>, Box<Confirming<B>>> {
    match state.release() {
        None => Ok(response),
        Some(deliveries) => {
            Err(Box::new(Confirming { response, confirmed: deliveries.map(|()| None).boxed() }))
        }
    }
}

impl<F, B, E> Future for ResponseFuture<F, B>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut confirming = if let Some(confirming) = this.confirming.take() {
            confirming
        } else {
            let outcome = ready!(this.inner.poll(cx));
            let Some(state) = this.state.take() else { return Poll::Ready(outcome) };
            let mut response = outcome?;
            if let Some(amendments) = state.finish(&mut response) {
                let confirmed = Box::pin(async move {
                    state.confirm(amendments).await;
                    Some(state)
                });
                Box::new(Confirming { response, confirmed })
            } else {
                match release(state, response) {
                    Ok(response) => return Poll::Ready(Ok(response)),
                    Err(confirming) => confirming,
                }
            }
        };
        loop {
            let Poll::Ready(state) = confirming.confirmed.as_mut().poll(cx) else {
                *this.confirming = Some(confirming);
                return Poll::Pending;
            };
            let Some(state) = state else { return Poll::Ready(Ok(confirming.response)) };
            state.describe(&mut confirming.response);
            confirming = match release(state, confirming.response) {
                Ok(response) => return Poll::Ready(Ok(response)),
                Err(confirming) => confirming,
            };
        }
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
