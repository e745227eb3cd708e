//! What an operator has typed into the search box, and whom the app takes it for.

use futures_util::future::{join, join_all};
use ipnet::IpNet;

use crate::error::Error;
use crate::identity::{
    Caller, Client, Identities, Key, StoredClient, ToKey, address, is_hidden_name, range,
};

const MAX_BYTES: usize = 4096;
/// As many as a key can have.
const MAX_TERMS: usize = 8;

pub(super) struct Query {
    pub(super) terms: Vec<Term>,
    /// The app's `find_caller` or its verifier gave no answer.
    pub(super) has_failed_lookup: bool,
}

/// One of the values that a name joins with ` + `.
pub(super) struct Term {
    /// For an API key, this is its caller's id.
    pub(super) text: String,
    pub(super) range: Option<IpNet>,
    /// For a tenant, its id is blank.
    pub(super) caller: Option<Caller>,
    pub(super) was_api_key: bool,
    /// As the list of bans has a hidden value.
    hash: StoredClient,
}

impl Query {
    pub(super) async fn read(text: &str, identities: &Identities) -> Result<Self, Error> {
        let texts: Vec<String> = match unwrap(text) {
            "" => return Err(Error::invalid("type an address, an id, an email or a row's name")),
            everyone if everyone.eq_ignore_ascii_case("everyone") => Vec::new(),
            text => split(text),
        };
        if text.len() > MAX_BYTES || texts.len() > MAX_TERMS {
            return Err(Error::invalid(format!(
                "a search has {MAX_BYTES} bytes and {MAX_TERMS} values at most"
            )));
        }
        let read = join_all(texts.iter().map(|text| Term::read(unwrap(text), identities))).await;
        let has_failed_lookup = read.iter().any(|(_, has_failed)| *has_failed);
        Ok(Self { terms: read.into_iter().map(|(term, _)| term).collect(), has_failed_lookup })
    }

    pub(super) fn callers(&self) -> impl Iterator<Item = &Caller> {
        self.terms.iter().filter_map(|term| term.caller.as_ref())
    }

    pub(super) fn has_hidden_name(&self) -> bool {
        self.terms.iter().any(|term| is_hidden_name(&term.text))
    }

    /// The keys that it can stand for: with callers and as plain text, and in either order.
    pub(super) fn keys(&self) -> Vec<Key> {
        let with_caller =
            |term: &Term| term.caller.as_ref().map_or_else(|| term.text.to_key(), Caller::to_key);
        let as_text = |term: &Term| term.text.to_key();
        let spellings: [Vec<Key>; 2] = [
            self.terms.iter().map(with_caller).collect(),
            self.terms.iter().map(as_text).collect(),
        ];
        let both_orders = |keys: Vec<Key>| {
            [
                keys.iter().cloned().fold(Key::default(), Key::and),
                keys.into_iter().rev().fold(Key::default(), Key::and),
            ]
        };
        spellings.into_iter().flat_map(both_orders).collect()
    }

    /// Whether each term is part of a client that a list calls `name`, or one of its `hidden` values.
    pub(super) fn matches(&self, name: &str, hidden: &[StoredClient]) -> bool {
        let is_part = |term: &Term| {
            hidden.contains(&term.hash) || name.split(" + ").any(|part| term.is(part))
        };
        !self.terms.is_empty() && self.terms.iter().all(is_part)
    }
}

impl Term {
    /// With whether a lookup failed.
    async fn read(text: &str, identities: &Identities) -> (Self, bool) {
        let range = range(text).or_else(|| address(text).map(IpNet::from));
        let (found, holder) = match range {
            None if !is_hidden_name(text) => {
                join(identities.find_caller(text), identities.holder_of(text)).await
            }
            _ => (Ok(None), Ok(None)),
        };
        let has_failed = found.is_err() || holder.is_err();
        // A member of a tenant tells its plan and quotas, and nothing of its other members.
        let without_member = |caller: Caller| {
            let is_tenant = caller.id() != text && caller.tenant_id() == Some(text);
            if is_tenant {
                Caller { id: String::new(), attributes: Vec::new(), ..caller }
            } else {
                caller
            }
        };
        let found = found.unwrap_or(None).map(without_member);
        let holder = holder.unwrap_or(None).filter(|_| found.is_none());
        let text = holder.as_ref().map_or(text, Caller::id).to_owned();
        let hash = identities.secret.conceal(Client::default().and_chosen(&text));
        (
            Self { text, range, was_api_key: holder.is_some(), caller: found.or(holder), hash },
            has_failed,
        )
    }

    fn is(&self, part: &str) -> bool {
        let is_in_range = |ours: IpNet| range(part).is_some_and(|theirs| overlap(ours, theirs));
        let is_of_caller =
            |caller: &Caller| caller.id() == part || caller.tenant_id() == Some(part);
        self.text.to_lowercase() == part.to_lowercase()
            || self.range.is_some_and(is_in_range)
            || self.caller.as_ref().is_some_and(is_of_caller)
    }
}

pub(super) fn overlap(one: IpNet, other: IpNet) -> bool {
    one.contains(&other) || other.contains(&one)
}

/// Splits at each `+` that stands alone, since an email may have one too.
fn split(text: &str) -> Vec<String> {
    let words: Vec<&str> = text.split_whitespace().collect();
    words
        .split(|word| *word == "+")
        .filter(|words| !words.is_empty())
        .map(|words| words.join(" "))
        .collect()
}

/// Takes off what mail programs and logs put around a value.
fn unwrap(text: &str) -> &str {
    let text =
        text.trim_matches(|c: char| c.is_whitespace() || "\"'`“”,;\u{200b}\u{feff}".contains(c));
    let bracketed = text.strip_suffix('>').and_then(|text| text.rsplit_once('<'));
    let text =
        bracketed.map(|(_, inside)| inside).filter(|inside| inside.contains('@')).unwrap_or(text);
    text.strip_prefix("mailto:").unwrap_or(text)
}
