//! What a request's head says of its client. Each fact is worked out once, and only if it is needed.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::net::IpAddr;

use axum::http::request::Parts;

use super::identify::{Fact, Facts};
use super::sources::{self, Ambiguous, Text};
use super::verifier::KeyAnswer;
use super::{Caller, Client, Entitlements, Identities, Identity, List, Unidentified};
use crate::limit::{Limit, Source};

/// What has been worked out about a request, and is kept for its later stages.
#[derive(Clone, Default)]
pub(crate) struct KnownFacts {
    address: Option<IpAddr>,
    api_key: Option<KeyAnswer>,
}

impl KnownFacts {
    /// Asks the app about the request's API key.
    pub(crate) async fn verify(&mut self, identities: &Identities, parts: &Parts) {
        let Identities { verifier, key_header, addresses, grouping, .. } = identities;
        let (Some(verifier), Ok(Some(key))) = (verifier, key_header.read(parts)) else {
            self.api_key = Some(KeyAnswer::Unknown);
            return;
        };
        self.address = self.address.or_else(|| addresses.client(parts).ok());
        let from = self.address.map(|address| Client::default().and_address(address, *grouping));
        self.api_key = Some(verifier.verify(key, from.unwrap_or_default()).await);
    }
}

/// What limits with a `caller` option need of a request's head, which the extractors use up.
#[derive(Default)]
pub(crate) struct SavedHead {
    known: KnownFacts,
    caller: Option<Caller>,
    texts: Vec<(Source, Text<'static>)>,
}

enum Head<'a> {
    Live(&'a mut Parts),
    /// With the value of the `caller` option.
    Saved(&'a SavedHead, Option<&'a Caller>),
}

pub(crate) struct RequestFacts<'a> {
    pub(crate) identities: &'a Identities,
    head: Head<'a>,
    address: Option<IpAddr>,
    api_key: OnceCell<KeyAnswer>,
    lacked_caller: Cell<bool>,
    /// The last client, and the alternative that named it. Stacked limits mostly share one, and hashing
    /// it once makes three of them a tenth faster.
    last: Option<(Client, &'static [Source])>,
}

impl Facts for RequestFacts<'_> {
    #[inline]
    fn recall(&self, sources: &[Source]) -> Option<Client> {
        self.last.filter(|(_, last)| *last == sources).map(|(client, _)| client)
    }

    #[inline]
    fn remember(&mut self, client: Client, sources: &'static [Source]) {
        self.last = Some((client, sources));
    }

    #[inline]
    fn fact(&mut self, sources: &[Source], index: usize) -> Result<Option<Fact<'_>>, Unidentified> {
        Ok(match sources[index] {
            Source::Ip => Some(Fact::Address(self.address()?)),
            Source::ApiKey => match (self.key_holder()?, self.api_key.get()) {
                (Some(caller), Some(KeyAnswer::Known(_, alone))) => {
                    Some(Fact::KeyHolder(&caller.id, *alone))
                }
                _ => None,
            },
            source if source.is_of_the_caller() => {
                self.caller()?.and_then(|caller| Fact::of_caller(caller, source))
            }
            source => self
                .text(source)
                .map_err(|Ambiguous| Unidentified::Ambiguous(source))?
                .map(Fact::Text),
        })
    }
}

impl<'a> RequestFacts<'a> {
    pub(crate) const NO_VERIFIER: &'static str =
        "`key = \"api_key\"` needs `.verify_api_key(…)` on the limiter's builder";

    pub(crate) fn new(identities: &'a Identities, parts: &'a mut Parts, known: KnownFacts) -> Self {
        Self::of(identities, Head::Live(parts), known)
    }

    pub(crate) fn after_extractors(
        identities: &'a Identities,
        head: &'a SavedHead,
        caller: Option<&'a Caller>,
    ) -> Self {
        Self::of(identities, Head::Saved(head, caller), head.known.clone())
    }

