//! Extractors for what the limiter has worked out about the client.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::http::request::Parts;
use axum::response::Response;

use super::grpc::Protocol;
use super::refusal::{OurRefusal, Reason};
use super::state::Refused;
use super::{Refusal, Tracker};
use crate::identity::{Caller, Requester, Unidentified};
use crate::limit::Source;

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
        find(parts, |requester| requester.address().map(Self)).await
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        find(parts, |requester| {
            let has_verifier = requester.identities.verifier.is_some();
            let source = if has_verifier { Source::ApiKey } else { Source::User };
            requester.caller()?.cloned().ok_or_else(|| requester.missing(&[source]))
        })
        .await
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Option<Self>, Response> {
        find(parts, |requester| match (requester.caller()?, requester.missing(&[Source::ApiKey])) {
            // A key that was not looked up may well be good.
            (None, unchecked @ Unidentified::OverLookupLimit(_)) => Err(unchecked),
            (caller, _) => Ok(caller.cloned()),
        })
        .await
    }
}

async fn find<T>(
    parts: &mut Parts,
    read: impl Fn(&mut Requester) -> Result<T, Unidentified>,
) -> Result<T, Response> {
    let tracker = Tracker::of(parts)?;
    let setup = Arc::clone(&tracker.setup);
    let mut identity = std::mem::take(&mut tracker.identity);
    let found = setup.identities.resolve(parts, &mut identity, read).await;
    let tracker = Tracker::of(parts)?;
    tracker.identity = identity;
    let state = tracker.state.upgrade().filter(|_| !tracker.is_copy);
    found.map_err(|unidentified| {
        let reason = Reason::Unidentified(unidentified);
        let refusal = Refusal::of(&reason, parts, &setup.identities.key_header);
        let mut response = setup.responder.respond(&refusal, &Protocol::of(&parts.headers));
        // Like any extractor's rejection, a 401 leaves the request charged. Our 429 and 503 do not.
        if let Some(state) =
            state.filter(|_| refusal.wait.is_some() || refusal.status.is_server_error())
        {
            response.extensions_mut().insert(OurRefusal);
            state.note_refusal(Refused(refusal.status));
        }
        response
    })
}
