//! Remembers refusals for a moment, so that a flood costs the shared store almost nothing.

use std::sync::atomic::{AtomicU64, Ordering};

use quick_cache::sync::Cache;

use crate::algorithm::{Check, Op, Reading, Readings, Verdict};
use crate::quantity::{Micros, Moment};

/// Also how long a reset or a new override elsewhere can go unnoticed here.
const LONGEST: Micros = Micros::SECOND;
const CAPACITY: usize = 20_000;

#[derive(Clone)]
struct Refusal {
    readings: Readings,
    heard: Moment,
    until: Moment,
}

pub(super) struct Refusals {
    /// By the whole check: a smaller cost or a larger quota may well fit.
    checks: Cache<Check, Refusal>,
    /// When the last one lapses. While nobody is being refused, this spares the lookup.
    until: AtomicU64,
}

impl Refusals {
    pub(super) fn new() -> Self {
        Self { checks: Cache::new(CAPACITY), until: AtomicU64::new(0) }
    }

    pub(super) fn recall(&self, check: &[Op], now: Moment) -> Option<Readings> {
        if Moment(self.until.load(Ordering::Relaxed)) <= now {
            return None;
        }
        let Refusal { mut readings, heard, .. } =
            self.checks.get(check).filter(|r| r.until > now)?;
        let passed = now.since(heard);
        for reading in &mut readings {
            reading.reset -= passed;
            reading.banned -= passed;
            if let Verdict::Wait(wait) = &mut reading.verdict {
                *wait -= passed;
            }
        }
        Some(readings)
    }

    /// The store decided at some time between `asked` and `heard`. Waits count from the latest
    /// that can have been, and the memory lapses by the earliest.
    pub(super) fn note(&self, check: &[Op], readings: &[Reading], asked: Moment, heard: Moment) {
        let blocking = check.iter().zip(readings).filter(|(op, reading)| op.is_blocked_by(reading));
        let lasts = match blocking.map(|(_, reading)| reading.verdict).max() {
            None | Some(Verdict::Fits) => return,
            Some(Verdict::Wait(wait)) => wait.min(LONGEST),
            Some(Verdict::Never) => LONGEST,
        };
        let until = asked + lasts;
        if until > heard {
            self.checks.insert(check.into(), Refusal { readings: readings.into(), heard, until });
            self.until.fetch_max(until.0, Ordering::Relaxed);
        }
    }

    pub(super) fn forget_all(&self) {
        self.checks.clear();
    }
}
