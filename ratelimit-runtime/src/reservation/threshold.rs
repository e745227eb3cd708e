//! Tells the app's `on_threshold` hook.
//!
//! A reading only says that a threshold is untold. An op of its own then marks it, and whoever marks it
//! tells the hook. That op is owed, so its answer arrives once even if its first reply is lost.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use tokio::runtime::Handle;

use super::{Claim, Engine};
use crate::algorithm::{Action, Op, Reading};
use crate::identity::{Label, StoredClient};
use crate::limit::Limit;
use crate::observe;
use crate::quantity::Units;
use crate::store::{ResilientStore, Watcher};

pub(crate) type ThresholdHook = Arc<dyn Fn(&ThresholdEvent) + Send + Sync>;

pub(crate) const NO_THRESHOLD_HOOK: &str =
    "`notify_at` needs `.on_threshold(…)` on the limiter's builder";

/// A client's usage has reached one of a limit's `notify_at` percentages. See
/// [`Builder::on_threshold`](crate::Builder::on_threshold).
#[derive(Clone)]
pub struct ThresholdEvent {
    limit: Limit,
    client: String,
    percent: u8,
    used: Units,
}

impl ThresholdEvent {
    /// The percentage of the client's count, without any overage.
    #[must_use]
    pub fn percent(&self) -> u8 {
        self.percent
    }

    /// The limit's [name](Limit::name).
    #[must_use]
    pub fn limit(&self) -> &'static str {
        self.limit.name()
    }

    /// The client, as [`Event::client`](crate::Event::client) tells it.
    #[must_use]
    pub fn client(&self) -> &str {
        &self.client
    }

    /// The client's final usage when this was noticed, which may be past the threshold.
    #[must_use]
    pub fn used(&self) -> u64 {
        self.used.get()
    }
}

/// Leaves out the client.
impl fmt::Debug for ThresholdEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThresholdEvent")
            .field("limit", &self.limit())
            .field("percent", &self.percent)
            .field("used", &self.used())
            .finish_non_exhaustive()
    }
}

/// Watches the readings of one charge.
struct ThresholdWatcher {
    store: Weak<ResilientStore>,
    hook: ThresholdHook,
    /// The app's, so that a slow hook cannot hold up the store's own thread.
    runtime: Option<Handle>,
    tell: Op,
    limit: Limit,
    client: StoredClient,
    label: Arc<Label>,
}

impl Engine {
    /// `None` unless the limit has thresholds.
    #[inline]
    pub(super) fn watcher(&self, claim: &Claim, charge: &Op) -> Option<Arc<dyn Watcher>> {
        if !charge.terms.thresholds.is_set() {
            return None;
        }
        let Some(hook) = &self.threshold_hook else {
            observe::set_up_mistake(NO_THRESHOLD_HOOK);
            return None;
        };
        Some(Arc::new(ThresholdWatcher {
            store: Arc::downgrade(&self.store),
            hook: Arc::clone(hook),
            runtime: self.store.runtime().and_then(|_| Handle::try_current().ok()),
            tell: charge.doing(Action::Tell),
            limit: claim.limit,
            client: claim.client,
            label: claim.label.clone().unwrap_or_default(),
        }))
    }
}

impl Watcher for ThresholdWatcher {
    fn note(self: Arc<Self>, reading: &Reading) {
        if let Some(store) = self.store.upgrade().filter(|_| reading.has_untold_threshold) {
            store.send_owed(self.tell, move |told| self.announce(told));
        }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + size_of::<Label>() + 128
    }
}

impl ThresholdWatcher {
    fn announce(&self, told: &Reading) {
        let Self { limit, .. } = *self;
        let event = |percent| ThresholdEvent {
            limit,
            client: self.label.text(self.client),
            percent,
            used: told.used,
        };
        let events: Vec<_> = told.newly_told(self.tell.terms.thresholds).map(event).collect();
        if events.is_empty() {
            return;
        }
        let announcement = Announcement { hook: Arc::clone(&self.hook), events };
        match &self.runtime {
            Some(runtime) => drop(runtime.spawn(async { drop(announcement) })),
            None => drop(announcement),
        }
    }
}

/// Dropping it calls the hook, so that this happens even if its runtime ends first.
struct Announcement {
    hook: ThresholdHook,
    events: Vec<ThresholdEvent>,
}

impl Drop for Announcement {
    fn drop(&mut self) {
        for event in &self.events {
            if catch_unwind(AssertUnwindSafe(|| (self.hook)(event))).is_err() {
                observe::set_up_mistake("the `on_threshold` hook panicked; it is not told again");
            }
        }
    }
}
