//! Collects errors, so that one compilation reports them all.

use std::fmt::Display;

use proc_macro2::TokenStream;
use quote::ToTokens;

#[derive(Default)]
pub(crate) struct Mistakes(Vec<syn::Error>);

impl Mistakes {
    pub(crate) fn add(&mut self, at: impl ToTokens, message: impl Display) {
        self.0.push(syn::Error::new_spanned(at, message));
    }

    /// The value, or `None` with the error noted.
    pub(crate) fn note<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl ToTokens for Mistakes {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(self.0.iter().map(syn::Error::to_compile_error));
    }
}

/// The candidate that `written` is most likely a misspelling of.
pub(crate) fn nearest<'a>(written: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let written = written.to_lowercase();
    // The first measure forgives a slip in a short word, and the second a different ending.
    let similarity = |candidate| match strsim::damerau_levenshtein(&written, candidate) {
        0 | 1 => 1.0,
        _ => strsim::jaro_winkler(&written, candidate),
    };
    candidates
        .iter()
        .map(|candidate| (similarity(candidate), *candidate))
        .filter(|(similarity, _)| *similarity > 0.78)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Says that `written` is no known `kind`, and what to write instead.
pub(crate) fn unknown(kind: &str, written: &str, candidates: &[&str]) -> String {
    match nearest(written, candidates) {
        Some(meant) => format!("unknown {kind} `{written}`; did you mean `{meant}`?"),
        None => format!("unknown {kind} `{written}`; use one of `{}`", candidates.join("`, `")),
    }
}
