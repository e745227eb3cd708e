//! Validates the options that describe a limit itself.

use std::time::Duration;

use ratelimit_syntax::key::{self, Alternative, Kind};
use ratelimit_syntax::{
    MAX_COUNT, MAX_IN_FLIGHT, ONLY_A_BUCKET_BURSTS, Per, Unit, choice, nearest, zone,
};
use syn::{Expr, LitStr};

use crate::mistakes::Mistakes;
use crate::options::{Options, Written, missing};
use crate::outcome::{self, ChargeOn, Statuses};
use crate::values::{self, Number, compact};

pub(crate) const MAX_THRESHOLDS: usize = 8;

pub(crate) struct Declaration {
    pub(crate) count: Number,
    pub(crate) window: Option<Window>,
    pub(crate) algorithm: Algorithm,
    pub(crate) burst: Option<Number>,
    pub(crate) key: Vec<Alternative>,
    pub(crate) name: Option<String>,
    pub(crate) on_store_error: Option<OnStoreError>,
    /// A plan without a number is unlimited.
    pub(crate) plans: Vec<(LitStr, Option<Number>)>,
    pub(crate) charge_on: Option<ChargeOn>,
    pub(crate) reset_on: Option<Statuses>,
    pub(crate) ban: Vec<Duration>,
    /// In rising order.
    pub(crate) notify_at: Vec<u8>,
    pub(crate) headers: Option<String>,
    pub(crate) show_key: bool,
    pub(crate) shadow: bool,
}

pub(crate) enum Window {
    Literal(Duration),
    /// A `Duration` whose value is left to the compiler.
    Constant(Box<Expr>),
    /// With the name of its time zone.
    Calendar(Unit, &'static str),
}

impl PartialEq for Window {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Literal(a), Self::Literal(b)) => a == b,
            (Self::Constant(a), Self::Constant(b)) => compact(a) == compact(b),
            (Self::Calendar(a, a_zone), Self::Calendar(b, b_zone)) => (a, a_zone) == (b, b_zone),
            _ => false,
        }
    }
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

impl Declaration {
    pub(crate) fn read(options: &Options, mistakes: &mut Mistakes) -> Option<Self> {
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
        let window = read_window(options, mistakes);
        // `None` if it is misspelt, and then nothing can be said to contradict it.
        let algorithm = match &options.algo {
            Some(algo) => algo.text(|t| choice("algorithm", t, &ALGORITHMS), mistakes),
            None if matches!(window, Some(Window::Calendar(..))) => Some(Algorithm::Fixed),
            None => Some(Algorithm::Sliding),
        };
        let most = if algorithm == Some(Algorithm::Concurrent) { MAX_IN_FLIGHT } else { MAX_COUNT };
        let count = match &options.count {
            Some(count) => mistakes.note(Number::read(count, "the count", 1..=most)),
            None if options.garbled => None,
            None => mistakes.note(missing("start with the count: `100, per = \"60s\"`")),
        };
        let counted = count.is_some();
        let Options { burst, key, name, on_store_error, plans, charge_on, reset_on, ban, .. } =
            options;
        let charge_on = charge_on.as_ref().and_then(|when| ChargeOn::read(when, mistakes));
        let declaration = Self {
            count: count.unwrap_or(Number::Literal(most)),
            window,
            algorithm: algorithm.unwrap_or(Algorithm::Sliding),
            burst: burst
                .as_ref()
                .and_then(|burst| mistakes.note(Number::read(&burst.value, "`burst`", 1..=most))),
            key: key.as_ref().and_then(|key| read_key(key, mistakes)).unwrap_or_default(),
            name: name.as_ref().and_then(|name| name.text(ratelimit_syntax::name, mistakes)),
            on_store_error: on_store_error
                .as_ref()
                .and_then(|mode| mode.text(|t| choice("mode", t, &MODES), mistakes)),
            plans: read_plans(plans.as_ref().map_or(&[], |plans| &plans.value), most, mistakes),
            reset_on: reset_on
                .as_ref()
                .and_then(|when| outcome::read_reset_on(when, charge_on.as_ref(), mistakes)),
            charge_on,
            ban: ban.as_ref().map_or(Vec::new(), |ban| outcome::read_ban(ban, mistakes)),
            notify_at: options
                .notify_at
                .as_ref()
                .map_or(Vec::new(), |list| read_thresholds(list, mistakes)),
            headers: options
                .headers
                .as_ref()
                .and_then(|word| word.text(values::header_word, mistakes)),
            show_key: options.show_key.is_some(),
            shadow: options.shadow.is_some(),
        };
        algorithm?;
        declaration.check_combinations(options, mistakes);
        counted.then_some(declaration)
    }

