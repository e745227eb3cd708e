//! Generates the static data that describes a limit to the runtime.

use std::fmt::Debug;
use std::time::Duration;

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use ratelimit_syntax::key::{Alternative, Kind};
use syn::spanned::Spanned;
use syn::{Expr, Member};

use crate::declaration::{Declaration, MAX_THRESHOLDS, Window};

use crate::outcome::{ChargeOn, Statuses};
use crate::rule::{Budget, Place, Rule};
use crate::values::Number;

/// An expression of type `Limit`.
pub(crate) fn limit(rule: &Rule, stacked: bool) -> TokenStream {
    let declaration = match &rule.budget {
        Budget::Shared(shared) => return quote!(#shared),
        Budget::Own(declaration) => declaration,
    };
    let runtime = &rule.runtime;
    let start = rule.span.unwrap();
    let (file, line) = (start.file(), u32::try_from(start.line()).unwrap_or(u32::MAX));
    let mut fields = fields(declaration);
    if stacked {
        fields.push(quote!(stacked: true));
    }
    if rule.place == Place::Static {
        fields.push(quote!(is_shared: true));
    }
    if let Some(Expr::Tuple(parts)) = &rule.key_by {
        let parts = parts.elems.len();
        fields.push(quote!(key_by_parts: #parts));
    }
    if let Some(text) = rule.key_by_text() {
        fields.push(some("key_by", &quote!(#text)));
    }
    if let Some(skip_if) = &rule.skip_if {
        fields.push(some("skip_if", &quote!(#skip_if)));
    }
    let mut budget = quote!(__rl::Budget::new(__rl::Declaration {
        site: ::core::any::type_name::<__RateLimitSite>,
        file: #file,
        line: #line,
        #(#fields,)*
        ..__rl::Declaration::DEFAULT
    }));
    if let (Some((cost, span)), Place::Static) = (&rule.cost, rule.place) {
        let cost = integer(cost);
        budget = quote_spanned!(own(*span)=> __rl::Budget::costing(#budget, #cost));
    }
    quote!({
        use #runtime::__private as __rl;
        enum __RateLimitSite {}
        static __RATE_LIMIT: __rl::Budget = #budget;
        __rl::submit! { __RATE_LIMIT.limit() }
        __RATE_LIMIT.limit()
    })
}

/// An expression of type `Rule`: a limit, and how this handler draws on it.
pub(crate) fn rule(rule: &Rule, stacked: bool, has_common_caller: bool) -> TokenStream {
    let runtime = &rule.runtime;
    let limit = limit(rule, stacked);
    let mut tokens = quote!(#runtime::__private::Rule::new(#limit));
    match &rule.cost {
        Some((Number::Literal(cost), span)) if rule.quota.is_none() => {
            let costing = quote_spanned!(own(*span)=> __Rule::costing(#tokens, #cost));
            tokens = quote!({ use #runtime::__private::Rule as __Rule; #costing });
        }
        Some(_) => tokens.extend(quote!(.priced_later())),
        None => {}
    }
    if let (Budget::Shared(_), Some(skip_if)) = (&rule.budget, &rule.skip_if) {
        tokens.extend(quote!(.skip_if(#skip_if)));
    }
    if let Some(key_by) = &rule.key_by {
        let subject = subject(key_by).unwrap_or_else(|| "key".to_owned());
        tokens.extend(quote!(.key_by(#subject)));
    }
    if rule.caller.is_some() {
        tokens.extend(quote!(.with_caller()));
    } else if has_common_caller {
        tokens.extend(quote!(.beside_caller()));
    }
    if rule.quota.is_some() {
        tokens.extend(quote!(.with_quota()));
    }
    if rule.is_deferred() {
        tokens.extend(quote!(.deferred()));
    }
    if let (Budget::Shared(shared), None) = (&rule.budget, &rule.key_by) {
        let checked = quote_spanned!(own(shared.span())=> __Rule::without_key_by(#tokens));
        tokens = quote!({ use #runtime::__private::Rule as __Rule; #checked });
    }
    tokens
}

fn fields(declaration: &Declaration) -> Vec<TokenStream> {
    let algorithm = variant(declaration.algorithm);
    let count = |number: &Number, check: TokenStream| match number {
        Number::Literal(number) => quote!(__rl::Units::new(#number)),
        Number::Expression(expression) => {
            let value = integer(number);
            quote_spanned!(own(expression.span())=> __rl::#check(#value, __rl::Algorithm::#algorithm))
        }
    };
    let declared = count(&declaration.count, quote!(count));
    let mut fields = vec![quote!(count: #declared), quote!(algorithm: __rl::Algorithm::#algorithm)];
    fields.extend(declaration.window.iter().map(window));
    if !declaration.ban.is_empty() {
        let steps = declaration.ban.iter().copied().map(micros);
        fields.push(quote!(ban: __rl::Ban::new(const { &(&[#(#steps),*] as &[__rl::Micros]) })));
    }
    if !declaration.notify_at.is_empty() {
        let percents =
            declaration.notify_at.iter().chain(&[0; MAX_THRESHOLDS]).take(MAX_THRESHOLDS);
        fields.push(quote!(notify_at: __rl::Thresholds([#(#percents),*])));
    }
    fields.extend(declaration.burst.iter().map(|b| some("burst", &count(b, quote!(count)))));
    fields.extend(declaration.name.iter().map(|name| some("name", &quote!(#name))));
    fields.extend(declaration.headers.iter().map(|word| {
        let names =
            ["limit", "remaining", "reset"].map(|part| format!("x-ratelimit-{part}-{word}"));
        some(
            "headers",
            &quote!({
                static __HEADERS: __rl::OwnHeaders = __rl::OwnHeaders::new(#word, [#(#names),*]);
                &__HEADERS
            }),
        )
    }));
    fields.extend(declaration.on_store_error.map(|mode| {
        let mode = variant(mode);
        some("on_store_error", &quote!(__rl::OnStoreError::#mode))
    }));
    fields.extend(declaration.charge_on.iter().map(charge_on));
    fields.extend(declaration.reset_on.iter().map(|when| some("reset_on", &statuses(when))));
    if !declaration.key.is_empty() {
        let alternatives = declaration.key.iter().map(alternative);
        fields.push(quote!(key: &[#(#alternatives),*]));
    }
    if !declaration.plans.is_empty() {
        let plans = declaration.plans.iter().map(|(name, number)| {
            let Some(number) = number else { return quote!(__rl::Plan::unlimited(#name)) };
            let count = count(number, quote!(plan_count));
            quote!(__rl::Plan::new(#name, #count))
        });
        fields.push(quote!(plans: const { &[#(#plans),*] }));
    }
    if declaration.show_key {
        fields.push(quote!(show_key: true));
    }
    if declaration.shadow {
        fields.push(quote!(shadow: true));
    }
    fields
}

fn window(window: &Window) -> TokenStream {
    match window {
        Window::Literal(duration) => {
            let length = micros(*duration);
            quote!(window: #length)
        }
        Window::Constant(duration) => {
            quote_spanned!(own(duration.span())=> window: __rl::window(#duration))
        }
        Window::Calendar(unit, zone) => {
            let length = micros(unit.usual_length());
            let unit = variant(unit);
            let calendar = quote!({
                static __CALENDAR: __rl::Calendar = __rl::Calendar::new(__rl::Unit::#unit, #zone);
                &__CALENDAR
            });
            let calendar = some("calendar", &calendar);
            quote!(window: #length, #calendar)
        }
    }
}

fn alternative(alternative: &Alternative) -> TokenStream {
    let sources = alternative.0.iter().filter_map(|source| {
        let name = &source.argument;
        Some(match source.kind {
            Kind::Ip => quote!(Ip),
            Kind::ApiKey => quote!(ApiKey),
            Kind::User => quote!(User),
            Kind::Tenant => quote!(Tenant),
            Kind::Caller => quote!(Caller(#name)),
            Kind::Route => quote!(Route),
            Kind::Header => quote!(Header(#name)),
            Kind::Query => quote!(Query(#name)),
            Kind::Path => quote!(Path(#name)),
            // Everyone is the same client when nothing tells clients apart.
            Kind::Global => return None,
        })
    });
    quote!(&[#(__rl::Source::#sources),*])
}

fn charge_on(when: &ChargeOn) -> TokenStream {
    match when {
        ChargeOn::Any => quote!(charge_on: __rl::ChargeOn::Any),
        ChargeOn::Statuses(listed) => {
            let function = statuses(listed);
            quote!(charge_on: __rl::ChargeOn::Status(#function))
        }
    }
}

/// An expression of type `StatusSet`.
fn statuses(statuses: &Statuses) -> TokenStream {
    match statuses {
        Statuses::Function(function) => quote!(__rl::StatusSet(#function)),
        Statuses::Listed(ranges) => {
            let (first, last): (Vec<u16>, Vec<u16>) =
                ranges.iter().map(|range| (*range.start(), *range.end())).unzip();
            quote!(__rl::StatusSet(|status| __rl::is_among(status, &[#((#first, #last)),*])))
        }
    }
}

/// What a `key_by` expression is about (`email` for `form.email.trim()`), for a client that
/// left it blank.
fn subject(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Field(field) => match &field.member {
            Member::Named(name) => Some(name.to_string()),
            Member::Unnamed(_) => subject(&field.base),
        },
        Expr::Path(path) => Some(path.path.get_ident()?.to_string()),
        Expr::MethodCall(call) => subject(&call.receiver),
        Expr::Reference(reference) => subject(&reference.expr),
        Expr::Tuple(tuple) => {
            Some(tuple.elems.iter().map(subject).collect::<Option<Vec<_>>>()?.join(" or "))
        }
        _ => None,
    }
}

/// A constant of any integer type as an `i128`. The shift rules out floats.
fn integer(number: &Number) -> TokenStream {
    match number {
        Number::Literal(number) => quote!(#number as i128),
        Number::Expression(expression) => quote!({
            let value = #expression;
            (value << 0) as i128
        }),
    }
}

fn micros(duration: Duration) -> TokenStream {
    let micros = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
    quote!(__rl::Micros::new(#micros))
}

fn some(field: &str, value: &TokenStream) -> TokenStream {
    let field = format_ident!("{field}");
    quote!(#field: ::core::option::Option::Some(#value))
}

fn variant(value: impl Debug) -> syn::Ident {
    format_ident!("{}", format!("{value:?}"))
}

/// Errors point at `span`, while lints know the code to be generated.
pub(crate) fn own(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}
