//! What is counted of requests: how each was answered, and how much of its count the client had used.

use std::ops::{AddAssign, Index};

use serde::{Deserialize, Serialize};

use crate::quantity::Units;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    Allowed,
    Refused,
    /// Let through by a shadow limit that would have refused.
    ShadowRefused,
    /// By a block or the denylist.
    Blocked,
}

/// Requests, in the order of [`Answer`].
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Counts(pub(super) [u64; 4]);

impl Counts {
    pub(super) fn add_one(&mut self, answer: Answer) {
        self.0[answer as usize] += 1;
    }

    pub(super) fn total(self) -> u64 {
        self.0.into_iter().fold(0, u64::saturating_add)
    }

    /// All but the allowed ones.
    #[cfg(feature = "admin")]
    pub(crate) fn stopped(self) -> u64 {
        self.total() - self[Answer::Allowed]
    }
}

impl Index<Answer> for Counts {
    type Output = u64;

    fn index(&self, answer: Answer) -> &u64 {
        &self.0[answer as usize]
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        add_each(&mut self.0, &more.0);
    }
}

/// How much of its count a client has used, as one of a few ranges. These are part of the stored format.
#[derive(Clone, Copy)]
pub(crate) struct Share(usize);

impl Share {
    /// The upper ends of the ranges, in percent. One more range has all above them.
    pub(crate) const BOUNDS: [u64; 13] = [1, 2, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100];
    pub(crate) const OVER: Self = Self(Self::BOUNDS.len());

    #[inline]
    pub(crate) fn of(used: Units, count: Units) -> Self {
        Self(Self::BOUNDS.partition_point(|bound| bound * count.0 < 100 * used.0))
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn as_str(self) -> &'static str {
        ["1", "2", "5", "10", "20", "30", "40", "50", "60", "70", "80", "90", "100", "+Inf"][self.0]
    }
}

/// The requests that were let through, by the [`Share`] that their client had used with them.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Histogram([u64; Share::BOUNDS.len() + 1]);

impl Histogram {
    pub(super) fn add_one(&mut self, share: Share) {
        self.0[share.0] += 1;
    }
}

impl AddAssign for Histogram {
    fn add_assign(&mut self, more: Self) {
        add_each(&mut self.0, &more.0);
    }
}

/// It saturates, since other instances' figures come from the store.
fn add_each(sums: &mut [u64], more: &[u64]) {
    for (sum, more) in sums.iter_mut().zip(more) {
        *sum = sum.saturating_add(*more);
    }
}
