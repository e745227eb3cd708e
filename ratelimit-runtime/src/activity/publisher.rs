//! Sends this instance's report and new bans to the store.

use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Activity;
use super::history::MINUTE;
use crate::quantity::{Micros, Moment};
use crate::store::Exchange;

const PUBLISHING_INTERVAL: Duration = Duration::from_secs(2);

/// Runs until there is nothing left to tell. The next request starts it again.
pub(super) struct Publisher(pub(super) Weak<Activity>);

impl Publisher {
    pub(super) async fn run(self) {
        // The store forgets a report that is not renewed, so an unchanged one is sent now and then.
        const RENEWAL: Micros = Micros(MINUTE);
        let mut turns = tokio::time::interval(PUBLISHING_INTERVAL);
        turns.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        let mut published = Vec::new();
        let mut renew_at = Moment::default();
        loop {
            turns.tick().await;
            let Some(activity) = self.0.upgrade() else { return };
            // What fails is tried again in the next turn.
            let _ = activity.bans.write(&activity.store).await;
            let report = activity.report();
            let is_empty = report.limits.is_empty() && report.clients.is_empty();
            let bytes = report.encode(activity.instance);
            let now = activity.store.steady_time();
            if (bytes != published || now >= renew_at)
                && activity.store.exchange(Exchange::Publish(bytes.clone())).await.is_ok()
            {
                published = bytes;
                renew_at = now + RENEWAL;
            }
            if is_empty {
                return;
            }
        }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        if let Some(activity) = self.0.upgrade() {
            activity.is_publishing.store(false, Ordering::Relaxed);
        }
    }
}
