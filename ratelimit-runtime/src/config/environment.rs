//! Reads the `RATELIMIT_*` variables.

use std::ffi::OsString;

use ratelimit_syntax::{canonical, nearest};

use super::limits::{self, FIELDS, Limits};
use super::settings::{self, Written};
use super::value::Setting;
use crate::error::Error;
use crate::limit::Limit;

const PREFIX: &str = "ratelimit_";

/// The variables that are ours.
pub(super) fn variables() -> Vec<(String, OsString)> {
    let all = std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into_owned(), value));
    all.filter(|(name, _)| canonical(name).starts_with(PREFIX)).collect()
}

pub(super) fn read(variables: Vec<(String, OsString)>) -> Result<Written, Error> {
    let mut written = Written::new("RATELIMIT_STORE");
    for (name, value) in variables {
        let canonical = canonical(&name);
        let Some(key) = canonical.strip_prefix(PREFIX) else { continue };
        let Ok(value) = value.into_string() else {
            return Err(Error::invalid(format!("the setting `{name}` is not UTF-8")));
        };
        let setting = Setting { name, value: value.into() };
        let is_about_a_service = is_about_a_service(key, &setting);
        let read = match key.strip_prefix("limits_") {
            Some(key) => set_limit(&mut written.limits, key, &setting),
            None if settings::names().contains(&key) => written.add(key, setting),
            None => Err(unknown(key, &setting)),
        };
        if !is_about_a_service {
            read?;
        }
    }
    Ok(written)
}

/// Whether Kubernetes may have set the variable, for a Service whose name begins with `ratelimit`.
fn is_about_a_service(key: &str, setting: &Setting) -> bool {
    let is_protocol = |word: &str| matches!(word, "tcp" | "udp" | "sctp");
    let value = setting.value.as_str().unwrap_or_default();
    let words: Vec<&str> = key.split('_').collect();
    match words[..] {
        [.., "service", "host"] => true,
        [.., "port", number, protocol]
        | [.., "port", number, protocol, "proto" | "port" | "addr"]
            if number.parse::<u16>().is_ok() && is_protocol(protocol) =>
        {
            true
        }
        [.., "port"] if value.split_once("://").is_some_and(|(scheme, _)| is_protocol(scheme)) => {
            true
        }
        // A port's name may follow.
        _ => words.windows(2).any(|pair| pair == ["service", "port"]),
    }
}

/// `key` is the limit's name and a field, or its name, `plans` and a plan.
fn set_limit(limits: &mut Limits, key: &str, setting: &Setting) -> Result<(), Error> {
    let splits = key.rmatch_indices('_').map(|(at, _)| (&key[..at], &key[at + 1..]));
    let mut splits = splits.filter(|(_, rest)| FIELDS.contains(rest) || rest.starts_with("plans_"));
    let is_limit = |name: &str| Limit::all().iter().any(|limit| canonical(limit.name()) == name);
    let known = splits.clone().find(|(name, _)| is_limit(name));
    let Some((name, field)) = known.or_else(|| splits.next()) else {
        return Err(unknown(&format!("limits_{key}"), setting));
    };
    // An exact match is no proof here, since a variable cannot tell `a-b` from `a_b`.
    let limit = limits::only_alike(name, setting)?.unwrap_or(name);
    match field.strip_prefix("plans_") {
        Some(plan) => limits.set_plan(limit, plan, setting),
        None => limits.set(limit, field, setting),
    }
}

fn unknown(key: &str, setting: &Setting) -> Error {
    let of_limit =
        |limit: &Limit| FIELDS.map(|field| format!("{}_{field}", canonical(limit.name())));
    let of_limits: Vec<String> = Limit::all().iter().flat_map(of_limit).collect();
    let of_limits: Vec<&str> = of_limits.iter().map(String::as_str).collect();
    let for_a_limit = |key| nearest(key, &of_limits).map(|meant| format!("limits_{meant}"));
    let meant = match key.strip_prefix("limits_").or(key.strip_prefix("limit_")) {
        Some(key) => for_a_limit(key),
        None if of_limits.contains(&key) => for_a_limit(key),
        None => nearest(key, &settings::names()).map(str::to_owned).or_else(|| for_a_limit(key)),
    };
    let advice = match meant {
        Some(meant) => format!("did you mean `{}`?", format!("{PREFIX}{meant}").to_uppercase()),
        None => "settings look like `RATELIMIT_STORE` and `RATELIMIT_LIMITS_API_COUNT`".to_owned(),
    };
    Error::invalid(format!("unknown setting `{}`; {advice}", setting.name))
}
