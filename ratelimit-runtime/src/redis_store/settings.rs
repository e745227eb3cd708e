//! The settings of a Redis store, and the times that follow from its deadline.

use std::time::Duration;

use super::{Prefix, silence};

pub(crate) struct Settings {
    pub(crate) prefix: Prefix,
    /// How long Redis may stay silent before that is an outage.
    pub(crate) deadline: Duration,
    /// How many checks may wait for one node.
    pub(crate) max_queued: usize,
}

impl Settings {
    /// How long a check may wait for a Redis that is answering: four deadlines, less the time
    /// between two looks at the clock.
    pub(super) fn longest_wait(&self) -> Duration {
        (4 * self.deadline).saturating_sub(silence::tick(self.deadline))
    }

    /// How long a check may have queued and still be sent. The rest is for its round trip.
    pub(super) fn longest_queueing(&self) -> Duration {
        3 * self.deadline
    }

    /// How long a new connection may take, with its TLS handshake and login.
    pub(super) fn connect_timeout(&self) -> Duration {
        self.deadline.max(Duration::from_secs(1))
    }
}
