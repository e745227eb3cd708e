//! Reads the key sources that are text in a request's head.

use std::borrow::Cow;

use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{FromRequestParts, MatchedPath, OriginalUri, RawPathParams};
use axum::http::header::{AUTHORIZATION, COOKIE, HOST};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue};
use futures_util::FutureExt;

use crate::limit::Source;
use crate::observe;

const UNMATCHED: &str = "unmatched";

/// A source was sent twice with different values, and the app might read either.
#[derive(Clone, Copy)]
pub(super) struct Ambiguous;

/// `None` if the source is absent.
pub(super) type Text<'a> = Result<Option<Cow<'a, [u8]>>, Ambiguous>;

pub(super) fn text(parts: &mut Parts, source: Source) -> Text<'_> {
    match source {
        Source::Header(name) => header(parts, name),
        Source::Query(name) => {
            let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
            let values = pairs.filter(|(key, _)| key == name).map(|(_, value)| value);
            Ok(only(values)?.map(|value| match value {
                Cow::Borrowed(value) => value.as_bytes().into(),
                Cow::Owned(value) => value.into_bytes().into(),
            }))
        }
        Source::Path(name) => {
            // The extractor only reads an extension, so it is ready at once.
            let found: Option<Result<RawPathParams, RawPathParamsRejection>> =
                RawPathParams::from_request_parts(parts, &()).now_or_never();
            Ok(found.and_then(Result::ok).and_then(|parameters| {
                let (_, value) = parameters.iter().filter(|(key, _)| *key == name).last()?;
                Some(value.as_bytes().to_vec().into())
            }))
        }
        Source::Route => Ok(Some(route(parts).as_bytes().into())),
        Source::Ip | Source::ApiKey | Source::User | Source::Tenant | Source::Caller(_) => Ok(None),
    }
}

/// Among a request's extensions while a layer that serves gRPC checks it.
#[derive(Clone, Copy)]
pub(crate) struct ServesGrpc;

/// All paths that match no route are one, or a client could invent a budget for each request.
fn route(parts: &Parts) -> &str {
    let pattern = parts.extensions.get::<MatchedPath>().map(MatchedPath::as_str);
    if parts.extensions.get::<ServesGrpc>().is_some() {
        let path = parts.uri.path();
        return if is_grpc_method(path, pattern) { path } else { pattern.unwrap_or(UNMATCHED) };
    }
    if let Some(pattern) = pattern {
        return pattern;
    }
    if parts.extensions.get::<OriginalUri>().is_none() {
        observe::set_up_mistake(
            "`key = \"route\"` is outside any axum router, so all paths share one budget; add the \
             limit with `Router::layer`, or call `.grpc()` on the layer of a gRPC server",
        );
    }
    UNMATCHED
}

/// Whether `path` is like `/package.Service/Method`. The content type has no say, since a gRPC
/// server may serve a call without one.
fn is_grpc_method(path: &str, pattern: Option<&str>) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let Some((service, method)) = path.strip_prefix('/').and_then(|path| path.split_once('/'))
    else {
        return false;
    };
    // The same router may have a route like `/users/{name}`. A service has a wildcard.
    let is_service = service.contains('.') || pattern.is_none_or(|pattern| pattern.contains("{*"));
    is_service && service.split('.').all(is_name) && is_name(method)
}

/// HTTP/2 has an authority in place of `Host`, and may split `Cookie` into several lines.
fn header<'a>(parts: &'a Parts, name: &str) -> Text<'a> {
    let lines = parts.headers.get_all(name).into_iter().map(|line| line.as_bytes().trim_ascii());
    if name == HOST {
        let authority = parts.uri.authority().map(|authority| authority.as_str().as_bytes());
        Ok(only(lines)?.or(authority).map(|host| host.to_ascii_lowercase().into()))
    } else if name == COOKIE {
        Ok(Some(lines.collect::<Vec<_>>().join(&b"; "[..]).into()))
    } else {
        Ok(only(lines)?.map(Cow::from))
    }
}

/// The value of a source that may be repeated, but not with different values.
fn only<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Result<Option<T>, Ambiguous> {
    match values.next() {
        Some(first) if values.any(|other| other != first) => Err(Ambiguous),
        first => Ok(first),
    }
}

/// Where requests carry their API key.
pub(crate) enum KeyHeader {
    Plain(HeaderName),
    Bearer,
}

impl KeyHeader {
    pub(crate) fn name(&self) -> &HeaderName {
        static BEARER: HeaderName = AUTHORIZATION;
        match self {
            Self::Plain(name) => name,
            Self::Bearer => &BEARER,
        }
    }

    pub(super) fn read<'a>(&self, parts: &'a Parts) -> Result<Option<&'a [u8]>, Ambiguous> {
        only(parts.headers.get_all(self.name()).into_iter().map(|value| self.key(value)))
    }

    /// The key in a value of this header; blank if there is none.
    fn key<'a>(&self, value: &'a HeaderValue) -> &'a [u8] {
        let value = value.as_bytes().trim_ascii();
        match (self, value.split_at_checked("Bearer".len())) {
            (Self::Plain(_), _) => value,
            (Self::Bearer, Some((scheme, token @ [b' ' | b'\t', ..])))
                if scheme.eq_ignore_ascii_case(b"Bearer") =>
            {
                token.trim_ascii()
            }
            (Self::Bearer, _) => b"",
        }
    }
}
