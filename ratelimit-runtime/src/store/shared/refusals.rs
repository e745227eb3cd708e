//! Remembers refusals for a moment, so that a flood costs the shared store almost nothing.

use std::sync::atomic::{AtomicU64, Ordering};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::algorithm::{Algorithm, CounterKey, Op, Ops, Reading, Readings, Verdict};
use crate::quantity::{Micros, Moment};

/// Also how long a refund, a reset or a new override elsewhere can go unnoticed here.
const LONGEST: Micros = Micros::SECOND;
/// Lapsed refusals stay until they are pushed out, so a larger cache would only fill with those.
const MAX_OPS: usize = 50_000;
/// Counters share this many counts of their changes.
const STRIPES: usize = 4096;

/// When a check was asked, and how often this instance had then given its counters room back.
#[derive(Clone, Copy)]
pub(super) struct Asked {
    pub(super) at: Moment,
    refunds: u64,
}

#[derive(Clone)]
struct Remembered {
    readings: Readings,
    heard: Moment,
    until: Moment,
    refunds: u64,
}

#[derive(Clone)]
struct ByOps;

impl Weighter<Ops, Remembered> for ByOps {
    fn weight(&self, check: &Ops, _: &Remembered) -> u64 {
        check.len() as u64
    }
}

pub(crate) struct Refusals {
    /// By the whole check: a smaller cost or a larger quota may well fit.
    checks: Cache<Ops, Remembered, ByOps>,
    /// When the last one lapses. While nobody is being refused, this spares the lookup.
    until: AtomicU64,
    refunds: Box<[AtomicU64]>,
}

impl Refusals {
    pub(super) fn new(bytes: usize) -> Self {
        // The cache also remembers keys that it has evicted, and grows by doubling.
        let ops = (bytes / (2 * size_of::<(Ops, Remembered)>())).clamp(64, MAX_OPS);
        Self {
            checks: Cache::with_weighter(ops, ops as u64, ByOps),
            until: AtomicU64::new(0),
            refunds: (0..STRIPES).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    pub(super) fn ask(&self, check: &[Op], now: Moment) -> Asked {
        let refunds = check.iter().map(|op| self.refunds_of(&op.key).load(Ordering::Relaxed));
        Asked { at: now, refunds: refunds.sum() }
    }

    pub(super) fn recall(&self, check: &[Op], asked: Asked) -> Option<Readings> {
        let now = asked.at;
        if Moment(self.until.load(Ordering::Relaxed)) <= now {
            return None;
        }
        let is_current =
            |refusal: &Remembered| refusal.until > now && refusal.refunds == asked.refunds;
        let Remembered { mut readings, heard, .. } = self.checks.get(check).filter(is_current)?;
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
    pub(super) fn note(&self, check: &[Op], readings: &[Reading], asked: Asked, heard: Moment) {
        let firm = check.iter().zip(readings).filter(|(op, reading)| is_firm_refusal(op, reading));
        let lasts = match firm.map(|(_, reading)| reading.verdict).max() {
            None | Some(Verdict::Fits) => return,
            Some(Verdict::Wait(wait)) => wait.min(LONGEST),
            Some(Verdict::Never) => LONGEST,
        };
        let until = asked.at + lasts;
        if until > heard {
            let refusal =
                Remembered { readings: readings.into(), heard, until, refunds: asked.refunds };
            self.checks.insert(check.into(), refusal);
            self.until.fetch_max(until.0, Ordering::Relaxed);
        }
    }

    /// Forgets every refusal that this counter has a part in, also one that is still on its way.
    pub(crate) fn forget(&self, key: &CounterKey) {
        self.refunds_of(key).fetch_add(1, Ordering::Relaxed);
    }

    fn refunds_of(&self, key: &CounterKey) -> &AtomicU64 {
        &self.refunds[key.stripe(STRIPES)]
    }
}

/// Whether this is a refusal that would stand even if all holds were refunded.
fn is_firm_refusal(op: &Op, reading: &Reading) -> bool {
    if !op.is_blocked_by(reading) {
        return false;
    }
    let terms = &op.terms;
    // Every slot is a hold.
    let held = if terms.algorithm == Algorithm::Concurrent { reading.used } else { reading.held };
    reading.verdict == Verdict::Never
        || reading.banned > Micros::ZERO
        || reading.used - held + terms.cost > terms.capacity
}
