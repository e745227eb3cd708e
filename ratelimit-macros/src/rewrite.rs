//! Rewrites a handler so that its limits are checked before its extractors run.
//!
//! The parameters become one extractor that merely keeps the request. The new body checks the
//! limits, runs the real extractors, checks the limits that need their values, runs the old
//! body, and hands its result back to the runtime for headers and refunds.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Expr, FnArg, GenericArgument, Ident, PatType, PathArguments, ReturnType, Signature, Token,
    Type, parse_quote,
};

use crate::expand::{self, own};
use crate::handler::Handler;
use crate::rule::{Rule, common_caller};

pub(crate) fn handler(handler: Handler, rules: &[Rule]) -> TokenStream {
    let Handler { attributes, visibility, mut signature, body } = handler;
    let is_generic = may_be_generic(&signature, &body);
    let runtime = &rules[0].runtime;
    let private = quote!(#runtime::__private);
    let [arguments, request, open, gate, values, early, response, declared, boxed] = [
        "arguments",
        "request",
        "open",
        "gate",
        "values",
        "early",
        "response",
        "declared",
        "boxed",
    ]
    .map(|name| Ident::new(name, Span::mixed_site()));

    let parameters: Vec<PatType> = std::mem::take(&mut signature.inputs)
        .into_iter()
        .filter_map(|parameter| match parameter {
            FnArg::Typed(typed) => Some(typed),
            FnArg::Receiver(_) => None,
        })
        .collect();

    let extracted: Vec<Ident> = (0..parameters.len())
        .map(|n| format_ident!("argument{n}", span = Span::mixed_site()))
        .collect();
    let bindings = parameters
        .iter()
        .zip(&extracted)
        .map(|(PatType { attrs, pat, .. }, value)| quote!(#[allow(clippy::no_effect_underscore_binding)] #(#attrs)* let #pat = #value;));
    signature.inputs = inputs(&parameters, &arguments, &private);

    let mut returned: Type = match signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, returned) => *returned,
    };
    let respond = quote_spanned!(own(returned.span())=> respond);
    signature.output = parse_quote!(-> #private::Limited<#returned>);
    InferOpaque.visit_type_mut(&mut returned);

    let deferred = deferred_stage(rules, &gate, &private);
    let mutable = deferred.is_some().then(|| quote!(mut));
    let count = rules.len();
    let registration = rules
        .iter()
        .any(Rule::is_registered)
        .then(|| quote!(#private::submit! { #private::Rules(&__RATE_LIMIT_RULES) }));
    let has_common_caller = common_caller(rules).is_some();
    let rules = rules.iter().map(|rule| expand::rule(rule, count > 1, has_common_caller));
    let statements = body.stream();
    let mut run = quote! {
            let (#request, #open) = (#arguments.0, #arguments.1);
            let (#mutable #gate, #values) = match #request.admit(&__RATE_LIMIT_RULES).await {
                ::core::result::Result::Ok(admitted) => admitted,
                ::core::result::Result::Err(#early) => return #private::Limited(#early, ::core::marker::PhantomData),
            };
            let (#(#extracted,)*) = #open(#values);
            #(#bindings)*
            #deferred
            let #private::Limited(#response, #declared) = #private::#respond(async move {
                // Never taken. It gives the block the return type that `?` needs to know.
                if let ::core::option::Option::Some(#early) = ::core::option::Option::None::<#returned> {
                    return #early;
                }
                { #statements }
            }.await);
            #private::Limited(#gate.leave(#response).await, #declared)
    };
    if !is_generic {
        run = quote! {
            let #boxed: #private::BoxFuture<'_, _> = #private::Box::pin(async move { #run });
            #boxed.await
        };
    }
    // The outer braces keep their span, so that lints still take the function for the user's.
    let mut block = Group::new(
        body.delimiter(),
        quote! {
            static __RATE_LIMIT_RULES: [#private::Rule; #count] = [#(#rules),*];
            #registration
            #run
        },
    );
    block.set_span(body.span());
    quote!(#(#attributes)* #visibility #signature #block)
}

/// The new parameters. They are as many as the user wrote, since `debug_handler` calls a copy of the
/// function with so many arguments. The first has the type of the user's first, for typed routing.
fn inputs(
    parameters: &[PatType],
    arguments: &Ident,
    private: &TokenStream,
) -> Punctuated<FnArg, Token![,]> {
    let types = parameters.iter().map(|parameter| &parameter.ty);
    // Each `impl Trait` in a signature is a type of its own.
    let first = parameters.first().map(|first| &*first.ty).filter(|first| !is_opaque(first));
    let wrapped = first.and_then(wrapped_type);
    let padding = (1..parameters.len()).map(|place| match wrapped.or(first) {
        Some(path) if place == 1 => quote!(_: #private::Placeholder<#path>,),
        _ => quote!(_: (),),
    });
    let wrapped =
        wrapped.filter(|_| parameters.len() == 1).map(|path| quote!(#private::Placeholder<#path>));
    parse_quote!(#(#padding)* #arguments: #private::call_it_with_the_unlimited_macro<(#(#types,)*), #wrapped>)
}

/// The `P` of an `Option<P>` or a `Result<P, E>`. Coherence lets no trait tell those from a typed path.
fn wrapped_type(ty: &Type) -> Option<&Type> {
    let Type::Path(path) = ty else { return None };
    let last = path
        .path
        .segments
        .last()
        .filter(|last| last.ident == "Option" || last.ident == "Result")?;
    let PathArguments::AngleBracketed(bracketed) = &last.arguments else { return None };
    let GenericArgument::Type(wrapped) = bracketed.args.first()? else { return None };
    Some(wrapped)
}

fn is_opaque(ty: &Type) -> bool {
    let mut inferred = ty.clone();
    InferOpaque.visit_type_mut(&mut inferred);
    inferred.to_token_stream().to_string() != ty.to_token_stream().to_string()
}

/// Whether the handler may have type parameters, of its own or of an `impl` block around it.
///
/// Other handlers' futures are boxed, so that an edit to one does not have axum's code for every route
/// compiled again. In the `compile` benchmark that takes away two thirds of what the attribute adds.
/// But a box must be `Send`, which may show only once the type parameters are known.
fn may_be_generic(signature: &Signature, body: &Group) -> bool {
    fn hints_at_one(tokens: TokenStream) -> bool {
        tokens.into_iter().any(|token| match token {
            TokenTree::Group(group) => hints_at_one(group.stream()),
            TokenTree::Ident(word) => {
                let word = word.to_string();
                matches!(word.as_bytes(), b"impl" | b"Self" | [b'A'..=b'Z'])
            }
            _ => false,
        })
    }
    !signature.generics.params.is_empty()
        || hints_at_one(signature.inputs.to_token_stream())
        || hints_at_one(body.stream())
}

/// Evaluates the expressions over the handler's arguments, and checks their limits.
fn deferred_stage(rules: &[Rule], gate: &Ident, private: &TokenStream) -> Option<TokenStream> {
    // The allowlist and the denylist need the caller even if its limits are skipped.
    let supply = |index: TokenStream, caller: &Expr| {
        let found = quote_spanned!(own(caller.span())=> as_caller(&#caller));
        quote!(#gate.caller(::core::option::Option::#index, #private::#found);)
    };
    let common = common_caller(rules);
    let mut tokens = common.map(|caller| supply(quote!(None), caller)).unwrap_or_default();
    for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.is_deferred()) {
        if let (Some(caller), None) = (&rule.caller, common) {
            tokens.extend(supply(quote!(Some(#index)), caller));
        }
        let mut supplied = TokenStream::new();
        if let Some(key) = &rule.key_by {
            supplied.extend(quote_spanned! {own(key.span())=>
                deferred.key({
                    use #private::{ByDisplay as _, ByOptionalDisplay as _, ByToKey as _};
                    (&#private::KeyBy(&#key)).key()
                });
            });
        }
        if let Some((cost, span)) = &rule.cost {
            supplied.extend(quote_spanned!(own(*span)=> deferred.cost(#cost);));
        }
        if let Some(quota) = &rule.quota {
            supplied.extend(
                quote_spanned!(own(quota.span())=> deferred.quota(#private::as_quota(&#quota));),
            );
        }
        if supplied.is_empty() {
            continue;
        }
        // A skipped limit's other expressions are not evaluated.
        tokens.extend(quote_spanned! {Span::mixed_site()=>
            if let ::core::option::Option::Some(deferred) = #gate.deferred(#index) {
                #supplied
            }
        });
    }
    (!tokens.is_empty()).then(|| {
        quote_spanned! {Span::mixed_site()=>
            #tokens
            if let ::core::result::Result::Err(refusal) = #gate.admit_deferred().await {
                return #private::Limited(refusal, ::core::marker::PhantomData);
            }
        }
    })
}

/// Replaces `impl Trait`, which cannot be written in an expression, with `_`.
struct InferOpaque;

impl VisitMut for InferOpaque {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(_) => *ty = parse_quote!(_),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}
