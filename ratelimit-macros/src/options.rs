//! Splits a declaration into its options, without looking at what their values mean.

use proc_macro2::{Span, TokenStream, TokenTree};
use ratelimit_syntax::{nearest, unknown};
use syn::ext::IdentExt;
use syn::parse::discouraged::Speculative;
use syn::parse::{ParseStream, Parser};
use syn::{Expr, Ident, LitStr, Token, token};

use crate::mistakes::Mistakes;
use crate::values;

/// Where an option may stand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// It describes the limit itself, so it cannot stand beside `use`.
    Limit,
    /// It needs a handler, so it cannot stand in `limit!`.
    Handler,
    Anywhere,
}

/// An option as the user wrote it.
pub(crate) struct Written<T = Expr> {
    pub(crate) name: Ident,
    pub(crate) value: T,
    /// A correct use of the option, for error messages.
    pub(crate) example: &'static str,
}

impl Written {
    /// Reads an option that takes a string literal.
    pub(crate) fn text<T>(
        &self,
        read: impl FnOnce(&str) -> Result<T, String>,
        mistakes: &mut Mistakes,
    ) -> Option<T> {
        mistakes.note(values::text(&self.value, self.example, read))
    }
}

/// Declares [`Options`] from a table of each option's field, name, value, scope and example.
macro_rules! options {
    ($($field:ident, $name:literal, $value:ty, $scope:ident, $example:literal;)*) => {
        const NAMES: &[&str] = &[$($name),*];

        #[derive(Default)]
        pub(crate) struct Options {
            pub(crate) count: Option<Expr>,
            $(pub(crate) $field: Option<Written<$value>>,)*
            /// The names in the order in which they were written.
            pub(crate) scopes: Vec<(Ident, Scope)>,
            /// Something could not be read, so an option that seems to be missing may be the cause.
            pub(crate) garbled: bool,
        }

        impl Options {
            fn parse_option(&mut self, input: ParseStream) -> syn::Result<()> {
                let name = input.call(Ident::parse_any)?;
                let scope = match name.to_string().as_str() {
                    $($name => {
                        fill(&mut self.$field, &name, $example, input)?;
                        Scope::$scope
                    })*
                    other => return Err(syn::Error::new(name.span(), unknown_option(other))),
                };
                self.scopes.push((name, scope));
                Ok(())
            }
        }
    };
}

options! {
    per, "per", Expr, Limit, "per = \"60s\"";
    zone, "zone", Expr, Limit, "zone = \"Asia/Tokyo\"";
    algo, "algo", Expr, Limit, "algo = \"sliding\"";
    burst, "burst", Expr, Limit, "burst = 20";
    key, "key", Expr, Limit, "key = \"api_key|ip\"";
    key_by, "key_by", Expr, Handler, "key_by = form.email";
    caller, "caller", Expr, Handler, "caller = user.caller()";
    name, "name", Expr, Limit, "name = \"search\"";
    shared, "use", Expr, Handler, "use = API";
    cost, "cost", Expr, Anywhere, "cost = 5";
    on_store_error, "on_store_error", Expr, Limit, "on_store_error = \"closed\"";
    skip_if, "skip_if", Expr, Anywhere, "skip_if = is_probe";
    plans, "plans", Plans, Limit, "plans(pro = 1000)";
    quota, "quota", Expr, Handler, "quota = Quota::new(100)";
    charge_on, "charge_on", Expr, Limit, "charge_on = \"4xx\"";
    reset_on, "reset_on", Expr, Limit, "reset_on = \"2xx\"";
    ban, "ban", Expr, Limit, "ban = \"15m\"";
    notify_at, "notify_at", Expr, Limit, "notify_at = [80, 100]";
    headers, "headers", Expr, Limit, "headers = \"tokens\"";
    show_key, "show_key", Flag, Limit, "show_key";
    shadow, "shadow", Flag, Limit, "shadow";
    runtime, "crate", Expr, Anywhere, "crate = ratelimit_runtime";
}

/// What other limiters call our options.
const SYNONYMS: [(&str, &str); 9] = [
    ("window", "per"),
    ("period", "per"),
    ("interval", "per"),
    ("tz", "zone"),
    ("timezone", "zone"),
    ("time_zone", "zone"),
    ("strategy", "algo"),
    ("capacity", "burst"),
    ("weight", "cost"),
];

impl Options {
    pub(crate) fn parse(tokens: TokenStream, mistakes: &mut Mistakes) -> Self {
        let mut options = Self::default();
        let parser = |input: ParseStream| {
            let mut first = true;
            while !input.is_empty() {
                let attempt = input.fork();
                if mistakes.note(options.parse_one(&attempt, first)).is_some() {
                    input.advance_to(&attempt);
                } else {
                    options.garbled = true;
                    while !input.is_empty() && !input.peek(Token![,]) {
                        input.parse::<TokenTree>()?;
                    }
                }
                input.parse::<Option<Token![,]>>()?;
                first = false;
            }
            Ok(())
        };
        let parsed = parser.parse2(tokens);
        mistakes.note(parsed);
        options
    }

