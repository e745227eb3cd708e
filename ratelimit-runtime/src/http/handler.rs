//! The parameter and the return type of a rewritten handler.
//!
//! The types of the arguments and of the state are erased while the limits are checked, so that this
//! code is compiled once and not for each handler.
#![allow(missing_debug_implementations, reason = "only generated code holds these")]

use std::any::{Any, TypeId};
use std::convert::Infallible;
use std::future::{poll_fn, ready};
use std::marker::PhantomData;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;

use super::gate::Gate;
use super::stage::{Admission, Arguments, Owner, Stage};
use super::state::RequestState;
use super::{Charge, Setup, Tracker, linger};
use crate::limit::Rule;

type Erased = Box<dyn Any + Send>;
/// Boxed, since it would otherwise be copied into every future that it passes through.
type Held = Box<(Parts, Body)>;
/// Runs the extractors, given the state.
type Extract = fn(Held, Erased) -> Extraction;
type Extraction = BoxFuture<'static, Result<Erased, Response>>;

/// A handler's arguments `T`, not yet extracted, and the way to get them from what
/// `Unextracted::admit` gives.
///
/// The compiler shows this name to whoever calls a limited handler as a function. If the only
/// argument is an `Option` or a `Result` of a `P`, then `W` is `Placeholder<P>`.
#[allow(non_camel_case_types, reason = "it is read as a sentence")]
pub struct call_it_with_the_unlimited_macro<T, W = ()>(
    pub Unextracted,
    pub fn(Erased) -> T,
    PhantomData<fn() -> W>,
);

pub(crate) type Parameter<T, W> = call_it_with_the_unlimited_macro<T, W>;

/// Stands in the place of one of the handler's arguments. `P` is the type of the first, which
/// typed routing goes by.
pub struct Placeholder<P>(PhantomData<fn() -> P>);

impl<P> Default for Placeholder<P> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<S: Sync, P> FromRequestParts<S> for Placeholder<P> {
    type Rejection = Infallible;

    fn from_request_parts(_: &mut Parts, _: &S) -> impl Future<Output = Result<Self, Infallible>> {
        ready(Ok(Self::default()))
    }
}

impl<T: Send + 'static, W> Parameter<T, W> {
    /// As if the extractors gave these `arguments`, under a limiter that is disabled.
    pub(crate) fn given(arguments: T, disabled: &Arc<Setup>) -> Self {
        let mut request = Request::new(Body::empty());
        let state = RequestState::new(&Arc::new(Arc::clone(disabled)));
        request.extensions_mut().insert(Tracker::new(&state));
        let extract: Extract = |_, arguments| Box::pin(ready(Ok(arguments)));
        Self(keep(request, Some((extract, Box::new(arguments))), &[]), unerase, PhantomData)
    }
}

/// A request whose extractors have not run.
pub struct Unextracted {
    request: Held,
    extractors: Option<(Extract, Erased)>,
    arguments: Arguments,
}

impl Unextracted {
    /// Checks the rules that need no arguments, and only then runs the extractors.
    ///
    /// # Errors
    ///
    /// The response to send instead of running the handler.
    pub async fn admit(mut self, rules: &'static [Rule]) -> Result<(Gate, Erased), Response> {
        let stage = Stage { rules, owner: Owner::Handler(self.arguments) };
        let (parts, body) = &mut *self.request;
        let admitted = match stage.admit(parts) {
            Admission::Decided(admitted) => admitted,
            Admission::Waiting(waiting) => Box::pin(waiting.admit(stage, parts)).await,
        };
        let mut gate = match admitted {
            Ok(gate) => gate,
            Err(refusal) => {
                if linger::is_needed(parts, body) {
                    linger::discard(std::mem::take(body));
                }
                return Err(refusal);
            }
        };
        gate.track_body(parts, body);
        let Some((extract, app_state)) = self.extractors else {
            return Ok((gate, Box::new(()) as Erased));
        };
        let mut extraction = extract(self.request, app_state);
        let leaving = match poll_fn(|cx| gate.watch(|| extraction.as_mut().poll(cx))).await {
            Ok(arguments) => return Ok((gate, arguments)),
            Err(rejection) => Box::pin(gate.leave(rejection)),
        };
        Err(leaving.await)
    }
}

