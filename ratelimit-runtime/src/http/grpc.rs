//! gRPC, which has statuses of its own.

use axum::body::Body;
use axum::http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::Refusal;

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

const MEDIA_TYPES: [&str; 3] =
    ["application/grpc", "application/grpc-web", "application/grpc-web-text"];
/// The HTTP status of each gRPC code, as `google.rpc.Code` gives it.
const HTTP_STATUSES: [u16; 17] =
    [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];

/// What a message says that it is. Any client can say so of its request.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    #[default]
    Http,
    /// With its media type, such as `application/grpc+json`.
    Grpc(HeaderValue),
}

impl Protocol {
    /// Of the request or response that has these headers.
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let content_type = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let media_type = content_type.split(|&byte| byte == b';').next().unwrap_or_default();
        let mut pieces = media_type.splitn(2, |&byte| byte == b'+').map(<[u8]>::trim_ascii);
        let base = pieces.next().unwrap_or_default();
        let is_base = |known: &&str| base.eq_ignore_ascii_case(known.as_bytes());
        let Some(base) = MEDIA_TYPES.into_iter().find(is_base) else { return Self::Http };

        // The client's text goes back to it only if that is a plain word.
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._".contains(byte);
        let codec = pieces.next().filter(|codec| !codec.is_empty() && codec.iter().all(is_plain));
        let whole =
            codec.map(|codec| [base.as_bytes(), b"+", &codec.to_ascii_lowercase()].concat());
        let whole = whole.and_then(|whole| whole.try_into().ok());
        Self::Grpc(whole.unwrap_or(HeaderValue::from_static(base)))
    }

    /// For gRPC, moves the refusal from the body into headers. The HTTP status stays.
    pub(super) fn translate(&self, refusal: &Refusal, response: &mut Response<Body>) {
        let Self::Grpc(media_type) = self else { return };
        let code: u16 = match refusal.status {
            StatusCode::BAD_REQUEST => 3,
            StatusCode::FORBIDDEN => 7,
            StatusCode::TOO_MANY_REQUESTS => 8,
            StatusCode::SERVICE_UNAVAILABLE => 14,
            StatusCode::UNAUTHORIZED => 16,
            _ => 13,
        };
        *response.body_mut() = Body::empty();
        let headers = response.headers_mut();
        headers.remove(CONTENT_LENGTH);
        headers.remove(CONTENT_ENCODING);
        headers.insert(CONTENT_TYPE, media_type.clone());
        headers.insert(STATUS, code.into());
        if let Ok(message) = utf8_percent_encode(&refusal.detail, ESCAPED).to_string().try_into() {
            headers.insert(MESSAGE, message);
        }
        // A negative wait tells the client not to try again.
        let wait = refusal.wait.map(|wait| wait.0.div_ceil(1000).into());
        headers.insert(PUSHBACK, wait.unwrap_or(HeaderValue::from_static("-1")));
    }
}

/// Gives the refusal of a gRPC call the HTTP status 200, as gRPC requires. Only the app may ask for
/// this, since a proxy that consults the app takes any 200 for permission.
pub(super) fn conform(refusal: &mut Response<Body>) {
    if refusal.headers().contains_key(STATUS) {
        *refusal.status_mut() = StatusCode::OK;
    }
}

/// How a request ended, as an HTTP status. `None` if that is yet to come, in the trailers.
///
/// This goes by the response's own content type, since the client chooses the request's.
pub(super) fn outcome<B>(response: &Response<B>) -> Option<StatusCode> {
    if response.status() != StatusCode::OK || Protocol::of(response.headers()) == Protocol::Http {
        return Some(response.status());
    }
    outcome_in(response.headers())
}

/// `None` if the headers or trailers have no gRPC status.
pub(super) fn outcome_in(headers: &HeaderMap) -> Option<StatusCode> {
    let code =
        headers.get(STATUS)?.to_str().ok().and_then(|code| code.trim().parse::<usize>().ok());
    let status = code.and_then(|code| StatusCode::from_u16(*HTTP_STATUSES.get(code)?).ok());
    Some(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR))
}
