//! A log of when used units return. It serves `sliding`, `fixed` and `concurrent`, and it lists
//! the holds of any counter.

use super::{Algorithm, Terms};
use crate::quantity::{Micros, Moment, Units};

/// Only debts and raised counts get this far. It keeps a key below 2 KiB.
const MAX_ENTRIES: usize = 160;

#[derive(Clone, Copy, Default)]
struct Entry {
    expiry: Moment,
    units: Units,
}

/// As in Redis, all that most ops need is outside the list.
#[derive(Clone, Default)]
pub(super) struct Log {
    /// The sum over all entries, expired or not.
    used: Units,
    oldest: Moment,
    /// Long expired if the log is empty.
    newest: Entry,
    /// Oldest first.
    older: Vec<Entry>,
}

impl Log {
    /// What is used, and the time until some of it returns.
    pub(super) fn look(&self, now: Moment) -> (Units, Micros) {
        if self.oldest > now {
            return (self.used, self.oldest.since(now));
        }
        let mut used = self.used;
        for entry in self.entries() {
            if entry.expiry > now {
                return (used, entry.expiry.since(now));
            }
            used -= entry.units;
        }
        (Units::ZERO, Micros::ZERO)
    }

    /// The time until `needed` of the used units have returned.
    pub(super) fn wait(&self, mut needed: Units, now: Moment) -> Micros {
        let last_needed = self.entries().filter(|entry| entry.expiry > now).find(|entry| {
            needed -= entry.units;
            needed == Units::ZERO
        });
        last_needed.map_or(Micros::ZERO, |entry| entry.expiry.since(now))
    }

    /// Adds the cost, and gives the expiry that it got, which is `expiry` or later.
    pub(super) fn add(&mut self, expiry: Moment, terms: &Terms, now: Moment) -> Moment {
        self.drop_expired(now);
        let fresh = Entry { expiry, units: terms.cost };
        let merges = terms.algorithm == Algorithm::Fixed
            || self.newest.expiry >= fresh.expiry
            || !terms.is_exact() && same_cell(self.newest.expiry, fresh.expiry, terms);
        if self.used == Units::ZERO {
            self.used = fresh.units;
            self.newest = fresh;
        } else if merges {
            // The expiry stays in a fixed window, and after a clock has stepped back.
            if terms.algorithm != Algorithm::Fixed {
                self.newest.expiry = self.newest.expiry.max(fresh.expiry);
            }
            let added = fresh.units.min(Units::MAX - self.newest.units);
            self.newest.units += added;
            self.used += added;
        } else {
            // Doubling would leave up to half of the process's memory cap unused.
            if self.older.len() == self.older.capacity() {
                self.older.reserve_exact(4 + self.older.len() / 4);
            }
            self.older.push(std::mem::replace(&mut self.newest, fresh));
            self.used += fresh.units;
            if self.older.len() >= MAX_ENTRIES {
                self.compact(terms);
            }
        }
        if self.older.is_empty() {
            self.oldest = self.newest.expiry;
        }
        self.newest.expiry
    }

    /// Adds a cost that may expire before the newest. A period with an end stays one entry.
    pub(super) fn insert(&mut self, expiry: Moment, terms: &Terms, now: Moment) {
        self.drop_expired(now);
        if terms.has_end() || expiry >= self.newest.expiry || self.used == Units::ZERO {
            self.add(expiry, terms, now);
            return;
        }
        let is_full = self.older.len() + 1 >= MAX_ENTRIES;
        let index = self.older.partition_point(|entry| entry.expiry < expiry);
        let later = self.older.get_mut(index).unwrap_or(&mut self.newest);
        if is_full
            || later.expiry == expiry
            || !terms.is_exact() && same_cell(later.expiry, expiry, terms)
        {
            let added = terms.cost.min(Units::MAX - later.units);
            later.units += added;
            self.used += added;
        } else {
            self.older.insert(index, Entry { expiry, units: terms.cost });
            self.used += terms.cost;
            self.find_oldest();
        }
    }

