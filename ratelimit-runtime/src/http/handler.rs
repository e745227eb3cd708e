//! The parameter and the return type of a rewritten handler.

use std::marker::PhantomData;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;

use super::gate::Gate;
use crate::limit::Rule;

type Extract<T> = Box<dyn FnOnce(Request) -> BoxFuture<'static, Result<T, Response>> + Send>;

/// A handler's arguments `T`, not yet extracted. The state's type cannot be named in the
/// handler's signature, so it is hidden in a closure.
#[allow(missing_debug_implementations, reason = "only generated code holds one")]
pub struct Arguments<T> {
    request: Request,
    extract: Extract<T>,
}

impl<T> Arguments<T> {
    /// Checks the rules that need no arguments, and only then runs the extractors.
    ///
    /// # Errors
    ///
    /// The response to send instead of running the handler.
    pub async fn admit(self, rules: &'static [Rule]) -> Result<(Gate, T), Response> {
        let (mut parts, body) = self.request.into_parts();
        let gate = Gate::enter(&mut parts, rules).await?;
        let rejection = match (self.extract)(Request::from_parts(parts, body)).await {
            Ok(arguments) => return Ok((gate, arguments)),
            Err(rejection) => rejection,
        };
        Err(Box::pin(gate.leave(rejection)).await)
    }
}

/// Keeps our `FromRequest` apart from axum's blanket one. `M` is the last extractor's marker.
#[derive(Debug)]
pub struct Deferred<M>(PhantomData<M>);

impl<S: Sync> FromRequest<S, Deferred<()>> for Arguments<()> {
    type Rejection = std::convert::Infallible;

    fn from_request(
        request: Request,
        _: &S,
    ) -> impl Future<Output = Result<Self, Self::Rejection>> {
        std::future::ready(Ok(Self {
            request,
            extract: Box::new(|_| Box::pin(std::future::ready(Ok(())))),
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
            type Rejection = std::convert::Infallible;

            fn from_request(request: Request, state: &S) -> impl Future<Output = Result<Self, Self::Rejection>> {
                let state = state.clone();
                let extract: Extract<_> = Box::new(|request| {
                    let (mut parts, body) = request.into_parts();
                    Box::pin(async move {
                        $(let $first = $first::from_request_parts(&mut parts, &state)
                            .await
                            .map_err(IntoResponse::into_response)?;)*
                        let $last = $last::from_request(Request::from_parts(parts, body), &state)
                            .await
                            .map_err(IntoResponse::into_response)?;
                        Ok(($($first,)* $last,))
                    })
                });
                std::future::ready(Ok(Self { request, extract }))
            }
        }
        arguments!($($first)*);
    };
}
arguments!(T1 T2 T3 T4 T5 T6 T7 T8 T9 T10 T11 T12 T13 T14 T15 T16);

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
