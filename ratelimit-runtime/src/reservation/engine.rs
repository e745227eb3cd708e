//! What all reservations of one limiter share.

use std::sync::{Arc, OnceLock};

use super::{Hook, Slots, ThresholdHook};
use crate::activity::Activity;
use crate::identity::KeySecret;
use crate::limit::{Catalogue, OnStoreError};
use crate::observe::Observer;
use crate::overrides::{Overrides, Poller};
use crate::store::ResilientStore;

pub(crate) struct Engine {
    pub(crate) store: Arc<ResilientStore>,
    pub(crate) limits: Arc<Catalogue>,
    pub(crate) overrides: Arc<Overrides>,
    pub(crate) poller: Poller,
    pub(crate) slots: Arc<Slots>,
    pub(crate) on_store_error: OnStoreError,
    pub(crate) observer: Observer,
    /// For the hashes in the list of bans.
    pub(crate) secret: KeySecret,
    pub(crate) hook: Option<Hook>,
    pub(crate) threshold_hook: Option<ThresholdHook>,
    /// Nothing is counted until something asks for it.
    pub(crate) activity: OnceLock<Arc<Activity>>,
}

impl Engine {
    pub(crate) fn names_clients(&self) -> bool {
        self.activity.get().is_some_and(|activity| activity.names_clients)
    }

    /// From the first call on, each limit's requests are counted.
    pub(crate) fn activity(&self) -> &Activity {
        self.activity.get_or_init(|| Activity::new(&self.store, false))
    }
}

/// Every reservation that owes anything has ended by now, since its owner would hold the engine.
impl Drop for Engine {
    fn drop(&mut self) {
        self.store.close();
    }
}
