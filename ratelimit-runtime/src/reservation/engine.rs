//! What all reservations of one limiter share.

use std::sync::{Arc, OnceLock};

use super::Hook;
use super::slots::Slots;
use crate::activity::Activity;
use crate::identity::KeySecret;
use crate::limit::{ConfiguredLimits, OnStoreError};
use crate::observe::Observer;
use crate::overrides::{BackgroundTasks, Overrides};
use crate::quantity::Micros;
use crate::store::ResilientStore;

pub(crate) struct EngineSettings {
    pub(crate) limits: ConfiguredLimits,
    pub(crate) secret: KeySecret,
    pub(crate) overrides: Overrides,
    pub(crate) on_store_error: OnStoreError,
    pub(crate) lease: Micros,
    pub(crate) hook: Option<Hook>,
    pub(crate) names_clients: bool,
}

pub(crate) struct Engine {
    pub(crate) store: Arc<ResilientStore>,
    pub(crate) limits: ConfiguredLimits,
    pub(crate) secret: KeySecret,
    pub(crate) overrides: Arc<Overrides>,
    pub(crate) background: BackgroundTasks,
    pub(super) slots: Arc<Slots>,
    pub(super) on_store_error: OnStoreError,
    pub(super) observer: Observer,
    pub(crate) hook: Option<Hook>,
    /// Nothing is counted until something asks for it.
    pub(super) activity: OnceLock<Arc<Activity>>,
}

impl Engine {
    pub(crate) fn new(store: ResilientStore, settings: EngineSettings) -> Arc<Self> {
        let EngineSettings {
            limits,
            secret,
            overrides,
            on_store_error,
            lease,
            hook,
            names_clients,
        } = settings;
        let store = Arc::new(store);
        let overrides = Arc::new(overrides);
        Arc::new(Self {
            background: BackgroundTasks::new(&store, &overrides),
            slots: Slots::new(&store, lease),
            activity: if names_clients {
                Activity::new(&store, true).into()
            } else {
                OnceLock::new()
            },
            store,
            limits,
            secret,
            overrides,
            on_store_error,
            observer: Observer::default(),
            hook,
        })
    }

    /// From the first call on, each limit's requests are counted.
    pub(crate) fn activity(&self) -> &Activity {
        self.activity.get_or_init(|| Activity::new(&self.store, false))
    }
}

/// Every reservation that owes anything has ended by now, since it would hold the engine.
impl Drop for Engine {
    fn drop(&mut self) {
        self.store.inner.close();
    }
}
