//! A client in words, for the app's own hook and for the lists of top clients.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Client, StoredClient, range};
use crate::limit::{Limit, Source};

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
    /// A value that may be a secret. If its limit bans, this has its hash, for the list of bans.
    Hidden(#[serde(skip)] Client),
}

impl Part {
    /// `source` is `None` for a value of `key_by`.
    pub(super) fn of(source: Option<Source>, value: &[u8], limit: Limit) -> Self {
        let declared = &limit.0.declared;
        let value = value.trim_ascii();
        let text = || String::from_utf8_lossy(&value[..value.len().min(MAX_BYTES)]).into();
        match source {
            // Cut short, it would name someone else.
            Some(Source::ApiKey | Source::User) if value.len() <= MAX_BYTES => Self::Caller(text()),
            Some(Source::Tenant) if value.len() <= MAX_BYTES => Self::Tenant(text()),
            _ if declared.show_key
                || source.is_some_and(|source| !source.is_chosen_by_the_client()) =>
            {
                Self::Text(text())
            }
            _ if declared.ban.is_set() => {
                Self::Hidden(Client::default().and_chosen(&String::from_utf8_lossy(value)))
            }
            _ => Self::Hidden(Client::default()),
        }
    }
}

impl Label {
    pub(crate) const NONE: &Self = {
        static NONE: Label = Label(SmallVec::new_const());
        &NONE
    };

    /// Of a client that is known by its hash, and perhaps by what a list calls it.
    pub(crate) fn of_name(name: Option<&str>) -> Self {
        let part = |text: &str| range(text).map_or_else(|| Part::Text(text.into()), Part::Address);
        match name.filter(|name| name.len() <= 4 * MAX_BYTES) {
            Some(name) => Self(name.split(" + ").map(part).collect()),
            None => Self([Part::Hidden(Client::default())].into()),
        }
    }

    /// The hidden parts are one piece, the start of the client's hash.
    pub(crate) fn text(&self, client: StoredClient) -> String {
        let shown = self.0.iter().filter_map(|part| match part {
            Part::Address(range) => Some(spell(*range)),
            Part::Caller(text) | Part::Tenant(text) | Part::Text(text) => Some(text.to_string()),
            Part::Hidden(_) => None,
        });
        let mut pieces: Vec<String> = shown.collect();
        if self.0.iter().any(|part| matches!(part, Part::Hidden(_))) {
            pieces.push(format!("#{:.8}", String::from(client.0)));
        }
        if pieces.is_empty() { "everyone".to_owned() } else { pieces.join(" + ") }
    }
}

/// Whether `text` is how a label shows its hidden parts.
#[cfg(feature = "admin")]
pub(crate) fn is_hidden_name(text: &str) -> bool {
    let digits = text.trim().strip_prefix('#');
    digits.is_some_and(|digits| {
        digits.len() == 8 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}

/// A single address has no prefix length.
pub(crate) fn spell(range: IpNet) -> String {
    if range.prefix_len() == range.max_prefix_len() {
        range.addr().to_string()
    } else {
        range.to_string()
    }
}
