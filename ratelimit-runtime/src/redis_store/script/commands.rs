//! Calls of the smaller scripts: inquiries, deletions, documents, reports and the list of bans.

use redis::{Cmd, Value};

use super::sources::INQUIRY;
use super::wire::{milliseconds, write_keys};
use super::{COMMON_TAG, ClockSource, Envelope, KeyName, Prefix};
use crate::algorithm::CounterKey;
use crate::quantity::{Micros, Moment};
use crate::redis_store::record::{Record, RecordKey};
use crate::store::{BAN_PAGES, Exchange, PageSwap, Revision, Snapshot};

/// A proxy sends a script to the shard of its first key, so it needs the call's as `beside`.
pub(crate) fn inquiry(
    record: &Record,
    beside: Option<&CounterKey>,
    void_for: Micros,
    prefix: &Prefix,
) -> Cmd {
    let keys: Vec<_> =
        beside.map(KeyName::Counter).into_iter().chain([record.place.key()]).collect();
    let mut call = redis::cmd("EVAL");
    write_keys(&keys, prefix, call.arg(INQUIRY));
    call.arg(&record.call_id[..]).arg(milliseconds(void_for));
    call
}

pub(crate) fn deletion(record: &RecordKey, prefix: &Prefix) -> Cmd {
    let keys: Vec<_> = record.beside.iter().map(KeyName::Counter).chain([record.key()]).collect();
    let mut call = redis::cmd("EVAL");
    write_keys(&keys, prefix, call.arg("return redis.call('DEL', KEYS[#KEYS])"));
    call
}

pub(crate) fn exchange(exchange: &Exchange, envelope: Envelope) -> Cmd {
    let scripts = envelope.clock.scripts();
    let (script, mut keys) = match exchange {
        Exchange::Documents { .. } => {
            (&scripts.document, vec![KeyName::Document, KeyName::SecondDocument])
        }
        Exchange::Publish(_) | Exchange::Gather => {
            (&scripts.reports, (0..=u8::MAX).map(KeyName::Report).collect())
        }
        Exchange::ReadBans => (&scripts.ban_pages, (0..BAN_PAGES).map(KeyName::BanPage).collect()),
        Exchange::SwapBans(swaps) => {
            (&scripts.ban_pages, swaps.iter().map(|swap| KeyName::BanPage(swap.number)).collect())
        }
    };
    if envelope.clock == ClockSource::Ttl {
        keys.push(KeyName::Clock(COMMON_TAG));
    }
    let mut call = redis::cmd("EVAL");
    write_keys(&keys, envelope.prefix, call.arg(script));
    match exchange {
        Exchange::Documents { known: [first, second], replacements } => {
            call.arg(&first.0).arg(&second.0).arg(envelope.not_after.0);
            for document in replacements.iter().flatten() {
                call.arg(document);
            }
        }
        Exchange::Publish(report) => {
            call.arg(report);
        }
        Exchange::Gather => {}
        Exchange::ReadBans => {
            let impossible_revision = [b'-'; Revision::LENGTH + 1];
            for _ in 0..BAN_PAGES {
                call.arg(&impossible_revision[..]).arg("").arg("");
            }
        }
        Exchange::SwapBans(swaps) => {
            for PageSwap { known, page, lasts, .. } in swaps {
                call.arg(&known.0).arg(page).arg(milliseconds(*lasts));
            }
        }
    }
    call
}

pub(crate) fn snapshot(reply: Value) -> Option<Snapshot> {
    let mut items = reply.into_sequence().ok()?.into_iter();
    let now = Moment(redis::from_redis_value(items.next()?).ok()?);
    Some(Snapshot {
        now,
        values: items.map(redis::from_redis_value).collect::<Result<_, _>>().ok()?,
    })
}
