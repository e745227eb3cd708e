//! What one request's gates, `Charge`s and body share with the outermost service.

use std::sync::{Arc, OnceLock};

use axum::http::{HeaderMap, Response};
use futures_util::future::{BoxFuture, OptionFuture};
use parking_lot::{Mutex, MutexGuard};

use super::progress::Progress;
use super::setup::SetupHandle;
use crate::limit::Rule;

use crate::quantity::Units;
use crate::reservation::{Amendments, Engine, Level, Reservation};

/// It lives for as long as the outermost service's future, a gate, a `Charge` or a response body
/// with slots does. The request itself refers to it only weakly.
pub(super) struct RequestState {
    pub(super) setup: SetupHandle,
    /// The first gate puts it here, and the outermost service finds it alone. So the lock is taken only
    /// if something else has a part in the request.
    progress: OnceLock<Mutex<Progress>>,
}

impl RequestState {
    #[inline]
    pub(super) fn new(setup: &SetupHandle) -> Arc<Self> {
        Arc::new(Self { setup: Arc::clone(setup), progress: OnceLock::new() })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Progress> {
        self.progress.get_or_init(Mutex::default).lock()
    }

    /// Takes the stage of the first gate. It gives that back if a copy of the request was sooner.
    #[inline]
    pub(super) fn begin(&self, rules: &[Rule], stage: Reservation) -> Result<(), Reservation> {
        let mut stage = Some(stage);
        self.progress
            .get_or_init(|| Progress::first(rules, stage.take().unwrap_or_default()).into());
        let Some(stage) = stage else { return Ok(()) };
        let mut progress = self.lock();
        if !progress.enter(Level::FIRST, rules) {
            return Err(stage);
        }
        progress.reservation.absorb(stage, Level::FIRST);
        Ok(())
    }

    /// Changes the reservation, and waits for the store's word on that.
    pub(super) async fn amend(&self, amend: impl FnOnce(&mut Progress, &Engine) -> Amendments) {
        let Some(engine) = &self.setup.engine else { return };
        let amendments = amend(&mut self.lock(), engine);
        if !amendments.is_empty() {
            let confirmed = amendments.confirm(engine).await;
            self.lock().reservation.update(confirmed);
        }
    }

    /// Settles the limits that answer to `name`, or without one those that are metered.
    pub(super) async fn settle(&self, name: Option<&str>, actual: Units) {
        self.amend(|progress, engine| progress.settle(engine, name, actual)).await;
    }

    /// The same where nothing can be awaited.
    pub(super) fn settle_at_once(&self, name: Option<&str>, actual: Units) {
        let Some(engine) = &self.setup.engine else { return };
        let mut progress = self.lock();
        let amendments = progress.settle(engine, name, actual);
        if !amendments.is_empty() {
            let earlier = progress.unconfirmed.take().unwrap_or_default();
            progress.unconfirmed = Some(Box::new(earlier.and(amendments)));
        }
    }

    /// Keeps or refunds each charge as `response` calls for, and adds the headers. If that must wait for
    /// the store, this takes the headers out, and its future gives them back complete.
    #[inline]
    pub(super) fn finish<B>(
        mut self: Arc<Self>,
        response: &mut Response<B>,
    ) -> Option<BoxFuture<'static, HeaderMap>> {
        let amendments = match Arc::get_mut(&mut self) {
            Some(Self { setup, progress }) => {
                progress.get_mut().and_then(|progress| progress.get_mut().finish(setup, response))
            }
            None => self.lock().finish(&self.setup, response),
        };
        if amendments.is_none() && !self.setup.is_serverless {
            return None;
        }
        let mut headers = std::mem::take(response.headers_mut());
        Some(Box::pin(async move {
            if let Some(amendments) = amendments {
                self.amend(|_, _| amendments).await;
                self.lock().describe(&self.setup, &mut headers);
            }
            OptionFuture::from(self.release()).await;
            headers
        }))
    }

    /// Lets go of the request. If that leaves anything to wait for, this gives it.
    pub(super) fn release(self: Arc<Self>) -> Option<BoxFuture<'static, ()>> {
        let setup = self.setup.is_serverless.then(|| Arc::clone(&self.setup))?;
        drop(self);
        setup.last_deliveries()
    }
}

impl Drop for RequestState {
    fn drop(&mut self) {
        if let (Some(progress), Some(engine)) = (self.progress.get_mut(), &self.setup.engine) {
            progress.get_mut().close(engine);
        }
    }
}
