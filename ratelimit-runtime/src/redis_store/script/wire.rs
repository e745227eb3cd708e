//! Packs checks into a call of `call.lua`, which describes its arguments.

use redis::Cmd;
use smallvec::SmallVec;

use super::{ClockSource, KeyName, Prefix};
use crate::algorithm::{
    Action, Algorithm, Ban, CounterKey, Op, Period, Prefetch, Receipt, Terms, Ticket, steps,
};
use crate::quantity::{Micros, Moment};
use crate::redis_store::record::Record;

const HEAD_SIZE: usize = 17;
const RUN_SIZE: usize = 4 + 9 * size_of::<f64>();
/// How far Redis's clock can be behind a call's deadline.
const CLOCK_MARGIN: Micros = Micros(10 * 60 * Micros::SECOND.0);

/// All of a call but its ops.
#[derive(Clone, Copy)]
pub(crate) struct Envelope<'a> {
    pub(crate) prefix: &'a Prefix,
    pub(crate) clock: ClockSource,
    /// The script's text, if Redis may not have it.
    pub(crate) source: Option<&'a str>,
    pub(crate) record: Option<Record>,
    /// When the call is too late, on Redis's clock.
    pub(crate) not_after: Moment,
}

/// A counter, and which of its other keys any step needs.
struct Keys<'a> {
    counter: &'a CounterKey,
    details: bool,
    third: Option<KeyName<'a>>,
}

/// The steps of a call, packed.
#[derive(Default)]
struct Steps<'a> {
    counters: SmallVec<[Keys<'a>; 4]>,
    /// For each step, the number of its counter.
    numbers: SmallVec<[u8; 16]>,
    runs: SmallVec<[u8; HEAD_SIZE + RUN_SIZE]>,
    record_ttl: Micros,
}

impl<'a> Steps<'a> {
    fn pack(checks: impl ExactSizeIterator<Item = &'a [Op]>, envelope: &Envelope) -> Self {
        let Envelope { record, not_after, .. } = envelope;
        let mut packed = Self::default();
        let mut numbers = foldhash::HashMap::default();
        numbers.reserve(checks.len());
        let mut last_run = None;
        // Where the length of the last run is.
        let mut length_at = 0;
        for (index, (op, action, is_reported)) in checks.flat_map(|ops| steps(ops).enumerate()) {
            let number = *numbers.entry(op.key.id).or_insert_with(|| {
                packed.counters.push(Keys { counter: &op.key, details: false, third: None });
                packed.counters.len()
            });
            let keys = &mut packed.counters[number - 1];
            keys.details |= op.needs_details();
            if op.needs_third_key() {
                let name =
                    if op.terms.thresholds.is_set() { KeyName::Told } else { KeyName::Prefetches };
                keys.third = Some(name(&op.key));
            }
            packed.numbers.push(key_number(number));

            let run = (index == 0, is_reported, action, &op.terms);
            match packed.runs.get_mut(length_at) {
                Some(length) if last_run == Some(run) && *length < u8::MAX => *length += 1,
                _ => {
                    length_at = packed.runs.len();
                    packed.start_run(index == 0, is_reported, action, &op.terms);
                    packed.add_period(&op.terms, *not_after);
                    packed.add_ban_steps(op.terms.ban);
                    packed.add_thresholds(&op.terms);
                    let ttl = record.map_or(Micros::ZERO, |record| record.ttl_for(op));
                    packed.record_ttl = packed.record_ttl.max(ttl);
                    last_run = Some(run);
                }
            }
        }
        packed
    }

    fn start_run(&mut self, starts_check: bool, is_reported: bool, action: Action, terms: &Terms) {
        let has_period = !matches!(terms.period, Period::Declared);
        let flags = [
            starts_check,
            is_reported,
            terms.shadow,
            terms.hold,
            has_period,
            terms.ban.grows(),
            terms.thresholds.is_set(),
        ];
        let flags = flags.iter().rfold(0, |bits, &flag| bits << 1 | u8::from(flag));
        let none = Receipt::default();
        let ban_or_pause =
            if let Action::Pause(length) = action { length } else { terms.ban.after(0) };
        let old = if let Action::Renew(old) = action { old } else { Prefetch::default() };
        let (action, receipt) = match action {
            Action::Peek => (0, none),
            Action::Test => (1, none),
            Action::Charge => (2, none),
            Action::Force => (3, none),
            Action::Refund(receipt) => (4, receipt),
            Action::Undo(receipt) => (5, receipt),
            Action::Keep(receipt) => (6, receipt),
            Action::Unban => (7, none),
            Action::Reset => (8, none),
            Action::Forgive(receipt) => (9, receipt),
            Action::Pause(_) => (10, none),
            Action::Renew(old) => (11, old.receipt),
            Action::PeekPrefetched => (12, none),
            Action::Backfill(expiry) => (13, Receipt { expiry, ..none }),
            Action::Tell => (14, none),
            Action::Turn(step, Ticket { id, waited }) => {
                (15 + step as u8, Receipt { charged: Moment(id), expiry: Moment(waited.0) })
            }
        };
        let algorithm = match terms.algorithm {
            Algorithm::Sliding | Algorithm::Concurrent => 0,
            Algorithm::Fixed => 1,
            Algorithm::TokenBucket => 2,
        };
        self.runs.extend_from_slice(&[1, flags, action, algorithm]);
        let Terms { window, count, capacity, cost, .. } = terms;
        let Receipt { charged, expiry } = receipt;
        for number in [
            window.0,
            capacity.0,
            cost.0,
            count.0,
            ban_or_pause.0,
            charged.0,
            expiry.0,
            old.taken.0,
            old.unspent.0,
        ] {
            self.runs.extend_from_slice(&double(number));
        }
    }

