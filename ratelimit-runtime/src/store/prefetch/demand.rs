//! How much of a counter this instance has kept lately.

use crate::algorithm::{Op, Terms};
use crate::quantity::{Micros, Moment, Units};

/// How long prefetched units can be spent at most. The script has the same figure.
pub(super) const LONGEST: Micros = Micros(500_000);
/// A prefetch for fewer requests would cost the store more than it saves.
pub(super) const LEAST_REQUESTS: u8 = 4;

/// How long a prefetch under these terms can last, and so how long "lately" is.
pub(super) fn span(terms: &Terms) -> Micros {
    terms.cell().min(LONGEST)
}

/// The units of a busy counter that were kept, in the current span and in the one before.
pub(super) struct Demand {
    current: Units,
    previous: Units,
    ends: Moment,
    pub(super) span: Micros,
}

impl Demand {
    pub(super) fn new(terms: &Terms, now: Moment) -> Self {
        let span = span(terms);
        Self { current: Units::ZERO, previous: Units::ZERO, ends: now + span, span }
    }

    pub(super) fn add(&mut self, units: Units, now: Moment) {
        if now >= self.ends {
            self.previous = if self.is_over(now) { Units::ZERO } else { self.current };
            self.current = Units::ZERO;
            self.ends = now + self.span;
        }
        self.current += units;
    }

    pub(super) fn remove(&mut self, units: Units) {
        self.previous -= units - self.current;
        self.current -= units;
    }

    pub(super) fn lately(&self) -> Units {
        self.current.max(self.previous)
    }

    /// With room for more than the last span took, most prefetches last until they end.
    pub(super) fn expected(&self) -> Units {
        self.current.max(self.previous + self.previous)
    }

    /// Whether a whole span has passed without a request.
    pub(super) fn is_over(&self, now: Moment) -> bool {
        now >= self.ends + self.span
    }
}

/// Finds the busy counters among all others, in a fixed amount of memory. A counter that is new to
/// its group pushes out the oldest one there, so in a flood a busy one may be found a little late.
pub(super) struct Sightings {
    /// Empty until the first sighting.
    groups: Vec<Group>,
    capacity: usize,
}

type Group = [Sighting; 4];

/// They are allocated at once, whatever the use.
const MAX_GROUPS: usize = 512;

#[derive(Clone, Copy, Default)]
struct Sighting {
    /// Of the counter and the span.
    fingerprint: [u8; 3],
    count: u8,
}

impl Sightings {
    pub(super) fn new(bytes: usize) -> Self {
        Self { groups: Vec::new(), capacity: (bytes / size_of::<Group>()).clamp(1, MAX_GROUPS) }
    }

    /// Counts a request, and tells whether its counter is busy.
    pub(super) fn count(&mut self, op: &Op, now: Moment) -> bool {
        self.groups.resize(self.capacity, Group::default());
        let [a, b, c, high, low, ..] = op.key.id.bytes();
        let [.., span_number] = (now.0 / span(&op.terms).0).to_be_bytes();
        let fingerprint = [a, b, c ^ span_number];
        let group = &mut self.groups[usize::from(u16::from_be_bytes([high, low])) % self.capacity];
        if let Some(sighting) = group.iter_mut().find(|seen| seen.fingerprint == fingerprint) {
            sighting.count = sighting.count.saturating_add(1);
            return sighting.count >= LEAST_REQUESTS;
        }
        group.rotate_right(1);
        group[0] = Sighting { fingerprint, count: 1 };
        false
    }
}
