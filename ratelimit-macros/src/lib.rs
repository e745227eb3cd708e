//! The macros of `ratelimit-runtime`, which re-exports and documents them.
//!
//! A declaration is parsed (`options`), validated (`rule`, `declaration`) and then expanded (`expand`),
//! which cannot fail. `rewrite` puts the result into the handler.

mod debug_handler;
mod declaration;
mod expand;
mod handler;

mod mistakes;
mod options;
mod outcome;
mod rewrite;
mod rule;
mod values;

use proc_macro::TokenStream;
use quote::quote;

use handler::Handler;
use mistakes::Mistakes;
use rule::{Place, Rule};

#[allow(missing_docs, reason = "documented where it is re-exported, so that its examples run")]
#[proc_macro_attribute]
pub fn rate_limit(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let (arguments, item) = (proc_macro2::TokenStream::from(arguments), item.into());
    let mut mistakes = Mistakes::default();
    let rule = Rule::read(arguments.clone(), Place::Handler, &mut mistakes);
    let handler = Handler::read(&item, &mut mistakes);
    let (Some(rule), Some(mut handler), true) = (rule, handler, mistakes.is_empty()) else {
        return quote!(#mistakes #item).into();
    };
    debug_handler::prepare(&mut handler);
    // The rewrite goes last, so that every other macro sees the signature that the user wrote.
    let runtime = &rule.runtime;
    handler.with_last_attribute(&quote!(#[#runtime::__private::__rate_limit(#arguments)])).into()
}

#[doc(hidden)]
#[proc_macro_attribute]
pub fn __rate_limit(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let item = item.into();
    let mut mistakes = Mistakes::default();
    let Some(mut handler) = Handler::read(&item, &mut mistakes) else {
        return quote!(#mistakes #item).into();
    };
    if let Some(copy) = debug_handler::copy(&handler) {
        return copy.into();
    }
    let rules: Vec<Rule> = std::iter::once(arguments.into())
        .chain(handler.take_attributes("__rate_limit"))
        .filter_map(|arguments| Rule::read(arguments, Place::Handler, &mut mistakes))
        .collect();
    rule::check_stack(&rules, &mut mistakes);
    if mistakes.is_empty() {
        rewrite::handler(handler, &rules).into()
    } else {
        quote!(#mistakes #handler).into()
    }
}

#[allow(missing_docs, reason = "documented where it is re-exported, so that its examples run")]
#[proc_macro]
pub fn limit(arguments: TokenStream) -> TokenStream {
    let mut mistakes = Mistakes::default();
    match Rule::read(arguments.into(), Place::Static, &mut mistakes) {
        Some(rule) if mistakes.is_empty() => expand::limit(&rule, false).into(),
        _ => quote!({ #mistakes }).into(),
    }
}
