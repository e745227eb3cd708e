//! Validates options into a [`Rule`], from which code can be generated without further errors.

use std::ops::RangeInclusive;
use std::time::Duration;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::{Expr, LitStr};

use crate::duration;
use crate::key::{self, Alternative, Kind};
use crate::mistakes::Mistakes;
use crate::options::{Options, missing};
use crate::values::{self, MAX_COUNT, Number, choice, text};

const MAX_IN_FLIGHT: u64 = 10_000;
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
    pub(crate) quota: Option<Expr>,
    pub(crate) skip_if: Option<Expr>,
}

pub(crate) enum Budget {
    Shared(Box<Expr>),
    Own(Box<Declaration>),
}

pub(crate) struct Declaration {
    pub(crate) count: Number,
    pub(crate) window: Option<Duration>,
    pub(crate) algorithm: Algorithm,
    pub(crate) burst: Option<Number>,
    pub(crate) key: Vec<Alternative>,
    pub(crate) name: Option<String>,
    pub(crate) on_store_error: Option<OnStoreError>,
    /// A plan without a number is unlimited.
    pub(crate) plans: Vec<(LitStr, Option<Number>)>,
    pub(crate) charge_on: Option<ChargeOn>,
    pub(crate) ban: Option<Duration>,
    pub(crate) shadow: bool,
}

/// The variants are named as in the runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    Sliding,
    Fixed,
    TokenBucket,
    Concurrent,
}

/// The variants are named as in the runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnStoreError {
    Local,
    Open,
    Closed,
}

pub(crate) enum ChargeOn {
    Statuses(Vec<RangeInclusive<u16>>),
    Function(Box<Expr>),
}

impl Rule {
    pub(crate) fn read(tokens: TokenStream, place: Place, mistakes: &mut Mistakes) -> Option<Self> {
        let span = tokens.clone().into_iter().next().map_or_else(Span::call_site, |t| t.span());
        let options = Options::parse(tokens, mistakes);
        if place == Place::Static {
            for name in ["use", "key_by", "quota"].iter().filter_map(|name| options.name(name)) {
                mistakes.add(name, format!("`{name}` belongs in `#[rate_limit(…)]` on a handler"));
            }
        }
        let runtime = match options.value("crate") {
            None => quote!(::ratelimit_runtime),
            Some(Expr::Path(path)) => path.to_token_stream(),
            Some(other) => {
                mistakes.add(other, "expected a path without quotes, as in `crate = limiter`");
                TokenStream::new()
            }
        };
        let cost = options.value("cost").and_then(|cost| {
            Some((mistakes.note(Number::read(cost, "a cost", 0..=MAX_COUNT))?, cost.span()))
        });
        let mut code = |option, example| {
            let value = options.value(option)?;
            if matches!(value, Expr::Lit(_)) {
                mistakes.add(value, format!("expected code, not a literal, as in `{example}`"));
            }
            Some(value.clone())
        };
        let key_by = code("key_by", "key_by = form.email");
        let quota = code("quota", "quota = Some(Quota::new(100))");
        let skip_if = code("skip_if", "skip_if = is_probe");
        let budget = if let Some(shared) = code("use", "use = API") {
            check_shared(&options, mistakes);
            Budget::Shared(Box::new(shared))
        } else {
            Budget::Own(Box::new(Declaration::read(&options, mistakes)?))
        };
        Some(Self { span, place, runtime, budget, cost, key_by, quota, skip_if })
    }

    /// Whether the rule needs the handler's arguments, and so waits for the extractors.
    pub(crate) fn is_late(&self) -> bool {
        let computed = matches!(self.cost, Some((Number::Expression(_), _)));
        computed || self.key_by.is_some() || self.quota.is_some()
    }

    /// The `key_by` expression without white space, which compilers print differently.
    pub(crate) fn key_by_text(&self) -> Option<String> {
        self.key_by.as_ref().map(compact)
    }

    /// Whether both would count in the same place.
    fn duplicates(&self, other: &Self) -> bool {
        let same_key_by = self.key_by_text() == other.key_by_text();
        match (&self.budget, &other.budget) {
            (Budget::Shared(a), Budget::Shared(b)) => compact(a) == compact(b) && same_key_by,
            (Budget::Own(a), Budget::Own(b)) if a.name.is_some() => a.name == b.name,
            (Budget::Own(a), Budget::Own(b)) => {
                let by_address = |d: &Declaration| {
                    self.key_by.is_none() && d.key.iter().all(|key| key.is_only(Kind::Ip))
                };
                b.name.is_none()
                    && (a.algorithm, a.window, a.shadow) == (b.algorithm, b.window, b.shadow)
                    && (a.key == b.key || (by_address(a) && by_address(b)))
                    && same_key_by
            }
            _ => false,
        }
    }
}

fn compact(expression: &Expr) -> String {
    expression.to_token_stream().to_string().split_whitespace().collect()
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
    const BESIDE: [&str; 6] = ["use", "cost", "key_by", "quota", "skip_if", "crate"];
    if let Some(count) = &options.count {
        mistakes.add(count, "the count comes from the limit that `use` names; remove it here");
    }
    for name in options.names().filter(|name| !BESIDE.iter().any(|beside| name == beside)) {
        mistakes.add(name, format!("`{name}` cannot stand beside `use`; move it into `limit!(…)`"));
    }
}

