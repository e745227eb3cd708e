//! The names of keys. They are part of the stored format.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::algorithm::{CounterKey, Tag};
use crate::error::Error;

/// Changes whenever keys or values change in a way that an older release could not read.
const FORMAT_VERSION: u8 = 1;
/// The tag of keys that belong to no client.
pub(crate) const COMMON_TAG: Tag = Tag([0, 0]);

#[derive(Clone, Copy)]
pub(crate) enum KeyName<'a> {
    Counter(&'a CounterKey),
    /// A counter's second key.
    Details(&'a CounterKey),
    /// The list of the units that instances have taken from a counter in advance.
    Prefetches(&'a CounterKey),
    /// The thresholds that have been told in a counter's period.
    Told(&'a CounterKey),
    /// Where a call leaves its reply: the session's id and a number.
    Record(Tag, u64, u32),
    /// Written and deleted within a script, to learn the time.
    Clock(Tag),
    Document,
    SecondDocument,
    /// One of the places for an instance's report.
    Report(u8),
    BanPage(u8),
}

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

    pub(crate) fn key(&self, name: KeyName) -> Vec<u8> {
        let mut key = Vec::new();
        self.write_key(name, &mut key);
        key
    }

    pub(super) fn write_key(&self, name: KeyName, out: &mut Vec<u8>) {
        let mut start = |label: Option<&str>, tag| {
            out.extend_from_slice(self.0.as_bytes());
            if let Some(label) = label {
                out.extend_from_slice(label.as_bytes());
                out.push(b':');
            }
            out.extend_from_slice(&hash_tag(tag));
        };
        match name {
            KeyName::Counter(key) => {
                start(key.name, key.tag);
                // 120 bits of the id keep the key of an unnamed limit inside a 32-byte allocation.
                out.extend_from_slice(&base64::<20>(&key.id.bytes()[1..]));
            }
            KeyName::Details(key) => {
                self.write_key(KeyName::Counter(key), out);
                out.extend_from_slice(b":holds");
            }
            KeyName::Prefetches(key) => {
                self.write_key(KeyName::Counter(key), out);
                out.extend_from_slice(b":prefetch");
            }
            KeyName::Told(key) => {
                self.write_key(KeyName::Counter(key), out);
                out.extend_from_slice(b":told");
            }
            KeyName::Record(tag, session, number) => {
                start(Some("call"), tag);
                let id = u128::from(session) << 32 | u128::from(number);
                out.extend_from_slice(&base64::<16>(&id.to_be_bytes()[4..]));
            }
            KeyName::Clock(tag) => start(Some("clock"), tag),
            KeyName::Report(place) => {
                start(Some("report"), COMMON_TAG);
                out.extend_from_slice(place.to_string().as_bytes());
            }
            KeyName::BanPage(number) => {
                start(Some("bans"), COMMON_TAG);
                out.extend_from_slice(number.to_string().as_bytes());
            }
            KeyName::Document => {
                start(None, COMMON_TAG);
                out.extend_from_slice(b"overrides");
            }
            KeyName::SecondDocument => {
                start(None, COMMON_TAG);
                out.extend_from_slice(b"more-overrides");
            }
        }
    }
}

pub(crate) fn hash_tag(tag: Tag) -> [u8; 5] {
    let [a, b, c] = base64(&tag.0);
    [b'{', a, b, c, b'}']
}

fn base64<const LENGTH: usize>(bytes: &[u8]) -> [u8; LENGTH] {
    let mut text = [0; LENGTH];
    let written = URL_SAFE_NO_PAD.encode_slice(bytes, &mut text);
    debug_assert_eq!(written, Ok(LENGTH));
    text
}
