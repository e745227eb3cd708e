//! All that a built limiter consists of.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::future::BoxFuture;

use super::{Protocol, Refusal, Responder};
use crate::digest::Digest;
use crate::identity::Identities;
use crate::limit::Catalogue;
use crate::reservation::{Denial, Engine};
use crate::waiting::Waiters;

pub(crate) struct Setup {
    /// `None` if the limiter is disabled.
    pub(crate) engine: Option<Arc<Engine>>,
    pub(crate) limits: Arc<Catalogue>,
    /// A hash of each setting of its `Config` that cannot be reloaded.
    pub(crate) fixed_settings: BTreeMap<String, Digest>,
    pub(crate) waiters: Waiters,
    pub(crate) identities: Identities,
    pub(crate) responder: Responder,
    pub(crate) is_serverless: bool,
}

impl Setup {
    /// The response, and the status that it stands for. The app's own words may give it another.
    pub(crate) fn refuse(
        &self,
        denial: &Denial,
        request: &Parts,
        protocol: &Protocol,
    ) -> (Response, StatusCode) {
        let refusal = Refusal::of(denial, request, &self.identities.key_header);
        (self.responder.respond(&refusal, protocol), refusal.status)
    }

    /// What a response must wait for before it ends, if the process may be frozen afterwards.
    pub(super) fn last_deliveries(&self) -> Option<BoxFuture<'static, ()>> {
        self.engine.as_ref().filter(|_| self.is_serverless)?.store.deliveries()
    }
}

/// Each request counts references to this. Every connection has its own, since one count for all
/// cores costs the memory store's benchmark up to a sixth of its rate.
pub(super) type SetupHandle = Arc<Arc<Setup>>;
