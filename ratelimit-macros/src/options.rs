//! Splits a declaration into its options, without looking at what their values mean.

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::discouraged::Speculative;
use syn::parse::{ParseStream, Parser};
use syn::{Expr, Ident, LitStr, Token, token};

use crate::mistakes::{Mistakes, nearest, unknown};

/// Every option, with an example for error messages.
const OPTIONS: [(&str, &str); 16] = [
    ("per", "per = \"60s\""),
    ("algo", "algo = \"sliding\""),
    ("burst", "burst = 20"),
    ("key", "key = \"api_key|ip\""),
    ("key_by", "key_by = form.email"),
    ("name", "name = \"search\""),
    ("use", "use = API"),
    ("cost", "cost = 5"),
    ("on_store_error", "on_store_error = \"closed\""),
    ("skip_if", "skip_if = is_probe"),
    ("plans", "plans(pro = 1000)"),
    ("quota", "quota = account.quota()"),
    ("charge_on", "charge_on = \"4xx\""),
    ("ban", "ban = \"15m\""),
    ("shadow", "shadow"),
    ("crate", "crate = ratelimit_runtime"),
];

/// What other limiters call our options.
const SYNONYMS: [(&str, &str); 6] = [
    ("window", "per"),
    ("period", "per"),
    ("interval", "per"),
    ("strategy", "algo"),
    ("capacity", "burst"),
    ("weight", "cost"),
];

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) count: Option<Expr>,
    pub(crate) plans: Vec<(LitStr, Expr)>,
    written: Vec<(Ident, Option<Expr>)>,
    /// Something could not be read, so an option that seems to be missing may be the cause.
    pub(crate) garbled: bool,
}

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

    /// The option's name as the user wrote it.
    pub(crate) fn name(&self, option: &str) -> Option<&Ident> {
        self.names().find(|name| *name == option)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Ident> {
        self.written.iter().map(|(name, _)| name)
    }

    pub(crate) fn value(&self, option: &str) -> Option<&Expr> {
        self.written.iter().find(|(name, _)| name == option)?.1.as_ref()
    }

    fn parse_one(&mut self, input: ParseStream, first: bool) -> syn::Result<()> {
        let word = input.fork().call(Ident::parse_any).ok();
        let is_option = word.is_some_and(|word| {
            let known = OPTIONS.iter().any(|(name, _)| word == name);
            input.peek2(Token![=]) || ((known || !first) && !input.peek2(Token![::]))
        });
        if is_option {
            self.parse_option(input)?;
        } else if first {
            self.count = Some(expression(input)?);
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

    fn parse_option(&mut self, input: ParseStream) -> syn::Result<()> {
        let name = input.call(Ident::parse_any)?;
        let mistake = |message| Err(syn::Error::new(name.span(), message));
        let Some(&(option, example)) = OPTIONS.iter().find(|(option, _)| name == option) else {
            return mistake(unknown_option(&name.to_string()));
        };
        if self.name(option).is_some() {
            return mistake(format!("`{option}` is given twice; remove one"));
        }
        let value = match option {
            "shadow" if !input.peek(Token![=]) => None,
            "plans" if input.peek(token::Paren) => {
                let content;
                syn::parenthesized!(content in input);
                self.plans = content.parse_terminated(plan, Token![,])?.into_iter().collect();
                None
            }
            _ if input.peek(Token![=]) && !matches!(option, "shadow" | "plans") => {
                input.parse::<Token![=]>()?;
                Some(expression(input)?)
            }
            _ => return mistake(format!("write this option as `{example}`")),
        };
        self.written.push((name, value));
        Ok(())
    }
}

fn unknown_option(written: &str) -> String {
    let names = OPTIONS.map(|(name, _)| name);
    if matches!(written, "count" | "limit" | "max" | "rate" | "requests") {
        return "the count comes first and has no name: `100, per = \"60s\"`".to_owned();
    }
    let synonym = SYNONYMS.iter().find(|(theirs, _)| *theirs == written).map(|(_, ours)| *ours);
    match synonym.or_else(|| nearest(written, &names)) {
        Some(meant) => format!("unknown option `{written}`; did you mean `{meant}`?"),
        None => unknown("option", written, &names),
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
