//! Matches a [`Key`] to the sources of a limit.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;

use super::identify::{Fact, Facts};
use super::key::Value;
use super::{Client, Grouping, Identities, Identity, Key, Label, Part, Unidentified, forwarded};
use crate::error::Error;
use crate::limit::{Limit, Source, registry};

#[derive(Clone, Copy)]
struct KeyFacts<'a> {
    key: &'a Key,
    limit: Limit,
    grouping: Grouping,
    wants_label: bool,
}

impl Facts for KeyFacts<'_> {
    fn wants_label(&self) -> bool {
        self.wants_label
    }

    fn fact(&mut self, sources: &[Source], index: usize) -> Result<Option<Fact<'_>>, Unidentified> {
        let Some(value) = self.key.after(sources, index).first() else { return Ok(None) };
        Ok(match (sources[index], value) {
            (Source::Ip, _) => {
                value.address(|text| address(text, self.limit, self.grouping)).map(Fact::Address)
            }
            (source, Value::Caller(caller)) => Fact::of_caller(caller, source),
            (_, Value::Text(text)) => Some(Fact::Text(text.as_bytes().into())),
            (_, Value::Address(address)) => {
                Some(Fact::Text(Cow::Owned(address.to_string().into())))
            }
        })
    }
}

impl Identities {
    /// Whom a request with these values would be counted as. Values that fit no source count as a `key_by`.
    #[inline]
    pub(crate) fn of_key(&self, limit: Limit, key: &Key) -> Identity {
        self.of_any_key(KeyFacts { key, limit, grouping: self.grouping, wants_label: false })
    }

    fn of_any_key(&self, facts: KeyFacts) -> Identity {
        let KeyFacts { key, limit, wants_label, .. } = facts;
        let has_key_by = limit.0.declared.key_by.is_some();
        let mut identity =
            self.fit(facts, |rest| !(has_key_by && rest.is_empty())).unwrap_or_else(|| {
                let label = (wants_label || self.labels(limit)).then(Arc::default);
                let mut identity = Identity { label, ..Identity::default() };
                identity.set_caller(key.caller());
                identity.add(&key.values, limit, self.grouping);
                identity
            });
        if let Some(stored) = &key.stored {
            identity.client = Client(stored.client.0);
            identity.is_concealed = true;
            identity.label = identity.label.map(|_| Label::of_name(stored.name.as_deref()).into());
        }
        identity
    }

    /// As `of_key`, but always with a label, and it fails if no request can be counted as that.
    pub(crate) fn of_possible_key(&self, limit: Limit, key: &Key) -> Result<Identity, Error> {
        key.check_via(limit)?;
        let facts = KeyFacts { key, limit, grouping: self.grouping, wants_label: true };
        if takes_any_name(limit) || key.stored.is_some() {
            return Ok(self.of_any_key(facts));
        }
        let declared = &limit.0.declared;
        let by_address =
            declared.alternatives(declared.key_by.is_some()).concat().contains(&Source::Ip);
        let is_range = |value: &Value| {
            value.text().trim().parse().is_ok_and(|range| !self.grouping.is_one_client(range))
        };
        let may_be_extended = || registry::rules_of(limit).any(|rule| rule.key_by.is_some());
        let is_whole = |rest: &[Value]| match declared.key_by {
            Some(_) => rest.len() >= declared.key_by_parts,
            None => rest.is_empty() || may_be_extended(),
        };
        let mistake = if key.values.iter().any(Value::is_blank) {
            "a blank value names no client"
        } else if by_address && key.values.iter().any(is_range) {
            "a range is not one client"
        } else if let Some(identity) = self.fit(facts, is_whole) {
            return Ok(identity);
        } else {
            "no client can have that name"
        };
        let (key, forms) = (limit.key(), forms(limit));
        Err(Error::invalid(format!("{mistake}; {limit} counts by `{key}`, so name one as {forms}")))
    }

