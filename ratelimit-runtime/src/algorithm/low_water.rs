//! How far refunds have drained a token bucket's debt.
//!
//! A receipt says when the bucket, as it stood after the charge, would be full. A refund of
//! another charge brings that time forward, and the refill then returns these units sooner than
//! the receipt says. A late refund that trusted its receipt would return them a second time.

use super::Receipt;
use crate::quantity::Moment;

const MAX_MARKS: usize = 16;

#[derive(Clone, Copy)]
struct Drain {
    refunded: Moment,
    /// When the bucket was then due to be full.
    full: Moment,
}

#[derive(Clone, Default)]
pub(super) struct LowWater {
    /// Both times rise from each mark to the next.
    marks: Vec<Drain>,
    /// When every receipt from before the marks has expired.
    ends: Moment,
}

impl LowWater {
    /// The soonest that the bucket was due to be full at any time since the charge.
    pub(super) fn expiry(&self, receipt: Receipt, now: Moment) -> Moment {
        let first_since = self.marks.iter().find(|mark| mark.refunded >= receipt.charged);
        match first_since {
            Some(mark) if self.ends > now => mark.full.min(receipt.expiry),
            _ => receipt.expiry,
        }
    }

    /// Notes that the time when the bucket is full has moved from `was_full` to `full`.
    pub(super) fn mark(&mut self, was_full: Moment, full: Moment, now: Moment) {
        if self.ends <= now {
            self.marks.clear();
        }
        self.marks.truncate(self.marks.partition_point(|mark| mark.full < full));
        self.marks.push(Drain { refunded: now, full });
        if self.marks.len() > MAX_MARKS {
            // The merged mark errs toward a smaller refund.
            let oldest = self.marks.remove(0);
            self.marks[0].full = oldest.full;
        }
        self.ends = self.ends.max(was_full);
    }

    pub(super) fn ends(&self) -> Moment {
        self.ends
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.marks.capacity() * size_of::<Drain>()
    }
}
