//! Serves the admin page, and keeps other sites from using it.

use std::sync::LazyLock;

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Uri};
use axum::response::{Html, IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

const PAGE: &str = include_str!("page.html");

pub(super) async fn page() -> impl IntoResponse {
    // No script but the page's own may run, nothing may load from outside, and no site may frame it.
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        let script = PAGE.split_once("<script>").and_then(|(_, rest)| rest.split_once("</script>"));
        // A browser hashes the script with its line ends normalised.
        let hash = STANDARD.encode(Sha256::digest(script.unwrap_or_default().0.replace('\r', "")));
        format!(
            "default-src 'none'; script-src 'sha256-{hash}'; style-src 'unsafe-inline'; img-src data:; \
             connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
        )
    });
    ([(CONTENT_SECURITY_POLICY, POLICY.as_str())], Html(PAGE))
}

pub(super) fn protect(mut response: Response) -> Response {
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Whether a browser is sending a change for another site. The need for a JSON body stops that too,
/// but only as long as the app has no lenient CORS layer.
pub(super) fn is_forged(parts: &Parts) -> bool {
    if parts.method.is_safe() {
        return false;
    }
    if let Some(site) = parts.headers.get("sec-fetch-site") {
        return site != "same-origin";
    }
    // A browser sends that header only to secure origins.
    let Some(origin) = parts.headers.get(ORIGIN) else { return false };
    let origin =
        Uri::try_from(origin.as_bytes()).ok().and_then(|origin| origin.into_parts().authority);
    let host = parts.headers.get(HOST).and_then(|host| host.as_bytes().try_into().ok());
    origin.is_none() || origin != host.or_else(|| parts.uri.authority().cloned())
}
