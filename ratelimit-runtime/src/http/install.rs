//! Puts the limiter, and the peer's address, into each request.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::task::{Context, Poll};

use axum::Extension;
use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::Request;
use axum::http::request::Parts;
use axum::middleware::AddExtension;
use axum::response::Response;
use axum::serve::{IncomingStream, Listener};
use tower_layer::Layer;
use tower_service::Service;

use super::visit::Visit;
use crate::error::Error;
use crate::identity::Requester;
use crate::limit::{Limit, registry};
use crate::limiter::RateLimiter;

impl RateLimiter {
    /// Wraps `app` for `axum::serve`: installs the limiter and the peer's `ConnectInfo`, begins
    /// to connect, and checks every limit in the program against the settings.
    ///
    /// # Errors
    ///
    /// If a limit needs a verifier and there is none, or two different limits have one name.
    pub fn make_service<S>(&self, app: S) -> Result<MakeService<S>, Error> {
        let can_verify = self.0.engine.is_none() || self.0.identities.verifier.is_some();
        for &limit in Limit::all() {
            if let Some(conflict) = registry::conflict(limit) {
                return Err(Error::invalid(conflict));
            }
            if limit.0.names().needs_verifier && !can_verify {
                return Err(Error::invalid(format!("{limit}: {}", Requester::NO_VERIFIER)));
            }
        }
        if let Some(engine) = &self.0.engine {
            engine.start();
        }
        Ok(MakeService(self.layer(app)))
    }
}

/// What [`RateLimiter::make_service`] returns.
#[derive(Clone, Debug)]
pub struct MakeService<S>(WithLimiter<S>);

/// For `axum::serve`.
impl<S: Clone, L> Service<IncomingStream<'_, L>> for MakeService<S>
where
    L: Listener<Addr: Clone + Sync + 'static>,
{
    type Response = AddExtension<WithLimiter<S>, ConnectInfo<L::Addr>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, stream: IncomingStream<'_, L>) -> Self::Future {
        ready(Ok(Extension(ConnectInfo(stream.remote_addr().clone())).layer(self.0.clone())))
    }
}

/// For servers that pass the peer's address, such as `axum-server`.
impl<S: Clone> Service<SocketAddr> for MakeService<S> {
    type Response = AddExtension<WithLimiter<S>, ConnectInfo<SocketAddr>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, peer: SocketAddr) -> Self::Future {
        ready(Ok(Extension(ConnectInfo(peer)).layer(self.0.clone())))
    }
}

impl<S> Layer<S> for RateLimiter {
    type Service = WithLimiter<S>;

    fn layer(&self, inner: S) -> WithLimiter<S> {
        WithLimiter { limiter: self.clone(), inner }
    }
}

/// The service that a [`RateLimiter`] makes as a layer. It limits nothing by itself.
#[derive(Clone, Debug)]
pub struct WithLimiter<S> {
    limiter: RateLimiter,
    inner: S,
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for WithLimiter<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> S::Future {
        Visit::begin(&self.limiter, request.extensions_mut());
        self.inner.call(request)
    }
}

impl<S: Sync> FromRequestParts<S> for RateLimiter {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        Visit::of(parts).map(|visit| visit.limiter.clone())
    }
}
