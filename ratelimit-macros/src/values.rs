//! Reads the options' simple values: numbers, choices, names and status lists.

use std::ops::RangeInclusive;

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{Expr, ExprLit, Lit, UnOp};

/// A number whose value is known here, or an expression that is left to the compiler.
#[derive(Clone)]
pub(crate) enum Number {
    Literal(u64),
    Expression(Expr),
}

impl Number {
    pub(crate) fn read(value: &Expr, what: &str, range: RangeInclusive<u64>) -> syn::Result<Self> {
        let literal = match value {
            Expr::Lit(ExprLit { lit: Lit::Int(int), .. }) => int
                .base10_parse()
                .ok()
                .filter(|_| matches!(int.suffix().get(..1), None | Some("u" | "i"))),
            Expr::Lit(_) => None,
            Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => None,
            _ => return Ok(Self::Expression(value.clone())),
        };
        let number = ratelimit_syntax::number(what, literal, range);
        number.map(Self::Literal).map_err(|message| syn::Error::new_spanned(value, message))
    }

    pub(crate) fn literal(&self) -> Option<u64> {
        match self {
            Self::Literal(number) => Some(*number),
            Self::Expression(_) => None,
        }
    }
}

impl ToTokens for Number {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Literal(number) => number.to_tokens(tokens),
            Self::Expression(expression) => expression.to_tokens(tokens),
        }
    }
}

/// Reads a string literal with `read`, whose complaint lands on the literal.
pub(crate) fn text<T>(
    value: &Expr,
    example: &str,
    read: impl FnOnce(&str) -> Result<T, String>,
) -> syn::Result<T> {
    let result = match value {
        Expr::Lit(ExprLit { lit: Lit::Str(literal), .. }) => read(literal.value().trim()),
        _ => Err(format!("expected a string literal, as in `{example}`")),
    };
    result.map_err(|message| syn::Error::new_spanned(value, message))
}

/// What a limit's own headers end in.
pub(crate) fn header_word(written: &str) -> Result<String, String> {
    let plain = written.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if plain && (1..=32).contains(&written.len()) {
        Ok(written.to_ascii_lowercase())
    } else {
        Err("the end of a header's name is 1 to 32 ASCII letters, digits, `-` and `_`, as in \
             `headers = \"input-tokens\"`"
            .to_owned())
    }
}

/// Our spelling of a rate that is written as other limiters take it, such as `"100/minute"`.
pub(crate) fn rate_in_words(count: &Expr) -> Option<String> {
    let written = text(count, "", |written| Ok(written.to_lowercase())).ok()?;
    let (count, window) = written.split_once('/').or_else(|| written.split_once(" per "))?;
    let (count, window) = (count.trim().parse::<u64>().ok()?, window.trim());
    let spellings = [window.to_owned(), format!("1 {window}"), format!("calendar {window}")];
    let per = spellings.iter().find(|spelling| ratelimit_syntax::per(spelling).is_ok());
    Some(format!("{count}, per = \"{}\"", per.map_or("60s", String::as_str)))
}

pub(crate) fn statuses(written: &str) -> Result<Vec<RangeInclusive<u16>>, String> {
    let status = |item: &str| {
        let item = item.trim().to_lowercase();
        if item == "any" {
            return Err("`any` covers every status; write `charge_on = \"any\"` alone".to_owned());
        }
        let range = match item.strip_suffix("xx") {
            Some(class) => class.parse::<u8>().ok().map(|c| u16::from(c) * 100).map(|c| c..=c + 99),
            None => item.parse().ok().map(|code| code..=code),
        };
        range.filter(|range| (100..600).contains(range.start())).ok_or_else(|| {
            format!("`{item}` is not a status; list classes or codes, as in \"2xx\" or \"401,403\"")
        })
    };
    written.split(',').map(status).collect()
}

/// The text of an expression without white space.
pub(crate) fn compact(expression: &Expr) -> String {
    expression.to_token_stream().to_string().split_whitespace().collect()
}
