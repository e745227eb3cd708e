//! Turns a [`Refusal`] into a response, in the words that the app has chosen.

use std::sync::LazyLock;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Request, StatusCode};
use axum::response::Response;
use serde_json::json;

use super::headers::number;
use super::refusal::OurRefusal;
use super::{HeaderStyle, Protocol, Refusal};

const PROBLEM_TYPES: &str = "https://iana.org/assignments/http-problem-types";

/// Stands in for a request's head where there is none, or nothing would read it.
pub(crate) static NO_REQUEST: LazyLock<Parts> = LazyLock::new(|| Request::new(()).into_parts().0);

pub(crate) type Shape = Box<dyn Fn(&Refusal) -> Response + Send + Sync>;

#[derive(Default)]
pub(crate) struct Responder {
    pub(crate) style: HeaderStyle,
    /// For a request that is over a limit. It may choose another status.
    pub(crate) refusal: Option<Shape>,
    /// For any answer that `refusal` does not shape.
    pub(crate) rejection: Option<Shape>,
    /// Which of our own bodies the rest get.
    pub(crate) problem_details: bool,
}

impl Responder {
    /// Whether the app's code may look at the request.
    pub(super) fn reads_requests(&self) -> bool {
        self.refusal.is_some() || self.rejection.is_some()
    }

    pub(super) fn respond(&self, refusal: &Refusal, protocol: &Protocol) -> Response {
        let mut response = self.shape(refusal);
        protocol.translate(refusal, &mut response);
        let headers = response.headers_mut();
        self.style.write(refusal.statuses, headers);
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Some(wait) = refusal.retry_after() {
            headers.insert(RETRY_AFTER, number(wait.as_secs()));
        }
        if let Some(scheme) = refusal.challenge {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static(scheme));
        }
        response.extensions_mut().insert(OurRefusal);
        response
    }

    /// An error in our own plain body.
    #[cfg(feature = "admin")]
    pub(crate) fn explain(status: StatusCode, detail: String) -> Response {
        let refusal = Refusal { detail: detail.into(), ..Refusal::plain(status, &NO_REQUEST) };
        Self::default().respond(&refusal, &Protocol::Http)
    }

    fn shape(&self, refusal: &Refusal) -> Response {
        let for_limits = self.refusal.as_ref().filter(|_| !refusal.statuses.is_empty());
        let mut response = match for_limits.or(self.rejection.as_ref()) {
            Some(shape) => shape(refusal),
            None if self.problem_details => problem(refusal),
            None => plain(refusal),
        };
        if for_limits.is_none() || response.status() == StatusCode::OK {
            *response.status_mut() = refusal.status;
        }
        response
    }
}

fn plain(refusal: &Refusal) -> Response {
    let body = match refusal.detail() {
        // Spares a flood the encoding.
        "Too Many Requests" => r#"{"detail":"Too Many Requests"}"#.into(),
        detail => json!({ "detail": detail }).to_string().into(),
    };
    with_type("application/json", body)
}

fn problem(refusal: &Refusal) -> Response {
    let status = refusal.status;
    let mut body = json!({ "title": status.canonical_reason(), "status": status.as_u16() });
    let kind = match refusal.statuses {
        [] => (status == StatusCode::SERVICE_UNAVAILABLE).then_some("temporary-reduced-capacity"),
        _ => Some("quota-exceeded"),
    };
    if let Some(kind) = kind {
        let mut policies: Vec<&str> =
            refusal.limits().iter().map(|limit| limit.name().unwrap_or("default")).collect();
        policies.dedup();
        body["type"] = format!("{PROBLEM_TYPES}#{kind}").into();
        body["violated-policies"] = policies.into();
    }
    if kind.is_none() || refusal.wait.is_none() {
        body["detail"] = refusal.detail().into();
    }
    with_type("application/problem+json", body.to_string().into())
}

fn with_type(media_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    // A 429 has one header more than a new map has room for, and growing it slows a flood by 7%.
    response.headers_mut().reserve(7);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}
