//! What a request carries in its extensions.

use std::sync::{Arc, Weak};

use axum::http::request::Parts;
use axum::response::Response;

use super::grpc::Protocol;
use super::responder::NO_REQUEST;
use super::setup::SetupHandle;
use super::state::RequestState;
use super::{Refusal, Responder, Setup};
use crate::identity::Identity;
use crate::reservation::Level;

const NO_LIMITER: &str = "no limiter is installed; serve the app with \
    `limiter.make_service(app)?`, or add `.layer(limiter.clone())` after its routes and after \
    any `RateLimitLayer`";

pub(crate) struct Tracker {
    pub(super) setup: SetupHandle,
    /// Weak, so that an app that keeps the request does not keep its slots.
    pub(super) state: Weak<RequestState>,
    /// The level of the next gate.
    pub(super) level: Level,
    /// What the gates so far have worked out about the client.
    pub(super) identity: Identity,
    /// The app has copied the extensions, perhaps into a retry or a sub-request.
    pub(super) is_copy: bool,
}

impl Tracker {
    pub(super) fn new(state: &Arc<RequestState>) -> Self {
        Self {
            setup: Arc::clone(&state.setup),
            state: Arc::downgrade(state),
            level: Level(0),
            identity: Identity::default(),
            is_copy: false,
        }
    }

    /// The request's tracker, or else the 500 that says that no limiter is installed.
    pub(crate) fn of(parts: &mut Parts) -> Result<&mut Self, Response> {
        let Parts { extensions, headers, .. } = parts;
        extensions.get_mut().ok_or_else(|| {
            let refusal = Refusal::set_up_mistake(NO_LIMITER, &NO_REQUEST);
            Responder::default().respond(&refusal, &Protocol::of(headers))
        })
    }

    pub(crate) fn setup(&self) -> &Arc<Setup> {
        &self.setup
    }
}

/// A copy may go with other headers, so its client is worked out anew.
impl Clone for Tracker {
    fn clone(&self) -> Self {
        Self {
            setup: Arc::clone(&self.setup),
            state: Weak::clone(&self.state),
            level: self.level,
            identity: Identity::default(),
            is_copy: true,
        }
    }
}