impl Declaration {
    fn read(options: &Options, mistakes: &mut Mistakes) -> Option<Self> {
        const ALGORITHMS: [(&str, Algorithm); 4] = [
            ("sliding", Algorithm::Sliding),
            ("fixed", Algorithm::Fixed),
            ("token_bucket", Algorithm::TokenBucket),
            ("concurrent", Algorithm::Concurrent),
        ];
        const MODES: [(&str, OnStoreError); 3] = [
            ("local", OnStoreError::Local),
            ("open", OnStoreError::Open),
            ("closed", OnStoreError::Closed),
        ];
        let mut reader = Reader { options, mistakes };
        // `None` if it is misspelt, and then nothing can be said to contradict it.
        let algorithm = match options.value("algo") {
            Some(_) => reader.text("algo", "sliding", |t| choice("algorithm", t, &ALGORITHMS)),
            None => Some(Algorithm::Sliding),
        };
        let most = if algorithm == Some(Algorithm::Concurrent) { MAX_IN_FLIGHT } else { MAX_COUNT };
        let count = match &options.count {
            Some(count) => reader.mistakes.note(Number::read(count, "the count", 1..=most)),
            None if options.garbled => None,
            None => reader.mistakes.note(missing("start with the count: `100, per = \"60s\"`")),
        };
        let counted = count.is_some();
        let declaration = Self {
            count: count.unwrap_or(Number::Literal(most)),
            window: reader.text("per", "60s", duration::read),
            algorithm: algorithm.unwrap_or(Algorithm::Sliding),
            burst: options
                .value("burst")
                .and_then(|burst| reader.mistakes.note(Number::read(burst, "`burst`", 1..=most))),
            key: reader.key(),
            name: reader.text("name", "search", values::name),
            on_store_error: reader.text("on_store_error", "closed", |t| choice("mode", t, &MODES)),
            plans: reader.plans(most),
            charge_on: match options.value("charge_on") {
                Some(Expr::Lit(_)) | None => {
                    reader.text("charge_on", "4xx", values::statuses).map(ChargeOn::Statuses)
                }
                Some(function) => Some(ChargeOn::Function(Box::new(function.clone()))),
            },
            ban: reader.text("ban", "15m", duration::read),
            shadow: options.name("shadow").is_some(),
        };
        algorithm?;
        declaration.check_combinations(options, mistakes);
        counted.then_some(declaration)
    }

    fn check_combinations(&self, options: &Options, mistakes: &mut Mistakes) {
        let mut forbid = |option, when: bool, message: &str| {
            if let (Some(name), true) = (options.name(option), when) {
                mistakes.add(name, message);
            }
        };
        let concurrent = self.algorithm == Algorithm::Concurrent;
        for option in ["per", "charge_on", "ban"] {
            let message = format!("`concurrent` counts requests in flight; remove `{option}`");
            forbid(option, concurrent, &message);
        }
        forbid(
            "burst",
            self.algorithm != Algorithm::TokenBucket,
            "only a token bucket has a `burst`; add `algo = \"token_bucket\"`, or remove it",
        );
        forbid(
            "key_by",
            self.key.first().is_some_and(|key| key.is_only(Kind::Global)),
            "`key = \"global\"` is one budget for everyone; remove it, or `key_by`",
        );
        forbid(
            "on_store_error",
            self.shadow && self.on_store_error == Some(OnStoreError::Closed),
            "a `shadow` limit never refuses, so it cannot be \"closed\"; remove one of them",
        );
        forbid("plans", options.plans.is_empty(), "list a plan, as in `plans(pro = 1000)`");
        if !concurrent && options.name("per").is_none() && !options.garbled {
            mistakes.note::<()>(missing("add the window, as in `per = \"60s\"`"));
        }
        self.check_cost(options, mistakes);
    }

    /// The plain case, for the best message. The runtime checks the rest during compilation.
    fn check_cost(&self, options: &Options, mistakes: &mut Mistakes) {
        let fixed_capacity = self.plans.is_empty() && options.name("quota").is_none();
        if let Some(written) = options.value("cost").filter(|_| fixed_capacity)
            && let Ok(Number::Literal(cost)) = Number::read(written, "", 0..=MAX_COUNT)
            && let Some(capacity) = self.burst.as_ref().unwrap_or(&self.count).literal()
            && cost > capacity
        {
            let room = if self.burst.is_some() { "`burst`" } else { "the count" };
            let message =
                format!("a cost of {cost} can never fit in {capacity}; lower it, or raise {room}");
            mistakes.add(written, message);
        }
    }
}

struct Reader<'a> {
    options: &'a Options,
    mistakes: &'a mut Mistakes,
}

impl Reader<'_> {
    fn text<T>(
        &mut self,
        option: &str,
        example: &str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let value = self.options.value(option)?;
        self.mistakes.note(text(value, &format!("{option} = \"{example}\""), read))
    }

    fn key(&mut self) -> Vec<Alternative> {
        if let Some(code @ (Expr::Field(_) | Expr::MethodCall(_))) = self.options.value("key") {
            self.mistakes.add(code, "`key` takes sources in quotes; for a value write `key_by =`");
            return Vec::new();
        }
        self.text("key", "api_key|ip", key::read).unwrap_or_default()
    }

    fn plans(&mut self, most: u64) -> Vec<(LitStr, Option<Number>)> {
        let mut plans: Vec<(LitStr, Option<Number>)> = Vec::new();
        for (name, count) in &self.options.plans {
            let plan = name.value();
            if plans.iter().any(|(earlier, _)| earlier.value().eq_ignore_ascii_case(&plan)) {
                self.mistakes.add(name, format!("the plan `{plan}` is given twice; remove one"));
            }
            let count = match compact(count).as_str() {
                "unlimited" => None,
                word if crate::mistakes::nearest(word, &["unlimited"]).is_some()
                    && !word.contains(char::is_uppercase) =>
                {
                    self.mistakes.add(count, "did you mean `unlimited`, without quotes?");
                    None
                }
                _ => self.mistakes.note(Number::read(count, "a plan's count", 0..=most)),
            };
            plans.push((name.clone(), count));
        }
        plans
    }
}
