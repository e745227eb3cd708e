//! Describes the default 429 to `aide` and `utoipa`.

use serde::de::DeserializeOwned;
use serde_json::json;

#[cfg(feature = "utoipa")]
pub use self::for_utoipa::TooManyRequests;

/// Both crates read a Response Object from its JSON.
fn too_many_requests<T: DeserializeOwned + Default>() -> T {
    let header = |description: &str| json!({ "description": description, "schema": { "type": "integer", "minimum": 0 } });
    let response = json!({
        "description": "Too Many Requests",
        "headers": {
            "Retry-After": header("Seconds until the request would pass; absent if it never can"),
            "X-RateLimit-Limit": header("The units that the limit allows"),
            "X-RateLimit-Remaining": header("The units that are left"),
            "X-RateLimit-Reset": header("Seconds until more units are available"),
        },
        "content": {
            "application/json": {
                "schema": {
                    "type": "object",
                    "properties": { "detail": { "type": "string" } },
                    "required": ["detail"],
                },
            },
        },
    });
    serde_json::from_value(response).unwrap_or_default()
}

#[cfg(feature = "utoipa")]
mod for_utoipa {
    use std::collections::BTreeMap;

    use utoipa::openapi::{RefOr, Response};

    /// The 429 and its headers, for `#[utoipa::path(responses(…, TooManyRequests))]`.
    #[derive(Debug)]
    pub struct TooManyRequests;

    impl utoipa::IntoResponses for TooManyRequests {
        fn responses() -> BTreeMap<String, RefOr<Response>> {
            [("429".to_owned(), RefOr::T(super::too_many_requests()))].into()
        }
    }
}

#[cfg(feature = "aide")]
mod for_aide {
    use aide::generate::GenContext;
    use aide::openapi::{Operation, Response};
    use aide::{OperationInput, OperationOutput};

    use crate::http::{Charge, ClientIp, Limited, Parameter, Placeholder};
    use crate::identity::Caller;
    use crate::limiter::RateLimiter;

    type Responses = Vec<(Option<u16>, Response)>;

    impl OperationInput for Charge {}

    impl OperationInput for RateLimiter {}

    impl OperationInput for ClientIp {}

    impl OperationInput for Caller {}

    impl<P> OperationInput for Placeholder<P> {}

    impl<T: OperationInput, W> OperationInput for Parameter<T, W> {
        fn operation_input(context: &mut GenContext, operation: &mut Operation) {
            T::operation_input(context, operation);
        }

        fn inferred_early_responses(
            context: &mut GenContext,
            operation: &mut Operation,
        ) -> Responses {
            T::inferred_early_responses(context, operation)
        }
    }

    impl<R: OperationOutput> OperationOutput for Limited<R> {
        type Inner = R::Inner;

        fn operation_response(
            context: &mut GenContext,
            operation: &mut Operation,
        ) -> Option<Response> {
            R::operation_response(context, operation)
        }

        fn inferred_responses(context: &mut GenContext, operation: &mut Operation) -> Responses {
            let mut responses = R::inferred_responses(context, operation);
            if responses.iter().all(|(status, _)| *status != Some(429)) {
                responses.push((Some(429), super::too_many_requests()));
            }
            responses
        }
    }
}
