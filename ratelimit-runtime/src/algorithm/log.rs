//! A log of when used units return. It serves `sliding`, `fixed` and `concurrent`.

use smallvec::SmallVec;

use super::{Algorithm, Terms};
use crate::quantity::{Micros, Moment, Units};

/// Up to this count, every charge keeps its own expiry.
const EXACT_COUNT: Units = Units(128);
/// Above that count, charges in the same hundredth of the window share the latest expiry. The
/// cells are fixed on the clock, so that a steady client cannot push an expiry ever further.
const CELLS: u64 = 100;
/// Only debts and raised counts get this far. It keeps a key below 2 KiB.
const MAX_ENTRIES: usize = 160;

#[derive(Clone, Copy)]
struct Entry {
    expiry: Moment,
    units: Units,
}

#[derive(Default)]
pub(super) struct Log {
    /// The sum over `entries`, expired or not.
    used: Units,
    /// Oldest first.
    entries: SmallVec<[Entry; 1]>,
}

impl Log {
    /// What is used, and the time until some of it returns.
    pub(super) fn look(&self, now: Moment) -> (Units, Micros) {
        let mut used = self.used;
        for entry in &self.entries {
            if entry.expiry > now {
                return (used, entry.expiry.since(now));
            }
            used -= entry.units;
        }
        (Units::ZERO, Micros::ZERO)
    }

    /// The time until `needed` of the used units have returned.
    pub(super) fn wait(&self, mut needed: Units, now: Moment) -> Micros {
        let last_needed = self.entries.iter().filter(|entry| entry.expiry > now).find(|entry| {
            needed -= entry.units;
            needed == Units::ZERO
        });
        last_needed.map_or(Micros::ZERO, |entry| entry.expiry.since(now))
    }

    pub(super) fn charge(&mut self, terms: &Terms, now: Moment) -> Moment {
        self.drop_expired(now);
        let mut expiry = now + terms.window;
        let mut units = terms.cost;
        if let Some(&newest) = self.entries.last() {
            // The second case is a clock that stepped back.
            if terms.algorithm == Algorithm::Fixed || newest.expiry > expiry {
                expiry = newest.expiry;
            }
            let coarse = terms.capacity > EXACT_COUNT && same_cell(newest.expiry, expiry, terms);
            if coarse || newest.expiry == expiry {
                self.entries.pop();
                self.used -= newest.units;
                units = Units::MAX.min(units + newest.units);
            }
        }
        self.entries.push(Entry { expiry, units });
        self.used += units;
        if self.entries.len() > MAX_ENTRIES {
            self.compact(terms);
        }
        expiry
    }

    pub(super) fn refund(&mut self, terms: &Terms, expiry: Moment, now: Moment) {
        // A merge may have moved the units to a later expiry, but never out of their cell.
        let index = self.entries.partition_point(|entry| entry.expiry < expiry);
        let Some(entry) = self.entries.get_mut(index) else { return };
        if expiry <= now || !same_cell(entry.expiry, expiry, terms) {
            return;
        }
        let returned = terms.cost.min(entry.units);
        entry.units -= returned;
        self.used -= returned;
        if entry.units == Units::ZERO {
            self.entries.remove(index);
        }
        self.drop_expired(now);
    }

    /// When nothing will be used any more.
    pub(super) fn ends(&self) -> Moment {
        self.entries.last().map_or(Moment::default(), |entry| entry.expiry)
    }

    fn drop_expired(&mut self, now: Moment) {
        let expired = self.entries.iter().take_while(|entry| entry.expiry <= now).count();
        if expired > 0 {
            self.used = self.look(now).0;
            self.entries.drain(..expired);
        }
    }

    /// Leaves one entry in each cell.
    fn compact(&mut self, terms: &Terms) {
        self.entries.dedup_by(|later, kept| {
            let merge = same_cell(later.expiry, kept.expiry, terms);
            if merge {
                *kept = Entry { units: Units::MAX.min(kept.units + later.units), ..*later };
            }
            merge
        });
        self.used = self.entries.iter().fold(Units::ZERO, |sum, entry| sum + entry.units);
    }
}

fn same_cell(a: Moment, b: Moment, terms: &Terms) -> bool {
    let cell = terms.window.0 / CELLS;
    a.0 / cell == b.0 / cell
}
