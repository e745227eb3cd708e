//! Calls a limited handler as a function.

use std::sync::LazyLock;

use axum::response::Response;

use super::RateLimiter;
use crate::http::{Limited, Parameter};

/// Calls a limited handler with plain arguments and no limits, as a unit test does. Awaiting it gives
/// the handler's `Response`.
///
/// ```
/// use axum::extract::Path;
/// use ratelimit_runtime::{Charge, rate_limit, unlimited};
///
/// #[rate_limit(1000, per = "1h", cost = 100)]
/// async fn spell(charge: Charge, Path(word): Path<String>) -> String {
///     charge.settle(word.len()).await;
///     word.to_uppercase()
/// }
///
/// # #[tokio::main] async fn main() {
/// let response = unlimited!(spell(Charge::default(), Path("sea".to_owned()))).await;
/// assert_eq!(response.status(), 200);
/// # }
/// ```
#[macro_export]
macro_rules! unlimited {
    (@placeholder $argument:expr) => {
        ::core::default::Default::default()
    };
    ($($path:ident)::+ $(::<$($type:ty),+>)? ()) => {
        $crate::__private::response($($path)::+ $(::<$($type),+>)? (
            $crate::__private::given($crate::__private::NoArguments::NONE)
        ))
    };
    ($($path:ident)::+ $(::<$($type:ty),+>)? ($first:expr $(, $rest:expr)* $(,)?)) => {
        $crate::__private::response($($path)::+ $(::<$($type),+>)? (
            $($crate::unlimited!(@placeholder $rest),)*
            $crate::__private::given(($first, $($rest,)*))
        ))
    };
}

/// The last parameter of a rewritten handler, from all its plain arguments.
///
/// # Panics
///
/// Never: the default settings are valid.
pub fn given<T: Send + 'static, W>(arguments: T) -> Parameter<T, W> {
    static DISABLED: LazyLock<RateLimiter> =
        LazyLock::new(|| RateLimiter::disabled().build().expect("the default settings are valid"));
    Parameter::given(arguments, &DISABLED.0)
}

/// Awaits a rewritten handler.
pub async fn response<R>(handler: impl Future<Output = Limited<R>>) -> Response {
    handler.await.0
}

/// The arguments of a handler that has none.
#[diagnostic::on_unimplemented(message = "this handler takes the arguments `{Self}`")]
pub trait NoArguments {
    /// Their value.
    const NONE: Self;
}

impl NoArguments for () {
    const NONE: Self = ();
}

/// Under `debug_handler`, such a handler has been given one.
impl NoArguments for ((),) {
    const NONE: Self = ((),);
}
