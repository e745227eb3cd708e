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

const SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/changes.js"),
    include_str!("page/search.js"),
    include_str!("page/overview.js"),
);

const FOR_ANOTHER_SITE: &str = "Forbidden: the browser sent this on behalf of another site";
const OTHER_HOST: &str = "Forbidden: the request's `Origin` differs from its `Host`. If a proxy is in front of the app, \
it must pass `Host` on; in nginx, add `proxy_set_header Host $http_host;`";

pub(super) async fn page() -> impl IntoResponse {
    // No script but the page's own may run, nothing may load from outside, and no site may frame it.
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        // A browser hashes the script with its line ends normalised.
        let hash = STANDARD.encode(Sha256::digest(SCRIPT.replace('\r', "")));
        format!(
            "default-src 'none'; script-src 'sha256-{hash}'; style-src 'unsafe-inline'; img-src data:; \
             connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
        )
    });
    let page = format!(
        include_str!("page/page.html"),
        style = include_str!("page/page.css"),
        script = SCRIPT
    );
    ([(CONTENT_SECURITY_POLICY, POLICY.as_str())], Html(page))
}

pub(super) fn protect(mut response: Response) -> Response {
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Fails if a browser is sending a change for another site. The need for a JSON body stops that too,
/// but only as long as the app has no lenient CORS layer.
pub(super) fn check_origin(parts: &Parts) -> Result<(), &'static str> {
    if parts.method.is_safe() {
        return Ok(());
    }
    if let Some(site) = parts.headers.get("sec-fetch-site") {
        return if site == "same-origin" { Ok(()) } else { Err(FOR_ANOTHER_SITE) };
    }
    // A browser sends that header only to secure origins.
    let Some(origin) = parts.headers.get(ORIGIN) else { return Ok(()) };
    let origin =
        Uri::try_from(origin.as_bytes()).ok().and_then(|origin| origin.into_parts().authority);
    let host = parts.headers.get(HOST).and_then(|host| host.as_bytes().try_into().ok());
    let is_ours = origin.is_some() && origin == host.or_else(|| parts.uri.authority().cloned());
    if is_ours { Ok(()) } else { Err(OTHER_HOST) }
}
