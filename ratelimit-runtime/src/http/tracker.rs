//! What a request carries in its extensions.

use std::sync::{Arc, Weak};

use axum::http::request::Parts;
use axum::response::Response;

use super::setup::SetupHandle;
use super::state::RequestState;
use super::{NO_REQUEST, Protocol, Refusal, Responder, Setup};
use crate::identity::KnownFacts;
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
    pub(super) known: KnownFacts,
    /// The app has copied the extensions, perhaps into a retry or a sub-request.
    pub(super) is_copy: bool,
}

impl Tracker {
    pub(super) fn new(state: &Arc<RequestState>) -> Self {
        Self {
            setup: Arc::clone(&state.setup),
            state: Arc::downgrade(state),
            level: Level::FIRST,
            known: KnownFacts::default(),
            is_copy: false,
        }
    }

    /// Gives the request a state of its own, which no outermost service will finish.
    pub(super) fn start_anew(&mut self) -> Arc<RequestState> {
        let state = RequestState::new(&self.setup);
        *self = Self { is_copy: true, ..Self::new(&state) };
        state
    }

    /// The request's tracker, or else the 500 that says that no limiter is installed.
    #[inline]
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
            known: KnownFacts::default(),
            is_copy: true,
        }
    }
}