fn unerase<T: 'static>(erased: Erased) -> T {
    match erased.downcast() {
        Ok(value) => *value,
        Err(_) => unreachable!("each value is erased and restored by one `from_request`"),
    }
}

/// `types` are those of the handler's arguments.
fn keep(request: Request, extractors: Option<(Extract, Erased)>, types: &[TypeId]) -> Unextracted {
    let arguments = match types {
        [] => Arguments::None,
        _ if types.contains(&TypeId::of::<Charge>()) => Arguments::WithCharge,
        _ => Arguments::WithoutCharge,
    };
    Unextracted { request: Box::new(request.into_parts()), extractors, arguments }
}

/// Keeps our `FromRequest` apart from axum's blanket one. `M` is the last extractor's marker.
pub struct Marker<M>(PhantomData<M>);

impl<S: Sync> FromRequest<S, Marker<()>> for Parameter<(), ()> {
    type Rejection = Infallible;

    fn from_request(request: Request, _: &S) -> impl Future<Output = Result<Self, Infallible>> {
        ready(Ok(Self(keep(request, None, &[]), unerase, PhantomData)))
    }
}

macro_rules! arguments {
    () => {};
    ($last:ident $($first:ident)*) => {
        #[diagnostic::do_not_recommend]
        #[allow(non_snake_case, unused_mut)]
        impl<S, M, W, $($first,)* $last> FromRequest<S, Marker<M>> for Parameter<($($first,)* $last,), W>
        where
            S: Clone + Send + Sync + 'static,
            $($first: FromRequestParts<S> + Send + 'static,)*
            $last: FromRequest<S, M> + Send + 'static,
        {
            type Rejection = Infallible;

            fn from_request(request: Request, state: &S) -> impl Future<Output = Result<Self, Infallible>> {
                fn extract<S, M, $($first,)* $last>(mut held: Held, state: Erased) -> Extraction
                where
                    S: Send + Sync + 'static,
                    $($first: FromRequestParts<S> + Send + 'static,)*
                    $last: FromRequest<S, M> + Send + 'static,
                {
                    let state: S = unerase(state);
                    Box::pin(async move {
                        $(let $first = match $first::from_request_parts(&mut held.0, &state).await {
                            Ok(value) => value,
                            Err(rejection) => return Err(rejection.into_response()),
                        };)*
                        match $last::from_request(Request::from_parts(held.0, held.1), &state).await {
                            Ok($last) => Ok(Box::new(($($first,)* $last,)) as Erased),
                            Err(rejection) => Err(rejection.into_response()),
                        }
                    })
                }
                let extract: Extract = extract::<S, M, $($first,)* $last>;
                let types = &[$(TypeId::of::<$first>(),)* TypeId::of::<$last>()];
                ready(Ok(Self(keep(request, Some((extract, Box::new(state.clone()))), types), unerase, PhantomData)))
            }
        }
        arguments!($($first)*);
    };
}
arguments!(T1 T2 T3 T4 T5 T6 T7 T8 T9 T10 T11 T12 T13 T14 T15 T16);

/// The response of a handler that was declared to return `R`. The type stays for `aide`.
pub struct Limited<R>(pub Response, pub PhantomData<fn() -> R>);

/// Converts a handler's output before anything else is awaited, since it need not be `Send`.
pub fn respond<R: IntoResponse>(output: R) -> Limited<R> {
    Limited(output.into_response(), PhantomData)
}

impl<R> IntoResponse for Limited<R> {
    fn into_response(self) -> Response {
        self.0
    }
}
