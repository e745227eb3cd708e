//! Extractors for what the limiter has worked out about the client.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;

use super::refusal::OurRefusal;
use super::{Protocol, Tracker};
use crate::identity::{Caller, RequestFacts, Unidentified};
use crate::limit::Source;
use crate::quantity::Micros;

/// An extractor for the client's address, as `key = "ip"` finds it behind the trusted proxies.
///
/// An IPv6 address is whole, and not grouped. If a trusted proxy named no readable address, it is
/// `0.0.0.0`.
///
/// ```
/// use ratelimit_runtime::ClientIp;
///
/// async fn whoami(ClientIp(address): ClientIp) -> String {
///     address.to_string()
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientIp(pub IpAddr);

impl<S: Sync> FromRequestParts<S> for ClientIp {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        find(parts, |facts| facts.address().map(Self)).await
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        find(parts, |facts| {
            let has_verifier = facts.identities.verifier.is_some();
            let source = if has_verifier { Source::ApiKey } else { Source::User };
            facts.caller()?.cloned().ok_or_else(|| facts.missing(&[source]))
        })
        .await
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Option<Self>, Response> {
        find(parts, |facts| match (facts.caller()?, facts.missing(&[Source::ApiKey])) {
            // A key that was not looked up may well be good.
            (None, unchecked @ Unidentified::OverLookupLimit(_)) => Err(unchecked),
            (caller, _) => Ok(caller.cloned()),
        })
        .await
    }
}

async fn find<T>(
    parts: &mut Parts,
    read: impl Fn(&mut RequestFacts) -> Result<T, Unidentified>,
) -> Result<T, Response> {
    let tracker = Tracker::of(parts)?;
    let setup = Arc::clone(&tracker.setup);
    let mut known = std::mem::take(&mut tracker.known);
    let found = loop {
        let mut facts = RequestFacts::new(&setup.identities, parts, known);
        let found = read(&mut facts);
        known = facts.into_known();
        if !matches!(found, Err(Unidentified::Unverified)) {
            break found;
        }
        drop(found);
        Box::pin(known.verify(&setup.identities, parts)).await;
    };
    let tracker = Tracker::of(parts)?;
    tracker.known = known;
    let state = tracker.state.upgrade().filter(|_| !tracker.is_copy);
    found.map_err(|unidentified| {
        let (mut response, status) =
            setup.refuse(&unidentified.into(), parts, &Protocol::of(&parts.headers));
        // Like any extractor's rejection, a 401 leaves the request charged. Our 429 and 503 do not.
        let is_free = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
        if !is_free {
            response.extensions_mut().remove::<OurRefusal>();
        } else if let Some(state) = state {
            state.lock().note_refusal(status, Micros::ZERO);
        }
        response
    })
}