    fn check_combinations(&self, options: &Options, mistakes: &mut Mistakes) {
        if self.algorithm == Algorithm::Concurrent {
            for Written { name, .. } in
                [&options.per, &options.charge_on, &options.reset_on, &options.ban]
                    .into_iter()
                    .flatten()
            {
                mistakes
                    .add(name, format!("`concurrent` counts requests in flight; remove `{name}`"));
            }
        }
        if let (Some(Window::Calendar(..)), Some(algo)) = (&self.window, &options.algo)
            && matches!(self.algorithm, Algorithm::Sliding | Algorithm::TokenBucket)
        {
            let message = "a calendar period returns the whole count when it ends; remove `algo`, \
                           or give `per` a duration";
            mistakes.add(&algo.value, message);
        }
        if let Some(burst) = &options.burst
            && self.algorithm != Algorithm::TokenBucket
        {
            mistakes.add(&burst.name, ONLY_A_BUCKET_BURSTS);
        }
        if let Some(notify_at) = &options.notify_at
            && self.algorithm != Algorithm::Fixed
        {
            let message = "`notify_at` tells once in a period; write `algo = \"fixed\"`, or a calendar period such as `per = \"calendar month\"`";
            mistakes.add(&notify_at.name, message);
        }
        if let Some(key_by) = &options.key_by
            && self.key.first().is_some_and(|key| key.is_only(Kind::Global))
        {
            let message = "`key = \"global\"` is one budget for everyone; remove it, or `key_by`";
            mistakes.add(&key_by.name, message);
        }
        if let Some(mode) = &options.on_store_error
            && self.shadow
            && self.on_store_error == Some(OnStoreError::Closed)
        {
            let message =
                "a `shadow` limit never refuses, so it cannot be \"closed\"; remove one of them";
            mistakes.add(&mode.name, message);
        }
        if let Some(plans) = &options.plans
            && plans.value.is_empty()
        {
            mistakes.add(&plans.name, "list a plan, as in `plans(pro = 1000)`");
        }
        if self.algorithm != Algorithm::Concurrent && options.per.is_none() && !options.garbled {
            mistakes.note::<()>(missing("add the window, as in `per = \"60s\"`"));
        }
        self.check_cost(options, mistakes);
    }

    /// A `limit!` may get its `key_by` where it is used, so the runtime checks those.
    pub(crate) fn check_reset_on(&self, options: &Options, mistakes: &mut Mistakes) {
        let is_misread = options.garbled || options.key.is_some() && self.key.is_empty();
        let names_accounts =
            !self.key.is_empty() && self.key.iter().all(Alternative::can_name_an_account);
        if let (Some(reset_on), None) = (&options.reset_on, &options.key_by)
            && self.algorithm != Algorithm::Concurrent
            && !(names_accounts || is_misread)
        {
            let message = "with this key, logging in to one account would clear the guesses at \
                           another; add the account, as in `key = \"ip\", key_by = form.email`";
            mistakes.add(&reset_on.name, message);
        }
    }

    /// The plain case, for the best message. The runtime checks the rest during compilation.
    fn check_cost(&self, options: &Options, mistakes: &mut Mistakes) {
        let fixed_capacity = self.plans.is_empty() && options.quota.is_none();
        if fixed_capacity
            && let Some(Written { value: written, .. }) = &options.cost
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

fn read_window(options: &Options, mistakes: &mut Mistakes) -> Option<Window> {
    let zone = options.zone.as_ref().and_then(|written| written.text(zone, mistakes));
    let window = match &options.per {
        None => None,
        Some(per @ Written { value: Expr::Lit(_), .. }) => {
            Some(match per.text(ratelimit_syntax::per, mistakes)? {
                Per::Window(window) => Window::Literal(window),
                Per::Calendar(unit) => return Some(Window::Calendar(unit, zone.unwrap_or("UTC"))),
            })
        }
        Some(per) => Some(Window::Constant(Box::new(per.value.clone()))),
    };
    if let Some(zone) = &options.zone {
        let message =
            "only a calendar period has a `zone`; write `per = \"calendar day\"`, or remove it";
        mistakes.add(&zone.name, message);
    }
    window
}

fn read_key(key: &Written, mistakes: &mut Mistakes) -> Option<Vec<Alternative>> {
    if let Expr::Field(_) | Expr::MethodCall(_) = key.value {
        mistakes.add(&key.value, "`key` takes sources in quotes; for a value write `key_by =`");
        return None;
    }
    key.text(key::read, mistakes)
}

fn read_thresholds(option: &Written, mistakes: &mut Mistakes) -> Vec<u8> {
    let written = match &option.value {
        Expr::Array(list) => list.elems.iter().collect(),
        single => vec![single],
    };
    if !(1..=MAX_THRESHOLDS).contains(&written.len()) {
        mistakes.add(
            &option.value,
            format!("list 1 to {MAX_THRESHOLDS} percentages, as in `{}`", option.example),
        );
    }
    let mut percents = Vec::new();
    for item in written {
        match mistakes.note(Number::read(item, "a percentage", 1..=u8::MAX.into())) {
            Some(Number::Literal(percent))
                if percents.iter().any(|&earlier| u64::from(earlier) == percent) =>
            {
                mistakes.add(item, format!("{percent} is given twice; remove one"));
            }
            Some(Number::Literal(percent)) => percents.extend(u8::try_from(percent)),
            Some(Number::Expression(_)) => {
                mistakes.add(item, format!("expected plain numbers, as in `{}`", option.example));
            }
            None => {}
        }
    }
    percents.sort_unstable();
    percents
}

fn read_plans(
    written: &[(LitStr, Expr)],
    most: u64,
    mistakes: &mut Mistakes,
) -> Vec<(LitStr, Option<Number>)> {
    let mut plans: Vec<(LitStr, Option<Number>)> = Vec::new();
    for (name, count) in written {
        let plan = name.value();
        if plans.iter().any(|(earlier, _)| earlier.value().eq_ignore_ascii_case(&plan)) {
            mistakes.add(name, format!("the plan `{plan}` is given twice; remove one"));
        }
        let count = match compact(count).as_str() {
            "unlimited" => None,
            word if nearest(word, &["unlimited"]).is_some()
                && !word.contains(char::is_uppercase) =>
            {
                mistakes.add(count, "did you mean `unlimited`, without quotes?");
                None
            }
            _ => mistakes.note(Number::read(count, "a plan's count", 0..=most)),
        };
        plans.push((name.clone(), count));
    }
    plans
}