    fn of(identities: &'a Identities, head: Head<'a>, known: KnownFacts) -> Self {
        let api_key = known.api_key.map_or_else(OnceCell::new, OnceCell::from);
        Self {
            identities,
            head,
            address: known.address,
            api_key,
            lacked_caller: false.into(),
            last: None,
        }
    }

    pub(crate) fn into_known(self) -> KnownFacts {
        KnownFacts { address: self.address, api_key: self.api_key.into_inner() }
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

    /// What the request's callers may use, as far as those are known without a lookup.
    #[inline]
    pub(crate) fn known_entitlements(&self) -> impl Iterator<Item = &Entitlements> {
        let key_holder = match self.api_key.get() {
            Some(KeyAnswer::Known(caller, _)) => Some(&**caller),
            _ => None,
        };
        self.authenticated()
            .into_iter()
            .chain(key_holder)
            .filter_map(|caller| caller.entitlements.as_deref())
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
        if blocked.has(address, callers) { Err(Unidentified::Forbidden) } else { Ok(()) }
    }

    /// Whether the request is on the allowlist. The denylist comes first.
    #[inline]
    pub(crate) fn is_exempt(&mut self) -> Result<bool, Unidentified> {
        let Identities { allowed, denied, .. } = self.identities;
        let by_address = !(allowed.ranges.is_empty() && denied.ranges.is_empty());
        let address = if by_address { Some(self.address()?) } else { None };
        if by_address && denied.has(address, [None, None]) {
            return Err(Unidentified::Forbidden);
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
            return Err(Unidentified::Forbidden);
        }
        Ok(allowed.has(address, callers))
    }

    /// Whom `limit` counts, apart from any `key_by`.
    #[inline]
    pub(crate) fn identify(
        &mut self,
        limit: Limit,
        has_key_by: bool,
        has_plans: bool,
    ) -> Result<Identity, Unidentified> {
        self.check_set_up(limit)?;
        let alternatives = limit.0.declared.alternatives(has_key_by).iter().copied();
        let (mut identity, sources) = match self.identities.identify(limit, alternatives, self) {
            Err(Unidentified::Missing(sources)) => return Err(self.missing(&sources)),
            identified => identified?,
        };
        // A limit that has no need of a caller must not cause lookups, since it may be there to bound them.
        let caller = if sources.contains(&Source::ApiKey) {
            self.key_holder()?
        } else if has_plans || sources.iter().any(|source| source.is_of_the_caller()) {
            self.caller()?
        } else {
            self.authenticated()
        };
        identity.set_caller(caller);
        Ok(identity)
    }

    /// As `identify`, for a request that is refused anyway. If that would take a lookup or names nobody, it
    /// goes by the address.
    pub(crate) fn identify_at_once(&mut self, limit: Limit, has_key_by: bool) -> Option<Identity> {
        let named = self.identify(limit, has_key_by, false).ok();
        named.filter(|identity| identity.client != Client::default()).or_else(|| {
            self.parts()?;
            let by_address: &[Source] = &[Source::Ip];
            Some(self.identities.identify(limit, [by_address].into_iter(), self).ok()?.0)
        })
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
            } else if source.is_chosen_by_the_client() || source == Source::Route {
                let text = self.text(source).map(|text| text.map(|text| text.into_owned().into()));
                saved.texts.push((source, text));
            }
        }
        Ok(())
    }

    /// Keeps what has been worked out so far.
    pub(crate) fn save_known(&self, saved: &mut SavedHead) {
        saved.known = KnownFacts { address: self.address, api_key: self.api_key.get().cloned() };
    }

    /// Why a request that lacks these sources has no client.
    pub(crate) fn missing(&self, sources: &[Source]) -> Unidentified {
        let needs_caller = sources.iter().any(|source| !source.is_chosen_by_the_client());
        let lookup_wait = self.lookup_wait().filter(|_| needs_caller);
        lookup_wait.unwrap_or_else(|| Unidentified::Missing(sources.into()))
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
