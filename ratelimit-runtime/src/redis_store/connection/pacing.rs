//! When to send the next batch, so that distance costs latency and not a queue.

use std::time::Duration;

/// Ops in one batch. It bounds how long one call holds Redis.
pub(super) const BATCH_SIZE: usize = 96;
/// Ops that may wait in Redis. More would only delay every other instance.
const BACKLOG: usize = 8 * BATCH_SIZE;
/// One more op may be on its way for each such time in the round trip.
const USUAL_OP: Duration = Duration::from_micros(10);
/// What one op costs a Redis that has long logs to rewrite and a core to share.
const SLOWEST_OP: Duration = Duration::from_micros(100);
/// So few ops do not wait for each other.
const FEW: usize = 4;
/// Below this round trip, waiting for a batch to fill costs less than Redis's work on small ones.
const NEAR: Duration = Duration::from_micros(750);
/// Further away, a batch waits for this share of the ops in flight.
const FAR_SHARE: usize = 8;

pub(super) struct Pacing {
    deadline: Duration,
    /// The round trip, less any wait in Redis.
    pub(super) distance: Duration,
    /// How long after it is sent a call is run if it does not wait for others.
    least_lag: Duration,
    /// How long the last call waited for others in Redis.
    wait: Duration,
    /// The most ops in flight. It closes when calls wait long in Redis, since sending more would
    /// not get more answered, and it opens by a batch for each call that does not.
    window: usize,
}

impl Pacing {
    pub(super) fn new(distance: Duration, deadline: Duration) -> Self {
        Self { deadline, distance, least_lag: distance, wait: Duration::ZERO, window: usize::MAX }
    }

    /// How many submissions must be waiting before they are sent, with `in_flight` ops unanswered.
    /// `None` if there is no room for more.
    ///
    /// Nearby, a batch waits until it is as large as those that are out, or they are answered. So
    /// calls grow with the load. Further away it waits for a small share of that, which under a
    /// steady load takes the same share of a round trip.
    pub(super) fn submissions_wanted(&self, in_flight: usize) -> Option<usize> {
        let (room, wanted) = if self.distance < NEAR {
            (BACKLOG, in_flight)
        } else {
            let on_the_wire = self.distance.as_micros() / USUAL_OP.as_micros();
            (BACKLOG + usize::try_from(on_the_wire).unwrap_or(0), in_flight / FAR_SHARE)
        };
        let wanted = if self.window < room { in_flight } else { wanted };
        (in_flight < room.min(self.window)).then_some(wanted.clamp(1, BATCH_SIZE))
    }

    /// Notes a batch's round trip, with `ops` in flight counting its own.
    pub(super) fn note_round_trip(&mut self, round_trip: Duration, ops: usize) {
        let own_work = time_for(ops.saturating_sub(FEW), SLOWEST_OP).max(self.wait);
        // One slow reply is more likely a busy core than a longer way, so this rises by steps.
        let risen = self.distance + round_trip.saturating_sub(self.distance + own_work) / 8;
        self.distance = risen.min(round_trip).min(self.deadline);
    }

    /// Notes how long after it was sent a call was run, by Redis's clock.
    pub(super) fn note_lag(&mut self, lag: Duration, was_first_in_line: bool) {
        if was_first_in_line || lag < self.least_lag {
            self.least_lag = lag;
        }
        self.wait = lag.saturating_sub(self.least_lag);
        self.window = if self.is_congested() {
            2 * BATCH_SIZE
        } else {
            self.window.saturating_add(BATCH_SIZE)
        };
    }

    /// Whether calls wait long in Redis.
    pub(super) fn is_congested(&self) -> bool {
        self.wait > self.deadline / 8
    }

    /// Whether a round trip is longer than the deadline, and not because of our own ops.
    pub(super) fn is_too_slow(&self, round_trip: Duration, ops: usize) -> bool {
        round_trip > self.deadline + time_for(ops, USUAL_OP)
    }
}

fn time_for(ops: usize, each: Duration) -> Duration {
    each * u32::try_from(ops).unwrap_or(u32::MAX)
}
