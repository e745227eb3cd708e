//! The builder's settings that say who the client is, and their checks.

use axum::http::HeaderName;

use super::memory_cap::MemoryCap;
use crate::error::Error;
use crate::identity::{
    Addresses, CallerWatch, Grouping, Identities, KeyHeader, KeySecret, List, Lookup, PeerSource,
    Trust, Verifier,
};

#[derive(Default)]
pub(super) struct IdentitySettings {
    pub(super) lookup: Option<Lookup>,
    pub(super) finder: Option<Lookup>,
    pub(super) api_key_header: Option<String>,
    pub(super) key_secret: Option<Vec<u8>>,
    pub(super) bearer: bool,
    pub(super) trusted_proxies: Option<Vec<String>>,
    pub(super) trusted_hops: Option<usize>,
    pub(super) client_ip_header: Option<String>,
    pub(super) peer_source: Option<PeerSource>,
    pub(super) ipv6_prefix: Option<u8>,
    pub(super) allow_ranges: Vec<String>,
    pub(super) allow_callers: Vec<String>,
    pub(super) deny_ranges: Vec<String>,
    pub(super) deny_callers: Vec<String>,
}

impl IdentitySettings {
    pub(super) fn build(self, memory: MemoryCap, wants_labels: bool) -> Result<Identities, Error> {
        let trust = Trust::new(self.trusted_proxies, self.trusted_hops)?;
        let key_header = match (header("api_key_header", self.api_key_header)?, self.bearer) {
            (Some(_), true) => {
                return Err(Error::invalid(
                    "set either `api_key_header` or `api_key_from_bearer`, not both",
                ));
            }
            (Some(name), false) => KeyHeader::Plain(name),
            (None, true) => KeyHeader::Bearer,
            (None, false) => KeyHeader::Plain(HeaderName::from_static("x-api-key")),
        };
        let secret = match self.key_secret.as_deref() {
            None => KeySecret::default(),
            Some([]) => return Err(Error::invalid("`key_secret` is blank")),
            Some(secret) => KeySecret::new(secret),
        };
        Ok(Identities {
            secret,
            addresses: Addresses::new(
                trust,
                header("client_ip_header", self.client_ip_header)?,
                self.peer_source,
            )?,
            grouping: Grouping::new(self.ipv6_prefix.unwrap_or(Grouping::DEFAULT_BITS))
                .ok_or_else(|| Error::invalid("`ipv6_prefix` must be from 1 to 128"))?,
            key_header,
            verifier: self.lookup.map(|lookup| Verifier::new(lookup, memory.for_verifier())),
            finder: self.finder,
            allowed: List::new("allow_ranges", &self.allow_ranges, &self.allow_callers)?,
            denied: List::new("deny_ranges", &self.deny_ranges, &self.deny_callers)?,
            callers: CallerWatch::default(),
            wants_labels,
        })
    }
}

fn header(setting: &str, name: Option<String>) -> Result<Option<HeaderName>, Error> {
    let parse = |name: String| {
        let message = format!("`{setting}` has {name:?}, which is not a header name");
        HeaderName::try_from(name.trim()).map_err(|error| Error::invalid(message).caused_by(error))
    };
    name.map(parse).transpose()
}
