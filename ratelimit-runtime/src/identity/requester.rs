//! Works out whom a limit counts for one request.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::net::IpAddr;

use axum::http::request::Parts;
use smallvec::SmallVec;

use super::sources::{self, Ambiguous, Text};
use super::verifier::KeyAnswer;
use super::{Caller, Client, Identities, Label, List, Part, Unidentified};
use crate::limit::{Limit, Plan, Source};

/// What has been worked out about a request's client, so that nothing later does it again.
#[derive(Clone, Default)]
pub(crate) struct Identity {
    pub(super) address: Option<IpAddr>,
    pub(super) api_key: Option<KeyAnswer>,
}

/// What limits with a `caller` option need of a request's head, which the extractors use up.
#[derive(Default)]
pub(crate) struct SavedHead {
    caller: Option<Caller>,
    texts: Vec<(Source, Text<'static>)>,
}

enum Head<'a> {
    Live(&'a mut Parts),
    /// With the value of the `caller` option.
    Saved(&'a SavedHead, Option<&'a Caller>),
}

pub(crate) struct Requester<'a> {
    pub(crate) identities: &'a Identities,
    head: Head<'a>,
    address: Option<IpAddr>,
    api_key: OnceCell<KeyAnswer>,
    lacked_caller: Cell<bool>,
    /// Of the client that was last identified, if the app wants labels.
    label: Label,
}

impl<'a> Requester<'a> {
    pub(crate) const NO_VERIFIER: &'static str =
        "`key = \"api_key\"` needs `.verify_api_key(…)` on the limiter's builder";

    pub(super) fn new(
        identities: &'a Identities,
        parts: &'a mut Parts,
        identity: Identity,
    ) -> Self {
        Self::of(identities, Head::Live(parts), identity)
    }

    /// `identity` is what the requester had that saved the head.
    pub(crate) fn after_extractors(
        identities: &'a Identities,
        head: &'a SavedHead,
        identity: Identity,
        caller: Option<&'a Caller>,
    ) -> Self {
        Self::of(identities, Head::Saved(head, caller), identity)
    }

    fn of(identities: &'a Identities, head: Head<'a>, identity: Identity) -> Self {
        let api_key = identity.api_key.map_or_else(OnceCell::new, OnceCell::from);
        Self {
            identities,
            head,
            address: identity.address,
            api_key,
            lacked_caller: false.into(),
            label: Label::default(),
        }
    }

    pub(super) fn into_identity(self) -> Identity {
        Identity { address: self.address, api_key: self.api_key.into_inner() }
    }

    /// `None` after the extractors.
    pub(crate) fn parts(&self) -> Option<&Parts> {
        match &self.head {
            Head::Live(parts) => Some(parts),
            Head::Saved(..) => None,
        }
    }

    /// Whether a limit has looked for the caller and found none, since this was last asked.
    pub(crate) fn lacked_caller(&self) -> bool {
        self.lacked_caller.take()
    }

    pub(crate) fn take_label(&mut self) -> Label {
        std::mem::take(&mut self.label)
    }

    /// Fails if the client is on `blocked`.
    pub(crate) fn check_against(&mut self, blocked: &List) -> Result<(), Unidentified> {
        // A block must not take down an app that has had no need of addresses so far.
        let address = match (blocked.ranges.is_empty(), self.parts()) {
            // Nor may a blocked peer get through by sending a forwarding header.
            (false, Some(_)) => {
                let client = self.address().inspect_err(Unidentified::log).ok();
                client.or_else(|| self.identities.addresses.peer(self.parts()?))
            }
            _ => None,
        };
        let mut callers = [None, None];
        if !(blocked.callers.is_empty() && blocked.tenants.is_empty()
            || blocked.has(address, callers))
        {
            let key_holder = self.key_holder();
            if let Some(wait) = self.lookup_wait() {
                return Err(wait);
            }
            callers = [self.authenticated(), key_holder?];
        }
        if blocked.has(address, callers) { Err(Unidentified::Denied) } else { Ok(()) }
    }

