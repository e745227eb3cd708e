//! Makes a client from a limit and the facts. Requests, direct calls and views all come through here,
//! so they cannot disagree.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    Addresses, Caller, CallerWatch, Client, Entitlements, Grouping, KeyHeader, KeySecret, Label,
    List, Lookup, Part, StoredClient, Unidentified, Verifier,
};
use crate::limit::{Limit, Source};

/// The limiter's settings that bear on identity.
pub(crate) struct Identities {
    pub(crate) addresses: Addresses,
    pub(crate) grouping: Grouping,
    pub(crate) secret: KeySecret,
    pub(crate) key_header: KeyHeader,
    pub(crate) verifier: Option<Arc<Verifier>>,
    /// The builder's `find_caller`.
    pub(crate) finder: Option<Lookup>,
    pub(crate) allowed: List,
    pub(crate) denied: List,
    pub(crate) callers: CallerWatch,
    /// The app has asked for clients in words.
    pub(crate) wants_labels: bool,
}

/// What is known of a client, from a request, a `Key` or a `Caller`.
pub(super) trait Facts {
    /// The value of one source of an alternative. `None` if it is absent.
    fn fact(&mut self, sources: &[Source], index: usize) -> Result<Option<Fact<'_>>, Unidentified>;

    /// Whether the client is needed in words, whatever the app has asked for.
    fn wants_label(&self) -> bool {
        false
    }

    /// The client that this alternative is known to name.
    fn recall(&self, _sources: &[Source]) -> Option<Client> {
        None
    }

    fn remember(&mut self, _client: Client, _sources: &'static [Source]) {}
}

pub(super) enum Fact<'a> {
    Address(IpAddr),
    Text(Cow<'a, [u8]>),
    /// An id, and the client that it makes alone. The verifier keeps that, to spare each request a hash.
    KeyHolder(&'a str, Option<Client>),
}

/// Whom one limit counts.
#[derive(Clone, Default)]
pub(crate) struct Identity {
    pub(crate) client: Client,
    /// `client` is already as the store knows it.
    pub(super) is_concealed: bool,
    /// Only if the app wants labels.
    pub(crate) label: Option<Arc<Label>>,
    pub(crate) has_caller: bool,
    /// Of that caller.
    pub(crate) entitlements: Option<Arc<Entitlements>>,
}

impl Identity {
    #[inline]
    pub(super) fn set_caller(&mut self, caller: Option<&Caller>) {
        self.has_caller = caller.is_some();
        self.entitlements = caller.and_then(|caller| caller.entitlements.clone());
    }
}

impl Identities {
    /// Goes by the first of the `alternatives` whose sources are all present, and tells which that is.
    #[inline]
    pub(super) fn identify(
        &self,
        limit: Limit,
        alternatives: impl Iterator<Item = &'static [Source]>,
        facts: &mut impl Facts,
    ) -> Result<(Identity, &'static [Source]), Unidentified> {
        let mut missing = SmallVec::new();
        'alternatives: for sources in alternatives {
            let mut label = (self.labels(limit) || facts.wants_label()).then(Label::default);
            // A label depends on the limit too.
            let known = facts.recall(sources).filter(|_| label.is_none());
            let mut client = known.unwrap_or_default();
            for (index, &source) in sources.iter().enumerate().filter(|_| known.is_none()) {
                let fact = facts.fact(sources, index)?;
                let extended = fact.as_ref().and_then(|fact| self.extend(client, source, fact));
                let Some((fact, extended)) = fact.zip(extended) else {
                    missing.push(source);
                    continue 'alternatives;
                };
                client = extended;
                if let Some(label) = &mut label {
                    label.0.push(self.describe(source, &fact, limit));
                }
            }
            facts.remember(client, sources);
            return Ok((
                Identity { client, label: label.map(Arc::new), ..Identity::default() },
                sources,
            ));
        }
        Err(Unidentified::Missing(missing))
    }

    /// Whether the clients of this limit are needed in words.
    #[inline]
    pub(super) fn labels(&self, limit: Limit) -> bool {
        self.wants_labels || limit.0.declared.notify_at.is_set()
    }

    /// `None` if the fact is blank.
    #[inline]
    fn extend(&self, client: Client, source: Source, fact: &Fact) -> Option<Client> {
        match fact {
            Fact::Address(address) => Some(client.and_address(*address, self.grouping)),
            Fact::Text(text) => client.and_text(source, text),
            Fact::KeyHolder(_, alone) if client == Client::default() => *alone,
            Fact::KeyHolder(id, _) => client.and_text(source, id.as_bytes()),
        }
    }

    fn describe(&self, source: Source, fact: &Fact, limit: Limit) -> Part {
        match fact {
            Fact::Address(address) => Part::Address(self.grouping.range(*address)),
            Fact::Text(text) => Part::of(Some(source), text, limit),
            Fact::KeyHolder(id, _) => Part::of(Some(source), id.as_bytes(), limit),
        }
    }

    /// Whom `limit` counts in the requests of `caller`. `None` if that takes more than the caller to know.
    pub(crate) fn of_caller(&self, limit: Limit, mut caller: &Caller) -> Option<Identity> {
        let alternatives = limit.0.declared.key.iter().copied();
        let (mut identity, sources) = self.identify(limit, alternatives, &mut caller).ok()?;
        identity.set_caller(Some(caller));
        (!sources.is_empty()).then_some(identity)
    }

    #[inline]
    pub(crate) fn conceal(&self, identity: &Identity) -> StoredClient {
        if identity.is_concealed {
            StoredClient(identity.client.0)
        } else {
            self.secret.conceal(identity.client)
        }
    }
}

impl Facts for &Caller {
    fn wants_label(&self) -> bool {
        true
    }

    fn fact(&mut self, sources: &[Source], index: usize) -> Result<Option<Fact<'_>>, Unidentified> {
        match sources[index] {
            source if source.is_told_by_a_caller() => Ok(Fact::of_caller(self, source)),
            // A request may well have it, and is then counted by this alternative.
            unknown => Err(Unidentified::Ambiguous(unknown)),
        }
    }
}

impl<'a> Fact<'a> {
    pub(super) fn of_caller(caller: &'a Caller, source: Source) -> Option<Self> {
        let text = match source {
            Source::Tenant => caller.tenant_id()?,
            Source::Caller(name) => caller.attribute_value(name)?,
            _ => caller.id(),
        };
        Some(Self::Text(text.as_bytes().into()))
    }
}
