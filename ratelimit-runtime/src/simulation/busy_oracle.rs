//! Holds what a busy client saw to the promises. It uses nothing of the product.

use std::ops::Range;

use super::oracle::{MEMORY, ensure};

pub(super) const HOUR: u64 = 3_600_000;
pub(super) const LARGEST_COUNT: u64 = 30_000;
/// How long prefetched units can be spent.
const PREFETCH: u64 = 500;
/// How soon all that is owed has arrived: on a good network, and after a fault.
const DELIVERY: u64 = 60;
const RECOVERY: u64 = 1500;
/// Redis's clock starts this far into an hour, less than a millisecond more.
const OFFSET: u64 = 123;

#[derive(Clone, Copy, Debug)]
pub(super) enum Period {
    Sliding(u64),
    CalendarHour,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Admitted,
    Refused,
    /// It was refunded, given up, unavailable, or refused by another limit.
    Undone,
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub(super) cost: u64,
    /// The count that it was held to, or one that is no smaller.
    pub(super) count: u64,
    pub(super) sent: u64,
    pub(super) decided: u64,
    /// After any refund.
    pub(super) ended: u64,
    pub(super) answer: Answer,
    /// It did not wait for Redis.
    pub(super) was_immediate: bool,
}

#[derive(Clone)]
pub(super) struct Log {
    pub(super) period: Period,
    pub(super) calls: Vec<Call>,
    /// When each can have been run.
    pub(super) resets: Vec<Range<u64>>,
    /// When an instance was cut off or paused. A crash has no end.
    pub(super) faults: Vec<Range<u64>>,
    /// What Redis held once all was calm, and when that was.
    pub(super) balance: u64,
    pub(super) ended: u64,
}

pub(super) fn judge(log: &Log) -> Result<(), String> {
    for call in &log.calls {
        match call.answer {
            Answer::Admitted => log.check_cap(call)?,
            Answer::Refused => log.check_refusal(call)?,
            Answer::Undone => {}
        }
    }
    let least: u64 = log.surely_counted(log.ended).map(|call| call.cost).sum();
    let (least, most) =
        (least.saturating_sub(log.stray_refunds(log.ended)), log.most_in_use(log.ended..log.ended));
    ensure((least..=most).contains(&log.balance), || {
        format!("a balance of {}, not {least} to {most}", log.balance)
    })
}

impl Log {
    /// No window holds more than its largest count, and a lowered count binds after one prefetch.
    fn check_cap(&self, last: &Call) -> Result<(), String> {
        let earlier =
            || self.surely_counted(last.decided).filter(|call| call.decided <= last.decided);
        let slack = self.stray_refunds(last.decided);
        let units: u64 = earlier().map(|call| call.cost).sum();
        let count = earlier().map(|call| call.count).fold(last.count, u64::max);
        ensure(units <= count + slack, || format!("{units} of {count} by {last:?}"))?;
        let old: u64 = earlier()
            .filter(|call| call.decided + PREFETCH < last.sent)
            .map(|call| call.cost)
            .sum();
        ensure(old + last.cost <= last.count + slack, || {
            format!("{old} were used long before {last:?}")
        })
    }

    /// Units that are only prefetched explain no refusal, unless their instance could not return them.
    fn check_refusal(&self, refused: &Call) -> Result<(), String> {
        let most = self.most_in_use(refused.sent.saturating_sub(MEMORY)..refused.decided);
        ensure(most + refused.cost > refused.count, || {
            format!("only {most} were used before {refused:?}")
        })
    }

    /// The admitted calls that have neither expired nor been reset by this time.
    fn surely_counted(&self, time: u64) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| {
            let may_be_reset =
                |reset: &Range<u64>| reset.start <= time && call.sent <= reset.end + PREFETCH;
            let is_current = match self.period {
                Period::Sliding(window) => call.sent + window > time,
                Period::CalendarHour => hour(call.sent) == hour(time),
            };
            call.answer == Answer::Admitted && is_current && !self.resets.iter().any(may_be_reset)
        })
    }

    /// A refund of a charge from before a reset can meet later charges.
    fn stray_refunds(&self, time: u64) -> u64 {
        let spans_a_reset = |call: &&Call| {
            let is_spanned = |reset: &Range<u64>| {
                reset.start <= time.min(self.delivered(call)) && call.sent <= reset.end + PREFETCH
            };
            call.answer == Answer::Undone && self.resets.iter().any(is_spanned)
        };
        self.calls.iter().filter(spans_a_reset).map(|call| call.cost).sum()
    }

    /// What can have been counted at some time in `during`.
    fn most_in_use(&self, during: Range<u64>) -> u64 {
        let may_count = |call: &&Call| {
            let is_current = match self.period {
                Period::Sliding(window) => call.decided + window + window / 100 >= during.start,
                Period::CalendarHour => hour(call.decided) >= hour(during.start),
            };
            call.sent <= during.end
                && match call.answer {
                    Answer::Admitted => is_current,
                    Answer::Undone => self.delivered(call) >= during.start,
                    Answer::Refused => false,
                }
        };
        let is_recent =
            |fault: &&Range<u64>| fault.start <= during.end && fault.end + RECOVERY >= during.start;
        let faults = self.faults.iter().filter(is_recent).count() as u64;
        self.calls.iter().filter(may_count).map(|call| call.cost).sum::<u64>()
            + faults * LARGEST_COUNT / 8
    }

    /// By when Redis must have what the call left owing.
    fn delivered(&self, call: &Call) -> u64 {
        let due = call.ended + DELIVERY;
        let delays = |fault: &&Range<u64>| {
            fault.start <= due + RECOVERY && fault.end + RECOVERY >= call.sent
        };
        self.faults.iter().filter(delays).map(|fault| fault.end + RECOVERY).fold(due, u64::max)
    }
}

fn hour(time: u64) -> u64 {
    (time + OFFSET) / HOUR
}
