//! Puts the limiter, and the peer's address, into each request.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::middleware::AddExtension;
use axum::response::Response;
use axum::serve::{IncomingStream, Listener};
use axum::{Extension, Router};
use tower_layer::Layer;
use tower_service::Service;

use super::RateLimiter;
use crate::error::Error;
use crate::http::{Tracker, WithLimiter};
use crate::identity::RequestFacts;
use crate::limit::registry;
use crate::reservation::NO_THRESHOLD_HOOK;

impl RateLimiter {
    /// Wraps `app` for `axum::serve`: installs the limiter and the peer's `ConnectInfo`, begins
    /// to connect, and checks every limit in the program against the settings.
    ///
    /// # Errors
    ///
    /// If a limit needs a verifier or an `on_threshold` hook and there is none, or
    /// two different limits have one name.
    pub fn make_service(&self, app: Router) -> Result<MakeService, Error> {
        let can_verify = self.0.engine.is_none() || self.0.identities.verifier.is_some();
        let can_notify =
            self.0.engine.as_ref().is_none_or(|engine| engine.threshold_hook.is_some());
        for limit in self.0.limits.all() {
            if let Some(conflict) = registry::conflict(limit) {
                return Err(Error::invalid(conflict));
            }
            if limit.0.names().needs_verifier && !can_verify {
                return Err(Error::invalid(format!("{limit}: {}", RequestFacts::NO_VERIFIER)));
            }
            if limit.0.declared.notify_at.is_set() && !can_notify {
                return Err(Error::invalid(format!("{limit}: {NO_THRESHOLD_HOOK}")));
            }
        }
        if let Some(engine) = &self.0.engine {
            engine.poller.start();
        }
        // As in `Router::into_make_service`, this builds the routes now and not for each request.
        Ok(MakeService { limiter: self.clone(), app: app.with_state(()) })
    }
}

/// What [`RateLimiter::make_service`] returns.
#[derive(Clone, Debug)]
pub struct MakeService {
    limiter: RateLimiter,
    app: Router,
}

type Connected<A> = AddExtension<WithLimiter<Router>, ConnectInfo<A>>;

impl MakeService {
    fn connect<A: Clone + Send + Sync + 'static>(
        &self,
        peer: A,
    ) -> Ready<Result<Connected<A>, Infallible>> {
        ready(Ok(Extension(ConnectInfo(peer)).layer(self.limiter.layer(self.app.clone()))))
    }
}

/// For `axum::serve`.
impl<L> Service<IncomingStream<'_, L>> for MakeService
where
    L: Listener<Addr: Clone + Sync + 'static>,
{
    type Response = Connected<L::Addr>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, stream: IncomingStream<'_, L>) -> Self::Future {
        self.connect(stream.remote_addr().clone())
    }
}

/// For servers that pass the peer's address, such as `axum-server`.
impl Service<SocketAddr> for MakeService {
    type Response = Connected<SocketAddr>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, peer: SocketAddr) -> Self::Future {
        self.connect(peer)
    }
}

impl<S> Layer<S> for RateLimiter {
    type Service = WithLimiter<S>;

    fn layer(&self, inner: S) -> WithLimiter<S> {
        WithLimiter::new(&self.0, inner)
    }
}

impl<S: Sync> FromRequestParts<S> for RateLimiter {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        Ok(Self(Arc::clone(Tracker::of(parts)?.setup())))
    }
}