    pub(crate) fn names_in(&self, scope: Scope) -> impl Iterator<Item = &Ident> {
        self.scopes.iter().filter(move |(_, of)| *of == scope).map(|(name, _)| name)
    }

    fn parse_one(&mut self, input: ParseStream, first: bool) -> syn::Result<()> {
        let word = input.fork().call(Ident::parse_any).ok();
        let is_option = word.is_some_and(|word| {
            let known = NAMES.iter().any(|name| word == name);
            input.peek2(Token![=]) || ((known || !first) && !input.peek2(Token![::]))
        });
        if is_option {
            self.parse_option(input)?;
        } else if first {
            let count = expression(input)?;
            if let Some(rewritten) = values::rate_in_words(&count) {
                let message = format!("the count and the window stand apart; write `{rewritten}`");
                return Err(syn::Error::new_spanned(count, message));
            }
            self.count = Some(count);
        } else {
            let message = "only the count stands without a name, and it comes first: \
                           `100, per = \"60s\"`";
            return Err(syn::Error::new_spanned(expression(input)?, message));
        }
        if input.is_empty() || input.peek(Token![,]) {
            Ok(())
        } else {
            Err(input.error("expected `,` before this"))
        }
    }
}

/// What follows an option's name.
trait Value: Sized {
    /// `None` if it has another form.
    fn parse(input: ParseStream) -> syn::Result<Option<Self>>;
}

impl Value for Expr {
    fn parse(input: ParseStream) -> syn::Result<Option<Self>> {
        input.parse::<Option<Token![=]>>()?.map(|_| expression(input)).transpose()
    }
}

/// An option that is only its name.
pub(crate) struct Flag;

impl Value for Flag {
    fn parse(input: ParseStream) -> syn::Result<Option<Self>> {
        Ok((!input.peek(Token![=])).then_some(Self))
    }
}

/// Each plan's name and count.
pub(crate) type Plans = Vec<(LitStr, Expr)>;

impl Value for Plans {
    fn parse(input: ParseStream) -> syn::Result<Option<Self>> {
        if !input.peek(token::Paren) {
            return Ok(None);
        }
        let content;
        syn::parenthesized!(content in input);
        Ok(Some(content.parse_terminated(plan, Token![,])?.into_iter().collect()))
    }
}

fn fill<T: Value>(
    field: &mut Option<Written<T>>,
    name: &Ident,
    example: &'static str,
    input: ParseStream,
) -> syn::Result<()> {
    let mistake = |message| syn::Error::new(name.span(), message);
    if field.is_some() {
        return Err(mistake(format!("`{name}` is given twice; remove one")));
    }
    let value =
        T::parse(input)?.ok_or_else(|| mistake(format!("write this option as `{example}`")))?;
    *field = Some(Written { name: name.clone(), value, example });
    Ok(())
}

fn unknown_option(written: &str) -> String {
    if matches!(written, "count" | "limit" | "max" | "rate" | "requests") {
        return "the count comes first and has no name: `100, per = \"60s\"`".to_owned();
    }
    let synonym = SYNONYMS.iter().find(|(theirs, _)| *theirs == written).map(|(_, ours)| *ours);
    match synonym.or_else(|| nearest(written, NAMES)) {
        Some(meant) => format!("unknown option `{written}`; did you mean `{meant}`?"),
        None => unknown("option", written, NAMES),
    }
}

fn plan(input: ParseStream) -> syn::Result<(LitStr, Expr)> {
    let name = if input.peek(LitStr) {
        input.parse()?
    } else {
        let word = input.call(Ident::parse_any)?;
        LitStr::new(&word.unraw().to_string(), word.span())
    };
    if input.parse::<Token![=]>().is_err() {
        let message = "write a plan as `pro = 1000` or `\"pro-annual\" = unlimited`";
        return Err(syn::Error::new(name.span(), message));
    }
    Ok((name, expression(input)?))
}

/// An expression without the invisible group that `macro_rules!` puts around a fragment.
fn expression(input: ParseStream) -> syn::Result<Expr> {
    let mut expression = input.parse()?;
    while let Expr::Group(group) = expression {
        expression = *group.expr;
    }
    Ok(expression)
}

/// An error for something that is not there, which points at the whole macro call.
pub(crate) fn missing<T>(message: &str) -> syn::Result<T> {
    Err(syn::Error::new(Span::call_site(), message))
}
