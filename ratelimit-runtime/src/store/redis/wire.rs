//! The names of keys, and the packed arguments and replies of `algorithm/counter.lua`.

use std::collections::HashMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use redis::{Cmd, Script, Value};

use crate::algorithm::{
    Action, Algorithm, CounterKey, Op, Reading, SCRIPT, Tag, Terms, Verdict, steps,
};
use crate::error::Error;
use crate::quantity::{Micros, Moment, Units};
use crate::store::{Exchange, Snapshot};

/// Changes whenever keys or values change in a way that an older release could not read.
const FORMAT_VERSION: u8 = 1;
pub(super) const DOCUMENT_TAG: Tag = Tag([0, 0]);

const RUN_SIZE: usize = 4 + 6 * size_of::<f64>();

/// What every key starts with, format version included.
pub(crate) struct Prefix(String);

impl Prefix {
    pub(crate) fn new(prefix: &str) -> Result<Self, Error> {
        // A brace would become the hash tag, and put every key on one node of a cluster.
        if prefix.is_empty() || prefix.len() > 64 || prefix.contains(['{', '}']) {
            let message = format!("`prefix` must be 1 to 64 bytes without braces, not {prefix:?}");
            return Err(Error::invalid(message));
        }
        Ok(Self(format!("{}:{FORMAT_VERSION}:", prefix.strip_suffix(':').unwrap_or(prefix))))
    }

    /// 120 bits of the id keep the key of an unnamed limit inside a 32-byte allocation.
    fn write_key(&self, key: &CounterKey, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0.as_bytes());
        if let Some(name) = key.name {
            out.extend_from_slice(name.as_bytes());
            out.push(b':');
        }
        out.extend_from_slice(&hash_tag(key.tag));
        out.extend_from_slice(&base64::<20>(&key.id.bytes()[1..]));
    }
}

pub(super) fn hash_tag(tag: Tag) -> [u8; 5] {
    let [a, b, c] = base64(&tag.0);
    [b'{', a, b, c, b'}']
}

fn base64<const LENGTH: usize>(bytes: &[u8]) -> [u8; LENGTH] {
    let mut text = [0; LENGTH];
    let written = URL_SAFE_NO_PAD.encode_slice(bytes, &mut text);
    debug_assert_eq!(written, Ok(LENGTH));
    text
}

/// How a call names its script.
#[derive(Clone, Copy)]
pub(crate) enum Code<'a> {
    Loaded,
    /// Sends this text, which Redis then keeps.
    Source(&'a str),
}

/// One script call for all of `checks`, which may have 255 different keys between them.
pub(crate) fn call<'a>(
    checks: impl ExactSizeIterator<Item = &'a [Op]>,
    prefix: &Prefix,
    code: Code,
) -> Cmd {
    static LOADED: LazyLock<Script> = LazyLock::new(|| Script::new(SCRIPT));
    let size = checks.len();
    let mut numbers =
        HashMap::with_capacity_and_hasher(size, foldhash::fast::RandomState::default());
    let mut keys: Vec<&CounterKey> = Vec::with_capacity(size);
    let (mut packed_steps, mut runs) = (Vec::with_capacity(size), Vec::with_capacity(RUN_SIZE));
    let mut last = None;
    for check in checks {
        for (index, (op, action, reported)) in steps(check).enumerate() {
            packed_steps.push(*numbers.entry(op.key.id).or_insert_with(|| {
                keys.push(&op.key);
                u8::try_from(keys.len()).expect("a flight and a stack are short enough")
            }));
            let run = (index == 0, reported, action, &op.terms);
            match runs.last_chunk_mut::<RUN_SIZE>() {
                Some([length, ..]) if last == Some(run) && *length < u8::MAX => *length += 1,
                _ => {
                    let flags = [index == 0, reported, op.terms.shadow, op.terms.provisional];
                    runs.extend([
                        1,
                        flags.iter().rfold(0, |bits, &flag| bits << 1 | u8::from(flag)),
                    ]);
                    pack_terms(action, &op.terms, &mut runs);
                    last = Some(run);
                }
            }
        }
    }

    let mut call = Cmd::with_capacity(keys.len() + 5, 64 * (keys.len() + 2) + runs.len());
    match code {
        Code::Loaded => call.arg("EVALSHA").arg(LOADED.get_hash()),
        Code::Source(source) => call.arg("EVAL").arg(source),
    };
    call.arg(keys.len());
    let mut name = Vec::with_capacity(64);
    for key in &keys {
        name.clear();
        prefix.write_key(key, &mut name);
        call.arg(&name[..]);
    }
    call.arg(&runs[..]);
    if packed_steps.len() > keys.len() {
        call.arg(&packed_steps[..]);
    }
    call
}

#[allow(clippy::cast_precision_loss, reason = "all quantities are below 2^53")]
fn pack_terms(action: Action, terms: &Terms, out: &mut Vec<u8>) {
    let (action, receipt) = match action {
        Action::Peek => (0, 0),
        Action::Test => (1, 0),
        Action::Charge => (2, 0),
        Action::Force => (3, 0),
        Action::Refund(expiry) => (4, expiry.0),
        Action::Confirm => (5, 0),
        Action::Unban => (6, 0),
        Action::Reset => (7, 0),
    };
    let algorithm = match terms.algorithm {
        Algorithm::Sliding | Algorithm::Concurrent => 0,
        Algorithm::Fixed => 1,
        Algorithm::TokenBucket => 2,
    };
    out.extend([action, algorithm]);
    let Terms { window, count, capacity, cost, ban, .. } = terms;
    for number in [window.0, count.0, capacity.0, cost.0, ban.0, receipt] {
        out.extend((number as f64).to_le_bytes());
    }
}

/// One reading for each op of the call, in order.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "whole numbers")]
pub(crate) fn readings(reply: &[u8]) -> impl Iterator<Item = Reading> {
    let mut numbers = reply.as_chunks().0.iter().map(|bytes| f64::from_le_bytes(*bytes) as i64);
    let (mut wait, mut extra) = (0, 0);
    std::iter::from_fn(move || {
        let mut used = numbers.next()?;
        if used < 0 {
            (wait, extra, used) = (numbers.next()?, numbers.next()? as u64, numbers.next()?);
        }
        let (verdict, banned, expiry) = match wait {
            0 => (Verdict::Fits, 0, extra),
            ..0 => (Verdict::Never, extra, 0),
            _ => (Verdict::Wait(Micros(wait as u64)), extra, 0),
        };
        let (used, reset) = (Units(used as u64), Micros(numbers.next()? as u64));
        Some(Reading { verdict, used, reset, banned: Micros(banned), expiry: Moment(expiry) })
    })
}

pub(super) fn exchange(exchange: &Exchange, prefix: &Prefix) -> Cmd {
    let key = [prefix.0.as_bytes(), &hash_tag(DOCUMENT_TAG), b"overrides"].concat();
    let mut call = redis::cmd("EVAL");
    call.arg(include_str!("document.lua")).arg(1).arg(key);
    call.arg(&exchange.known.0).arg(&exchange.replacement);
    call
}

pub(super) fn snapshot(reply: Value) -> Option<Snapshot> {
    let (seconds, micros, document): (u64, u64, _) = redis::from_redis_value(reply).ok()?;
    Some(Snapshot {
        now: Moment(seconds.checked_mul(Micros::SECOND.0)?) + Micros(micros),
        document,
    })
}
