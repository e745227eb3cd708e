//! What is known of the server behind a connection.

use std::time::Duration;

use tokio::time::Instant;

use crate::quantity::{Micros, Moment};
use crate::redis_store::script::ClockSource;

/// Which keys one call may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharding {
    None,
    /// Those with one hash tag.
    BySlot,
    /// One counter's. A proxy runs a script on the shard of its first key, whatever the others are.
    ByKey,
}

#[derive(Clone, Copy)]
pub(super) struct Server {
    pub(super) sharding: Sharding,
    pub(super) clock: ClockSource,
    /// The least round trip of late.
    pub(super) distance: Duration,
    /// A time that its clock had reached by an instant of ours.
    pub(super) last_time: (Moment, Instant),
}

impl Server {
    /// A time that its clock has reached by `now`, even if that runs slow by 0.02%.
    pub(super) fn time(&self, now: Instant) -> Moment {
        let (time, seen) = self.last_time;
        let passed = Micros::from(now - seen);
        time + passed - Micros(passed.0 / 5000)
    }

    pub(super) fn note_time(&mut self, time: Moment, now: Instant) {
        if time > self.time(now) {
            self.last_time = (time, now);
        }
    }
}