    /// Brings forward what would return after more than a window, or moves everything to the end of
    /// a period. Tells whether anything moved.
    pub(super) fn retime(&mut self, terms: &Terms, now: Moment) -> bool {
        let end = now + terms.window;
        let (used, first_return) = self.look(now);
        let is_early = terms.has_end() && first_return < terms.window;
        // Prefetched units expire up to the end of the cell.
        let is_late = self.newest.expiry > end && !same_cell(self.newest.expiry, end, terms);
        if used == Units::ZERO || !is_late && !is_early {
            return false;
        }
        self.drop_expired(now);
        let staying = self.older.partition_point(|entry| entry.expiry < end && !terms.has_end());
        let moved = self.older.drain(staying..).fold(self.newest.units, |sum, e| sum + e.units);
        self.newest = Entry { expiry: end, units: moved.min(Units::MAX) };
        self.used = self.used - moved + self.newest.units;
        self.find_oldest();
        true
    }

    /// Takes out the cost that was added with this expiry, and gives how much of it was there.
    pub(super) fn remove(&mut self, mut expiry: Moment, terms: &Terms, now: Moment) -> Units {
        // The end of a period may have moved since.
        if terms.has_end() && expiry > now && self.older.last().is_none_or(|e| e.expiry <= now) {
            expiry = self.newest.expiry;
        }
        // A merge may have moved the units to a later expiry, but never out of their cell.
        let index = self.older.partition_point(|entry| entry.expiry < expiry);
        let entry = self.older.get_mut(index).unwrap_or(&mut self.newest);
        if expiry <= now || entry.expiry < expiry || !same_cell(entry.expiry, expiry, terms) {
            return Units::ZERO;
        }
        let returned = terms.cost.min(entry.units);
        entry.units -= returned;
        self.used -= returned;
        if entry.units == Units::ZERO {
            if index < self.older.len() {
                self.older.remove(index);
            } else {
                self.newest = self.older.pop().unwrap_or_default();
            }
            self.find_oldest();
        }
        self.drop_expired(now);
        returned
    }

    /// Forgets what returns by `last`, or in the same cell, apart from the `holds` among it.
    pub(super) fn forget_until(&mut self, last: Moment, holds: &Self, terms: &Terms, now: Moment) {
        let is_older = |entry: &&Entry| {
            entry.expiry <= last || !terms.is_exact() && same_cell(entry.expiry, last, terms)
        };
        let old = std::mem::take(self);
        let later = old.entries().filter(|entry| !is_older(entry));
        for entry in holds.entries().filter(is_older).chain(later).filter(|e| e.expiry > now) {
            self.add(entry.expiry, &Terms { cost: entry.units, ..*terms }, now);
        }
    }

    /// Takes out the cost, newest units first.
    pub(super) fn remove_newest(&mut self, terms: &Terms, now: Moment) {
        let mut rest = *terms;
        while rest.cost > Units::ZERO && self.newest.expiry > now {
            rest.cost -= self.remove(self.newest.expiry, &rest, now);
        }
    }

    /// What was used after the last change, or nothing once all of that has expired.
    pub(super) fn last_total(&self, now: Moment) -> Units {
        if self.newest.expiry > now { self.used } else { Units::ZERO }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.older.capacity() * size_of::<Entry>()
    }

    /// When nothing will be used any more.
    pub(super) fn ends(&self) -> Moment {
        self.newest.expiry
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.older.iter().chain([&self.newest])
    }

    fn find_oldest(&mut self) {
        self.oldest = self.older.first().unwrap_or(&self.newest).expiry;
    }

    fn drop_expired(&mut self, now: Moment) {
        if self.newest.expiry <= now {
            *self = Self::default();
        } else if self.oldest <= now {
            self.used = self.look(now).0;
            self.older.drain(..self.older.partition_point(|entry| entry.expiry <= now));
            self.find_oldest();
        }
    }

    /// Leaves one entry in each cell.
    fn compact(&mut self, terms: &Terms) {
        self.older.push(self.newest);
        self.older.dedup_by(|later, kept| {
            let merge = same_cell(later.expiry, kept.expiry, terms);
            if merge {
                *kept = Entry { units: Units::MAX.min(kept.units + later.units), ..*later };
            }
            merge
        });
        self.used = self.older.iter().fold(Units::ZERO, |sum, entry| sum + entry.units);
        self.newest = self.older.pop().unwrap_or_default();
        self.find_oldest();
    }
}

fn same_cell(a: Moment, b: Moment, terms: &Terms) -> bool {
    let cell = if terms.algorithm == Algorithm::Fixed { 1 } else { terms.cell().0 };
    a.0 / cell == b.0 / cell
}