    /// By the best alternative that leaves values for a `key_by` which `accepts` will take.
    fn fit(&self, mut facts: KeyFacts, accepts: impl Fn(&[Value]) -> bool) -> Option<Identity> {
        let KeyFacts { key, limit, .. } = facts;
        let declared = &limit.0.declared;
        let rest = |sources: &[Source]| match key.after(sources, sources.len()) {
            // `global` is one budget, whoever is named.
            [_] if sources.is_empty() && declared.key_by.is_none() => &[],
            rest => rest,
        };
        let all = declared.alternatives(declared.key_by.is_some() || key.values.len() > 1);
        let named = all
            .iter()
            .copied()
            .filter(|sources| key.is_via(sources) != Some(false) && accepts(rest(sources)));
        // Text fits any other source too, so an address must try `ip` first.
        let by_address = named.clone().filter(|sources| sources.contains(&Source::Ip));

        let (mut identity, sources) =
            self.identify(limit, by_address.chain(named), &mut facts).ok()?;
        identity.add(rest(sources), limit, self.grouping);
        identity.set_caller(key.caller());
        Some(identity)
    }
}

impl Identity {
    /// Adds the value of a `key_by`, unless any of it is blank. Tells whether it did.
    pub(crate) fn add_key(&mut self, key: &Key, limit: Limit, grouping: Grouping) -> bool {
        let is_whole = !key.values.iter().any(Value::is_blank);
        if is_whole {
            self.add(&key.values, limit, grouping);
        }
        is_whole
    }

    fn add(&mut self, values: &[Value], limit: Limit, grouping: Grouping) {
        for value in values {
            self.client = match value.address(|text| text.parse().ok()) {
                Some(address) => self.client.and_chosen_address(address, grouping),
                None => self.client.and_chosen(&value.text()),
            };
            if let Some(label) = &mut self.label {
                let part = Part::of(None, value.text().as_bytes(), limit);
                Arc::make_mut(label).0.push(part);
            }
        }
    }
}

impl Key {
    /// Fails if `via` names no alternative of the limit.
    pub(crate) fn check_via(&self, limit: Limit) -> Result<(), Error> {
        let alternatives = limit.0.declared.alternatives(false);
        if alternatives.iter().any(|sources| self.is_via(sources) != Some(false)) {
            return Ok(());
        }
        Err(Error::invalid(format!("`via` must be one of `{}`, the key of {limit}", limit.key())))
    }

    pub(crate) fn names_anyone(&self) -> bool {
        !self.values.is_empty()
    }

    fn is_via(&self, sources: &[Source]) -> Option<bool> {
        let via: String = self.via.as_ref()?.split_whitespace().collect();
        Some(via.eq_ignore_ascii_case(&Source::spell(sources)))
    }

    /// The values that are left once so many of the `sources` have had theirs.
    fn after(&self, sources: &[Source], taken: usize) -> &[Value] {
        (1..=taken).fold(&self.values, |values, next| match (values, sources.get(next)) {
            // One caller stands for both sides of `tenant+user`.
            ([Value::Caller(_), ..], Some(&next)) if next.is_told_by_a_caller() => values,
            _ => values.get(1..).unwrap_or_default(),
        })
    }
}

fn takes_any_name(limit: Limit) -> bool {
    limit.0.declared.is_shared && limit.0.declared.key.is_empty()
}

/// The client's address that `text` spells.
fn address(text: &str, limit: Limit, grouping: Grouping) -> Option<IpAddr> {
    if takes_any_name(limit) {
        // With a port it names a service, and two of those on one host are two clients.
        return forwarded::address(text).filter(|_| text.parse::<SocketAddr>().is_err());
    }
    let range = || text.parse::<IpNet>().ok().filter(|&range| grouping.is_one_client(range));
    forwarded::address(text).or_else(|| Some(range()?.addr()))
}

/// The ways to name a client of `limit`, for an error message.
fn forms(limit: Limit) -> String {
    let declared = &limit.0.declared;
    let form = |sources: &&[Source]| {
        let example = |source: &Source| match source {
            Source::Ip => "\"203.0.113.7\"".to_owned(),
            Source::ApiKey | Source::User => "the caller's id".to_owned(),
            other => format!("the {other}"),
        };
        let mut values: Vec<String> = sources.iter().map(example).collect();
        values.extend(declared.key_by.map(|expression| format!("the value of {expression}")));
        match &values[..] {
            [value] => value.clone(),
            values => format!("({})", values.join(", ")),
        }
    };
    let forms: Vec<String> =
        declared.alternatives(declared.key_by.is_some()).iter().map(form).collect();
    forms.join(" or ")
}
