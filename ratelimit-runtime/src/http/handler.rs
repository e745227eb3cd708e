//! The parameter and the return type of a rewritten handler.
//!
//! What is generic here is compiled again for each handler, so there is as little as can be.

use std::convert::Infallible;
use std::future::ready;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;

use super::gate::{Gate, Leaving};
use crate::limit::Rule;

/// Boxed, since it would otherwise be copied into every future that it passes through.
type Held = Box<(Parts, Body)>;
type Extraction<T> = BoxFuture<'static, Result<T, Response>>;

/// A handler's arguments `T`, not yet extracted.
#[allow(missing_debug_implementations, reason = "only generated code holds one")]
pub struct Arguments<T> {
    request: Held,
    extract: Extract<T>,
}

enum Extract<T> {
    Nothing(fn() -> T),
    /// The state's type cannot be named in the handler's signature, so a closure hides it.
    Later(Box<dyn FnOnce(Held) -> Extraction<T> + Send>),
}

impl<T> Arguments<T> {
    /// Checks the rules that need no arguments, and only then runs the extractors.
    ///
    /// # Errors
    ///
    /// The response to send instead of running the handler.
    pub async fn admit(mut self, rules: &'static [Rule]) -> Result<(Gate, T), Response> {
        let mut gate = Gate::new(&self.request.0, rules)?;
        gate.admit(&mut self.request.0, rules).await?;
        let extraction = match self.extract {
            Extract::Nothing(nothing) => return Ok((gate, nothing())),
            Extract::Later(extract) => extract(self.request),
        };
        let leaving = match extraction.await {
            Ok(arguments) => return Ok((gate, arguments)),
            Err(rejection) => Box::pin(gate.leave(rejection)),
        };
        Err(leaving.await)
    }
}

/// Keeps our `FromRequest` apart from axum's blanket one. `M` is the last extractor's marker.
#[derive(Debug)]
pub struct Deferred<M>(PhantomData<M>);

impl<S: Sync> FromRequest<S, Deferred<()>> for Arguments<()> {
    type Rejection = Infallible;

    fn from_request(request: Request, _: &S) -> impl Future<Output = Result<Self, Infallible>> {
        ready(Ok(Self {
            request: Box::new(request.into_parts()),
            extract: Extract::Nothing(|| ()),
        }))
    }
}

macro_rules! arguments {
    () => {};
    ($last:ident $($first:ident)*) => {
        #[diagnostic::do_not_recommend]
        #[allow(non_snake_case, unused_mut)]
        impl<S, M, $($first,)* $last> FromRequest<S, Deferred<M>> for Arguments<($($first,)* $last,)>
        where
            S: Clone + Send + Sync + 'static,
            $($first: FromRequestParts<S> + Send,)*
            $last: FromRequest<S, M> + Send,
        {
            type Rejection = Infallible;

            fn from_request(request: Request, state: &S) -> impl Future<Output = Result<Self, Infallible>> {
                let state = state.clone();
                let extract = Extract::Later(Box::new(|mut held: Held| {
                    Box::pin(async move {
                        $(let $first = match $first::from_request_parts(&mut held.0, &state).await {
                            Ok(value) => value,
                            Err(rejection) => return Err(rejection.into_response()),
                        };)*
                        match $last::from_request(Request::from_parts(held.0, held.1), &state).await {
                            Ok($last) => Ok(($($first,)* $last,)),
                            Err(rejection) => Err(rejection.into_response()),
                        }
                    })
                }));
                ready(Ok(Self { request: Box::new(request.into_parts()), extract }))
            }
        }
        arguments!($($first)*);
    };
}
arguments!(T1 T2 T3 T4 T5 T6 T7 T8 T9 T10 T11 T12 T13 T14 T15 T16);

impl Gate {
    /// Finishes the handler's response. It is converted at once, since it need not be `Send`.
    pub fn respond<R: IntoResponse>(self, output: R) -> Responding<R> {
        Responding(self.leave(output.into_response()), PhantomData)
    }
}

/// The future of [`Gate::respond`].
#[allow(missing_debug_implementations, reason = "only generated code holds one")]
pub struct Responding<R>(Leaving, PhantomData<fn() -> R>);

impl<R> Future for Responding<R> {
    type Output = Limited<R>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Limited<R>> {
        Pin::new(&mut self.0).poll(cx).map(Limited::new)
    }
}

/// The response of a handler that was declared to return `R`. The type stays for `aide`.
#[derive(Debug)]
pub struct Limited<R>(Response, PhantomData<fn() -> R>);

impl<R> Limited<R> {
    /// Wraps a finished response.
    #[must_use]
    pub fn new(response: Response) -> Self {
        Self(response, PhantomData)
    }
}

impl<R> IntoResponse for Limited<R> {
    fn into_response(self) -> Response {
        self.0
    }
}
