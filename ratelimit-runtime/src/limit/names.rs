//! What a budget is called, by people and in the store.

use std::fmt::Write;
use std::sync::OnceLock;
use std::time::Duration;

use axum::http::HeaderValue;

use super::{Configured, Declaration, Source};
use crate::algorithm::Algorithm;
use crate::digest::Digest;

#[derive(Debug)]
pub(crate) struct Names {
    /// The name in listings, overrides, logs and metrics.
    pub(crate) name: String,
    pub(crate) name_digest: Digest,
    /// The key as it would be written.
    pub(crate) sources: String,
    /// The hash that the id of its budget starts from.
    pub(super) stem: Digest,
    pub(super) as_declared: Configured,
    /// Whether any alternative needs the client's address.
    pub(crate) needs_address: bool,
    /// Whether any alternative needs the verifier.
    pub(crate) needs_verifier: bool,
    /// Whether any alternative reads the caller, wherever that comes from.
    pub(crate) needs_caller: bool,

    /// The declared count in a header. Making that for each request slows a hot key.
    pub(crate) count_header: HeaderValue,
    /// What is wrong if a different limit has the same name.
    pub(super) conflict: OnceLock<Option<String>>,
}

impl Names {
    pub(super) fn of(declared: &Declaration) -> Self {
        let alternatives = declared.alternatives(declared.key_by.is_some());
        let mut sources = match declared.key_by {
            Some(_) if declared.key.is_empty() => String::new(),
            _ => alternatives.iter().map(|a| Source::spell(a)).collect::<Vec<_>>().join("|"),
        };
        if let Some(expression) = declared.key_by {
            sources += if sources.is_empty() { "key_by" } else { " + key_by" };
            // Handlers that share a name share the budget, however each spells its expression.
            if declared.name.is_none() {
                let _ = write!(sources, "({expression})");
            }
        }
        let mut name = declared.name.map_or_else(|| path((declared.site)()), str::to_owned);
        // A limit on trial may differ from the enforced one beside it in its count alone.
        if declared.shadow && declared.name.is_none() {
            name += ".shadow";
        }
        // And one on tokens from the one on requests in its headers alone.
        if let (Some(headers), None) = (declared.headers, declared.name) {
            let _ = write!(name, ".{}", headers.word);
        }
        let stem = Digest::default().then("name", name.as_bytes());

        let name = match (declared.name, declared.stacked, declared.algorithm) {
            (None, true, Algorithm::Concurrent) => format!("{name}[concurrent,{sources}]"),
            (None, true, algorithm) => {
                let seconds = Duration::from(declared.window).as_secs_f64();
                match declared.calendar {
                    Some(calendar) => format!("{name}[{calendar},{sources}]"),
                    None => format!("{name}[{algorithm},{seconds}s,{sources}]"),
                }
            }
            _ => name,
        };
        let uses = |source| declared.key.iter().any(|sources| sources.contains(&source));
        Self {
            name_digest: Self::digest_of(&name),
            as_declared: Configured::as_declared(declared, stem, &sources),
            name,
            sources,
            stem,
            needs_address: uses(Source::Ip),
            needs_verifier: uses(Source::ApiKey),
            needs_caller: declared
                .key
                .iter()
                .copied()
                .flatten()
                .any(|source| source.is_of_the_caller()),

            count_header: HeaderValue::from_static(declared.count.get().to_string().leak()),
            conflict: OnceLock::new(),
        }
    }

    pub(crate) fn digest_of(name: &str) -> Digest {
        Digest::default().then("label", name.as_bytes())
    }
}

/// The path of the item that a marker type is nested in, without the parts of `type_name` that
/// compilers are free to spell differently.
fn path(marker: &str) -> String {
    let generated = |segment: &&str| {
        ["{", "__RateLimit", "__RATE_LIMIT"].iter().any(|start| segment.starts_with(start))
    };
    let segments: Vec<&str> = marker.split("::").filter(|segment| !generated(segment)).collect();
    ["'_, ", "<'_>", "r#"].iter().fold(segments.join("::"), |path, noise| path.replace(noise, ""))
}

#[cfg(test)]
mod tests {
    use super::path;

    #[test]
    fn compilers_spellings_of_a_path_agree() {
        for marker in [
            "app::A::get::{{closure}}::__RATE_LIMIT_RULES::__RateLimitSite",
            "app::A<'_>::get::{closure#0}::__RATE_LIMIT_RULES::{constant#0}::__RateLimitSite",
            "app::A::r#get::{async_fn#0}::__RateLimitSite",
        ] {
            assert_eq!(path(marker), "app::A::get");
        }
    }
}
