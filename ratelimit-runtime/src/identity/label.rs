//! A client in words, for the app's own hook and for the lists of top clients.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::StoredClient;
use crate::limit::Source;

/// A longer value is cut, since its client may have chosen it.
const MAX_BYTES: usize = 128;

/// One part for each value that identifies the client.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Label(pub(crate) SmallVec<[Part; 1]>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    Address(IpNet),
    Caller(Box<str>),
    Tenant(Box<str>),
    Text(Box<str>),
    /// A value that may be a secret.
    Hidden,
}

impl Part {
    /// `source` is `None` for a value of `key_by`. `is_shown` is the limit's `show_key`.
    pub(super) fn of(source: Option<Source>, value: &[u8], is_shown: bool) -> Self {
        let value = value.trim_ascii();
        let text = || String::from_utf8_lossy(&value[..value.len().min(MAX_BYTES)]).into();
        match source {
            // Cut short, it would name someone else.
            Some(Source::ApiKey | Source::User) if value.len() <= MAX_BYTES => Self::Caller(text()),
            Some(Source::Tenant) if value.len() <= MAX_BYTES => Self::Tenant(text()),
            _ if is_shown || source.is_some_and(|source| !source.is_chosen_by_the_client()) => {
                Self::Text(text())
            }
            _ => Self::Hidden,
        }
    }
}

impl Label {
    /// The hidden parts are one piece, the start of the client's hash.
    pub(crate) fn text(&self, client: StoredClient) -> String {
        let shown = self.0.iter().filter_map(|part| match part {
            Part::Address(range) => Some(spell(*range)),
            Part::Caller(text) | Part::Tenant(text) | Part::Text(text) => Some(text.to_string()),
            Part::Hidden => None,
        });
        let mut pieces: Vec<String> = shown.collect();
        if self.0.contains(&Part::Hidden) {
            pieces.push(format!("#{:.8}", String::from(client.0)));
        }
        if pieces.is_empty() { "everyone".to_owned() } else { pieces.join(" + ") }
    }
}

/// A single address has no prefix length.
pub(crate) fn spell(range: IpNet) -> String {
    if range.prefix_len() == range.max_prefix_len() {
        range.addr().to_string()
    } else {
        range.to_string()
    }
}
