//! The percentages of `notify_at`, and which of them a counter's period has been told.

use super::{Action, Op, Reading};
use crate::quantity::{Moment, Units};

/// An instance with a stale quota brings an old count back for a while, so a few are remembered.
const MAX_COUNTS: usize = 4;

/// In rising order, and then zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Thresholds(pub [u8; 8]);

impl Thresholds {
    /// Of a limit without `notify_at`.
    pub const NONE: Self = Self([0; 8]);

    #[inline]
    pub(crate) fn is_set(self) -> bool {
        self.0[0] > 0
    }

    pub(crate) fn percents(self) -> impl Iterator<Item = u8> {
        self.0.into_iter().take_while(|&percent| percent > 0)
    }

    /// The highest that `usage` has reached of `count`, up to `most`. 0 if there is none.
    fn reached(self, usage: Units, count: Units, most: u8) -> u8 {
        let is_reached =
            |&percent: &u8| percent <= most && 100 * usage.0 >= u64::from(percent) * count.0;
        self.percents().filter(is_reached).last().unwrap_or(0)
    }
}

#[derive(Clone, Default)]
pub(super) struct Told {
    /// When the period ends.
    ends: Moment,
    /// Each count of the period with the highest percentage that needs no telling. The first is in force.
    counts: Vec<(Units, u8)>,
}

impl Told {
    /// Follows an op that has left something used, until `ends`. It completes the op's `reading`.
    pub(super) fn follow(
        &mut self,
        op: &Op,
        before: &Reading,
        reading: &mut Reading,
        ends: Moment,
        now: Moment,
    ) {
        let thresholds = op.terms.thresholds;
        if before.used == Units::ZERO || self.ends <= now {
            self.counts = vec![(op.terms.included(), 0)];
        }
        self.ends = ends;
        // An amendment has the count of its charge, which may be out of date.
        // But usage from an outage can be the first to bring a top-up.
        if op.action.is_judged() || self.is_top_up(op.terms.included()) {
            self.adopt(op.terms.included(), before.used - before.held, thresholds);
        }

        let (count, told) = &mut self.counts[0];
        let usage = reading.used - reading.held;
        let reached =
            if *count == Units::ZERO { 0 } else { thresholds.reached(usage, *count, u8::MAX) };
        if op.action == Action::Tell {
            reading.used = usage;
            reading.held = Units(u16::from_be_bytes([*told, reached]).into());
            *told = reached.max(*told);
        } else {
            reading.has_untold_threshold = reached > *told;
        }
    }

    fn is_top_up(&self, count: Units) -> bool {
        count > self.counts[0].0 && self.counts.iter().all(|&(known, _)| known != count)
    }

    /// What has been told stays so if the `usage` has reached it under the new count too.
    fn adopt(&mut self, count: Units, usage: Units, thresholds: Thresholds) {
        let (old_count, old_told) = self.counts[0];
        if count == old_count {
            return;
        }
        let inherited = thresholds.reached(usage, count, old_told);
        let told = match self.counts.iter().position(|(known, _)| *known == count) {
            None => inherited,
            // Only a stale quota had interrupted it.
            Some(index) if count > old_count => self.counts.remove(index).1,
            Some(index) => self.counts.remove(index).1.max(inherited),
        };
        self.counts.truncate(MAX_COUNTS - 1);
        self.counts.insert(0, (count, told));
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.counts.capacity() * size_of::<(Units, u8)>()
    }
}