    /// Whether the request is on the allowlist. The denylist comes first.
    pub(crate) fn is_exempt(&mut self) -> Result<bool, Unidentified> {
        let Identities { allowed, denied, .. } = self.identities;
        let by_address = !(allowed.ranges.is_empty() && denied.ranges.is_empty());
        let address = if by_address { Some(self.address()?) } else { None };
        if by_address && denied.has(address, [None, None]) {
            return Err(Unidentified::Denied);
        }
        if allowed.callers.is_empty() && denied.callers.is_empty() {
            return Ok(by_address && allowed.has(address, [None, None]));
        }
        // A denied caller must not be able to hide behind a key that cannot be checked.
        let key_holder = match self.key_holder() {
            Err(Unidentified::Unverified) => return Err(Unidentified::Unverified),
            unchecked if denied.callers.is_empty() => unchecked.unwrap_or(None),
            checked => match self.lookup_wait() {
                Some(wait) => return Err(wait),
                None => checked?,
            },
        };
        let callers = [self.authenticated(), key_holder];
        self.note_caller(callers[0].or(callers[1]));
        if denied.has(None, callers) {
            return Err(Unidentified::Denied);
        }
        Ok(allowed.has(address, callers))
    }

    /// Who `limit` counts, apart from any `key_by`, and their plan.
    pub(crate) fn identify(
        &mut self,
        limit: Limit,
        has_key_by: bool,
    ) -> Result<(Client, Option<&'static Plan>), Unidentified> {
        self.check_set_up(limit)?;
        let declared = &limit.0.declared;
        let mut missing = SmallVec::<[Source; 2]>::new();
        'alternatives: for sources in declared.alternatives(has_key_by) {
            let mut client = Client::default();
            for &source in *sources {
                let Some(extended) = self.extend(client, source)? else {
                    missing.push(source);
                    continue 'alternatives;
                };
                client = extended;
            }
            if self.identities.wants_labels {
                self.label = self.describe(sources, declared.show_key)?;
            }
            let caller = match declared.plans {
                [] => None,
                _ if sources.contains(&Source::ApiKey) => self.key_holder()?,
                _ => self.caller()?,
            };
            let plan = caller.and_then(|caller| caller.plan.as_deref());
            return Ok((client, plan.and_then(|plan| declared.plan(plan))));
        }
        Err(self.missing(&missing))
    }

    /// Keeps what `identify` will need for `limit` once the head is gone.
    pub(crate) fn save(
        &mut self,
        limit: Limit,
        has_key_by: bool,
        saved: &mut SavedHead,
    ) -> Result<(), Unidentified> {
        self.check_set_up(limit)?;
        if let Err(Unidentified::Unverified) = self.key_holder() {
            return Err(Unidentified::Unverified);
        }
        saved.caller = self.authenticated().cloned();
        for &source in limit.0.declared.alternatives(has_key_by).iter().copied().flatten() {
            if source == Source::Ip {
                self.address()?;
            } else if source.argument().is_some() || source == Source::Route {
                let text = self.text(source).map(|text| text.map(|text| text.into_owned().into()));
                saved.texts.push((source, text));
            }
        }
        Ok(())
    }

    /// Why a request that lacks these sources has no client.
    pub(crate) fn missing(&self, sources: &[Source]) -> Unidentified {
        let needs_caller = sources.iter().any(|source| source.argument().is_none());
        let lookup_wait = self.lookup_wait().filter(|_| needs_caller);
        lookup_wait.unwrap_or_else(|| Unidentified::Missing(sources.to_vec()))
    }

    /// This goes by the limit and not by what the request brings, so that a mistake shows on the
    /// first one.
    fn check_set_up(&mut self, limit: Limit) -> Result<(), Unidentified> {
        let names = limit.0.names();
        if names.needs_address {
            self.address()?;
        }
        if names.needs_verifier && self.identities.verifier.is_none() {
            return Err(Unidentified::SetUp(Self::NO_VERIFIER));
        }
        Ok(())
    }

    /// `None` if the source is absent.
    fn extend(&mut self, client: Client, source: Source) -> Result<Option<Client>, Unidentified> {
        let text = |value: Option<&String>| client.and_text(source, value?.as_bytes());
        Ok(match source {
            Source::Ip => Some(client.and_address(self.address()?, self.identities.grouping)),
            Source::ApiKey => match (self.key_holder()?, self.api_key.get()) {
                (_, Some(KeyAnswer::Known(_, alone))) if client == Client::default() => *alone,
                (holder, _) => text(holder.map(|caller| &caller.id)),
            },
            Source::User => text(self.caller()?.map(|caller| &caller.id)),
            Source::Tenant => text(self.caller()?.and_then(|caller| caller.tenant.as_ref())),
            _ => {
                let value =
                    self.text(source).map_err(|Ambiguous| Unidentified::Ambiguous(source))?;
                value.and_then(|value| client.and_text(source, &value))
            }
        })
    }

    /// All of `sources` must be present.
    fn describe(&mut self, sources: &[Source], is_shown: bool) -> Result<Label, Unidentified> {
        let mut label = Label::default();
        for &source in sources {
            let part =
                |value: Option<&[u8]>| Part::of(Some(source), value.unwrap_or_default(), is_shown);
            label.0.push(match source {
                Source::Ip => Part::Address(self.identities.grouping.range(self.address()?)),
                Source::ApiKey => part(self.key_holder()?.map(|caller| caller.id.as_bytes())),
                Source::User => part(self.caller()?.map(|caller| caller.id.as_bytes())),
                Source::Tenant => {
                    part(self.caller()?.and_then(Caller::tenant_id).map(str::as_bytes))
                }
                _ => part(self.text(source).unwrap_or(None).as_deref()),
            });
        }
        Ok(label)
    }

    fn text(&mut self, source: Source) -> Text<'_> {
        match &mut self.head {
            Head::Live(parts) => sources::text(parts, source),
            Head::Saved(saved, _) => match saved.texts.iter().find(|(kept, _)| *kept == source) {
                Some((_, Ok(text))) => Ok(text.as_deref().map(Cow::from)),
                Some((_, Err(Ambiguous))) => Err(Ambiguous),
                None => Ok(None),
            },
        }
    }

    pub(crate) fn address(&mut self) -> Result<IpAddr, Unidentified> {
        let address = match (self.address, self.parts()) {
            (Some(address), _) => return Ok(address),
            (None, Some(parts)) => self.identities.addresses.client(parts),
            (None, None) => {
                unreachable!("`save` and `is_exempt` have worked it out if it is needed")
            }
        };
        Ok(*self.address.insert(address.map_err(Unidentified::SetUp)?))
    }

    pub(crate) fn caller(&self) -> Result<Option<&Caller>, Unidentified> {
        let caller =
            self.authenticated().map_or_else(|| self.key_holder(), |found| Ok(Some(found)))?;
        self.note_caller(caller);
        Ok(caller)
    }

    fn note_caller(&self, caller: Option<&Caller>) {
        match caller {
            Some(_) => self.identities.callers.note_present(),
            None => self.lacked_caller.set(true),
        }
    }

    /// The caller that the app's own authentication has named.
    fn authenticated(&self) -> Option<&Caller> {
        match &self.head {
            Head::Live(parts) => parts.extensions.get(),
            Head::Saved(saved, given) => given.or(saved.caller.as_ref()),
        }
    }

    fn key_holder(&self) -> Result<Option<&Caller>, Unidentified> {
        if let (None, Some(verifier), Some(parts)) =
            (self.api_key.get(), &self.identities.verifier, self.parts())
        {
            let answer = match self.identities.key_header.read(parts) {
                Ok(None) => return Ok(None),
                Ok(Some(key)) => verifier.recall(key).ok_or(Unidentified::Unverified)?,
                Err(Ambiguous) => KeyAnswer::Ambiguous,
            };
            let _ = self.api_key.set(answer);
        }
        match self.api_key.get() {
            Some(KeyAnswer::Known(caller, _)) => Ok(Some(caller)),
            Some(KeyAnswer::Failed) => Err(Unidentified::VerifierFailed),
            Some(KeyAnswer::Ambiguous) => Err(Unidentified::Ambiguous(Source::ApiKey)),
            _ => Ok(None),
        }
    }

    fn lookup_wait(&self) -> Option<Unidentified> {
        let KeyAnswer::OverLookupLimit(wait) = self.api_key.get()? else { return None };
        Some(Unidentified::OverLookupLimit(*wait))
    }
}
