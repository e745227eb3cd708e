//! Lets `#[debug_handler]` stand on a limited handler that has no arguments.
//!
//! That macro copies the function, and calls the copy with as many arguments as it saw. A limited
//! handler always takes one, for the request. So the copy must be left as it is, and the original must not.
//!
//! The two have the same tokens and spans, and neither shows that `debug_handler` has run. That is why
//! this file, alone in the crate, reads the source and keeps state between expansions.

use std::collections::BTreeSet;
use std::sync::Mutex;

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse_quote;

use crate::handler::Handler;

const NAME: &str = "debug_handler";

/// Gives the handler an argument, if `debug_handler` is yet to see it.
pub(crate) fn prepare(handler: &mut Handler) {
    if handler.signature.inputs.is_empty() && handler.has_attribute(NAME) {
        handler.signature.inputs.push(parse_quote!(_: ()));
    }
}

/// What to make of the copy, if `debug_handler` has run first and this is that copy.
///
/// The copy has the very tokens of the original, so only its turn tells it apart: it comes second.
/// It is never called. Should an original ever be taken for it, that fails, and serves nobody.
pub(crate) fn copy(handler: &Handler) -> Option<TokenStream> {
    static AWAITING_A_COPY: Mutex<BTreeSet<(String, usize, usize)>> = Mutex::new(BTreeSet::new());

    let name = handler.signature.ident.span().unwrap();
    // Like this crate, `debug_handler` is built without debug assertions for a release, and then
    // makes no copy.
    if !cfg!(debug_assertions) || !handler.signature.inputs.is_empty() || !is_written_above(name) {
        return None;
    }
    let place = (name.file(), name.line(), name.column());
    let mut awaiting = AWAITING_A_COPY.lock().ok()?;
    if !awaiting.remove(&place) {
        awaiting.insert(place);
        return None;
    }
    let Handler { visibility, signature, body, .. } = handler;
    Some(quote! {
        #visibility #signature {
            ::core::assert!(false, "put `#[debug_handler]` below `#[rate_limit]` on this handler");
            #body
        }
    })
}

/// An attribute that has run already is no longer among the tokens, so this looks at the source.
fn is_written_above(name: proc_macro::Span) -> bool {
    let Some(source) = name.local_file().and_then(|file| std::fs::read_to_string(file).ok()) else {
        return false;
    };
    let before: Vec<&str> = source.lines().take(name.line() - 1).map(str::trim).collect();
    let mut of_this_item = before
        .iter()
        .rev()
        .take_while(|line| line.starts_with("//") || !line.ends_with(['{', '}', ';']));
    of_this_item.any(|line| line.starts_with("#[") && line.contains(NAME))
}
