//! The running total behind a `Charge`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::state::RequestState;
use crate::quantity::Units;

/// It is above any total.
const NOTHING_ADDED: u64 = u64::MAX;

/// Dropping it settles its total.
pub(super) struct Meter {
    pub(super) state: Arc<RequestState>,
    /// The one limit that it settles.
    pub(super) name: Option<String>,
    total: AtomicU64,
    /// Those of single limits. They last as long as this does, so that a passing handle can add to one.
    parts: Mutex<Vec<Arc<Self>>>,
}

impl Meter {
    /// All of a request's `Charge`s share one.
    pub(super) fn of(state: &Arc<RequestState>) -> Arc<Self> {
        let mut progress = state.lock();
        let meter = progress.meter.as_ref().and_then(Weak::upgrade);
        let meter = meter.unwrap_or_else(|| Self::new(state, None));
        progress.meter = Some(Arc::downgrade(&meter));
        meter
    }

    /// `name` is a limit's name, or the word of its headers.
    pub(super) fn part(self: &Arc<Self>, name: &str) -> Arc<Self> {
        let name = self.state.lock().only_name_of(name);
        let mut parts = self.parts.lock();
        let known = parts.iter().chain([self]).find(|part| part.name.as_deref() == Some(name));
        known.cloned().unwrap_or_else(|| {
            let part = Self::new(&self.state, Some(name.to_owned()));
            parts.push(Arc::clone(&part));
            part
        })
    }

    #[inline]
    pub(super) fn add(&self, units: Units) {
        let sum = |total| {
            let earlier = if total == NOTHING_ADDED { 0 } else { total };
            Some(Units::new(earlier + units.get()).get())
        };
        let _ = self.total.fetch_update(Relaxed, Relaxed, sum);
    }

    fn new(state: &Arc<RequestState>, name: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            state: Arc::clone(state),
            name,
            total: NOTHING_ADDED.into(),
            parts: Mutex::default(),
        })
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        // Only the first settlement of a limit counts, and that should be its own.
        self.parts.get_mut().clear();
        let total = *self.total.get_mut();
        if total != NOTHING_ADDED {
            self.state.settle_at_once(self.name.as_deref(), Units::new(total));
        }
    }
}
