//! Validates options into a [`Rule`], from which code can be generated without further errors.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use ratelimit_syntax::MAX_COUNT;
use ratelimit_syntax::key::Kind;
use syn::Expr;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};

use crate::declaration::Declaration;

use crate::mistakes::Mistakes;
use crate::options::{Options, Scope, Written};
use crate::values::{Number, compact};

/// A stage travels to Redis in one call, whose keys are numbered in one byte.
const MAX_STACK: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Handler,
    Static,
}

/// One attribute, or one `limit!`.
pub(crate) struct Rule {
    pub(crate) span: Span,
    pub(crate) place: Place,
    pub(crate) runtime: TokenStream,
    pub(crate) budget: Budget,
    pub(crate) cost: Option<(Number, Span)>,
    pub(crate) key_by: Option<Expr>,
    pub(crate) caller: Option<Expr>,
    pub(crate) quota: Option<Expr>,
    pub(crate) skip_if: Option<Expr>,
}

pub(crate) enum Budget {
    Shared(Box<Expr>),
    Own(Box<Declaration>),
}

impl Rule {
    pub(crate) fn read(tokens: TokenStream, place: Place, mistakes: &mut Mistakes) -> Option<Self> {
        let span = tokens.clone().into_iter().next().map_or_else(Span::call_site, |t| t.span());
        let options = Options::parse(tokens, mistakes);
        if place == Place::Static {
            for name in options.names_in(Scope::Handler) {
                mistakes.add(name, format!("`{name}` belongs in `#[rate_limit(…)]` on a handler"));
            }
        }
        let runtime = match options.runtime.as_ref().map(|runtime| &runtime.value) {
            None => quote!(::ratelimit_runtime),
            Some(Expr::Path(path)) => path.to_token_stream(),
            Some(other) => {
                mistakes.add(other, "expected a path without quotes, as in `crate = limiter`");
                TokenStream::new()
            }
        };
        let cost = options.cost.as_ref().and_then(|Written { value: cost, .. }| {
            Some((mistakes.note(Number::read(cost, "a cost", 0..=MAX_COUNT))?, cost.span()))
        });
        let key_by = code(options.key_by.as_ref(), mistakes);
        let caller = code(options.caller.as_ref(), mistakes);
        let quota = code(options.quota.as_ref(), mistakes);
        let skip_if = code(options.skip_if.as_ref(), mistakes);
        for option in
            [&options.cost, &options.key_by, &options.caller, &options.quota].into_iter().flatten()
        {
            FindExits(&option.name, mistakes).visit_expr_mut(&mut option.value.clone());
        }
        let budget = if let Some(shared) = code(options.shared.as_ref(), mistakes) {
            check_shared(&options, mistakes);
            Budget::Shared(Box::new(shared))
        } else {
            let declaration = Declaration::read(&options, mistakes)?;
            if place == Place::Handler {
                declaration.check_reset_on(&options, mistakes);
            }
            Budget::Own(Box::new(declaration))
        };
        Some(Self { span, place, runtime, budget, cost, key_by, caller, quota, skip_if })
    }

    /// Whether the rule needs the handler's arguments, and so waits for the extractors.
    pub(crate) fn is_deferred(&self) -> bool {
        let computed = matches!(self.cost, Some((Number::Expression(_), _)));
        computed || self.key_by.is_some() || self.caller.is_some() || self.quota.is_some()
    }

    /// Whether anything but a request needs to know of it, such as the checks at start-up.
    pub(crate) fn is_registered(&self) -> bool {
        let is_shared = matches!(self.budget, Budget::Shared(_));
        is_shared || self.quota.is_some() || matches!(self.cost, Some((Number::Literal(_), _)))
    }

    /// The `key_by` expression without white space, which compilers print differently.
    pub(crate) fn key_by_text(&self) -> Option<String> {
        self.key_by.as_ref().map(compact)
    }

    /// Whether both would count in the same place.
    fn duplicates(&self, other: &Self) -> bool {
        let same_key_by = self.key_by_text() == other.key_by_text();
        let same_caller = self.caller.as_ref().map(compact) == other.caller.as_ref().map(compact);
        match (&self.budget, &other.budget) {
            (Budget::Shared(a), Budget::Shared(b)) => {
                compact(a) == compact(b) && same_key_by && same_caller
            }
            (Budget::Own(a), Budget::Own(b)) if a.name.is_some() => a.name == b.name,
            (Budget::Own(a), Budget::Own(b)) => {
                let by_address = |d: &Declaration| {
                    self.key_by.is_none() && d.key.iter().all(|key| key.is_only(Kind::Ip))
                };
                b.name.is_none()
                    && (a.algorithm, &a.window, a.shadow) == (b.algorithm, &b.window, b.shadow)
                    && (a.key == b.key || (by_address(a) && by_address(b)))
                    && a.headers == b.headers
                    && same_key_by
            }
            _ => false,
        }
    }
}

/// The handler's `caller` expression, if it has exactly one, however often that is written.
pub(crate) fn common_caller(rules: &[Rule]) -> Option<&Expr> {
    let mut callers = rules.iter().filter_map(|rule| rule.caller.as_ref());
    callers.next().filter(|first| callers.all(|other| compact(other) == compact(first)))
}

pub(crate) fn check_stack(rules: &[Rule], mistakes: &mut Mistakes) {
    for (index, rule) in rules.iter().enumerate() {
        let message = if index == MAX_STACK {
            format!("a handler takes at most {MAX_STACK} limits; remove this one")
        } else if rules[..index].iter().any(|earlier| earlier.duplicates(rule)) {
            "this limit counts in the same budget as one above it; remove one, or give each a \
             `name` of its own"
                .to_owned()
        } else {
            continue;
        };
        mistakes.note::<()>(Err(syn::Error::new(rule.span, message)));
    }
}

fn check_shared(options: &Options, mistakes: &mut Mistakes) {
    if let Some(count) = &options.count {
        mistakes.add(count, "the count comes from the limit that `use` names; remove it here");
    }
    for name in options.names_in(Scope::Limit) {
        mistakes.add(name, format!("`{name}` cannot stand beside `use`; move it into `limit!(…)`"));
    }
}

/// The value of an option that takes an expression, and never a literal.
fn code(option: Option<&Written>, mistakes: &mut Mistakes) -> Option<Expr> {
    let Written { value, example, .. } = option?;
    if matches!(value, Expr::Lit(_)) {
        mistakes.add(value, format!("expected code, not a literal, as in `{example}`"));
    }
    Some(value.clone())
}

/// Reports each `?` and `return` that would leave the handler from the option with this name.
struct FindExits<'a>(&'a syn::Ident, &'a mut Mistakes);

impl VisitMut for FindExits<'_> {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        let exit = match expression {
            Expr::Try(question) => question.question_token.to_token_stream(),
            Expr::Return(exit) => exit.return_token.to_token_stream(),
            Expr::Closure(_) | Expr::Async(_) => return,
            _ => return visit_mut::visit_expr_mut(self, expression),
        };
        let Self(name, mistakes) = self;
        let message = format!(
            "`{exit}` cannot leave the handler from `{name}`; do what can fail in an extractor, \
             or fall back to a value, as with `.ok()`"
        );
        mistakes.add(exit, message);
    }
}
