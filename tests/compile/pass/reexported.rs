#![no_implicit_prelude]

mod facade {
    pub(crate) use ::ratelimit_runtime as limiter;
}

use self::facade::limiter::{Limit, limit, rate_limit};

static API: Limit = limit!(5, per = "1m", crate = crate::reexported::facade::limiter);

#[rate_limit(use = API, crate = facade::limiter)]
#[rate_limit(9, per = "1h", key_by = body, charge_on = "2xx", crate = facade::limiter)]
async fn handler(body: ::std::string::String) {}

#[::core::prelude::v1::test]
fn a_handler_can_be_routed() {
    let _: ::axum::routing::MethodRouter = ::axum::routing::post(handler);
}