    fn add_ban_steps(&mut self, ban: Ban) {
        if ban.grows() {
            self.runs.push(u8::try_from(ban.steps().len()).expect("the macros allow few steps"));
            self.runs.extend(ban.steps().iter().flat_map(|step| double(step.0)));
        }
    }

    fn add_thresholds(&mut self, terms: &Terms) {
        if terms.thresholds.is_set() {
            self.runs.extend_from_slice(&double(terms.included().0));
            self.runs.extend(terms.thresholds.percents().chain([0]));
        }
    }

    /// The script has no calendar, so it gets each end that can be next when it runs, and picks one
    /// by Redis's clock. There are four at most: a quota's start and end, and then two of a calendar.
    fn add_period(&mut self, terms: &Terms, not_after: Moment) {
        let declared_window = match terms.period {
            Period::Declared => return,
            Period::Variable { declared } => declared,
            _ => terms.window,
        };
        self.runs.extend_from_slice(&double(declared_window.0));
        self.runs.extend_from_slice(&double(terms.period.lapses().unwrap_or_default().0));
        let mut end = terms.period.end(not_after - CLOCK_MARGIN);
        for _ in 0..4 {
            self.runs.extend_from_slice(&double(end.unwrap_or_default().0));
            end = end.filter(|&end| end <= not_after).and_then(|end| terms.period.end(end));
        }
    }
}

/// One script call for all of `checks`, which may have 253 keys between them.
pub(crate) fn call<'a>(checks: impl ExactSizeIterator<Item = &'a [Op]>, envelope: Envelope) -> Cmd {
    let Envelope { prefix, clock, source, record, not_after } = envelope;
    let Steps { counters, numbers, mut runs, record_ttl } = Steps::pack(checks, &envelope);

    let mut keys: SmallVec<[_; 4]> =
        counters.iter().map(|keys| KeyName::Counter(keys.counter)).collect();
    let mut add_key = |name| {
        keys.push(name);
        key_number(keys.len())
    };
    let mut details_keys = SmallVec::<[u8; 16]>::new();
    let mut third_keys = SmallVec::<[u8; 16]>::new();
    for &Keys { counter, details, third } in &counters {
        details_keys.push(if details { add_key(KeyName::Details(counter)) } else { 0 });
        third_keys.push(third.map_or(0, &mut add_key));
    }
    let record_key = record.map_or(0, |record| add_key(record.place.key()));
    if clock == ClockSource::Ttl {
        keys.push(KeyName::Clock(
            record.map_or(counters[0].counter.tag, |record| record.place.tag),
        ));
    }

    let mut head = [0; HEAD_SIZE];
    head[..8].copy_from_slice(&record.map_or([0; 8], |record| record.call_id));
    head[8..16].copy_from_slice(&double(not_after.0));
    head[16] = record_key;
    runs.insert_from_slice(0, &head);

    let mut call = Cmd::with_capacity(keys.len() + 8, 64 * (keys.len() + 2) + runs.len());
    match source {
        None => call.arg("EVALSHA").arg(&clock.scripts().call_hash),
        Some(source) => call.arg("EVAL").arg(source),
    };
    write_keys(&keys, prefix, &mut call);
    call.arg(&runs[..]).arg(milliseconds(record_ttl));
    // Each of these is left out unless it or a later one tells something.
    let optional = [
        (&numbers, numbers.len() > counters.len()),
        (&details_keys, counters.iter().any(|keys| keys.details)),
        (&third_keys, counters.iter().any(|keys| keys.third.is_some())),
    ];
    let needed = optional.iter().rposition(|&(_, tells)| tells).map_or(0, |last| last + 1);
    for (bytes, _) in &optional[..needed] {
        call.arg(&bytes[..]);
    }
    call
}

pub(crate) fn write_keys(keys: &[KeyName], prefix: &Prefix, call: &mut Cmd) {
    call.arg(keys.len());
    let mut name = Vec::with_capacity(64);
    for key in keys {
        name.clear();
        prefix.write_key(*key, &mut name);
        call.arg(&name[..]);
    }
}

fn key_number(number: usize) -> u8 {
    u8::try_from(number).expect("a batch and a stack are short enough")
}

/// Rounded up, with a margin for the clock that Redis expires keys by.
pub(super) fn milliseconds(time: Micros) -> u64 {
    time.0 / 1000 + 2
}

#[allow(clippy::cast_precision_loss, reason = "all quantities are below 2^53")]
fn double(number: u64) -> [u8; 8] {
    (number as f64).to_le_bytes()
}
