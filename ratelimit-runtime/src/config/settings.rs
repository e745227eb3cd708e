//! What each setting does to the builder.

use std::collections::BTreeMap;

use ratelimit_syntax::{canonical, duration, unknown};
use serde_json::{Map, Value};

use super::limits::{self, Limits};
use super::value::Setting;
use crate::digest::Digest;
use crate::error::Error;
use crate::http::HeaderStyle;
use crate::limit::{OnStoreError, Tuning};
use crate::limiter::{Builder, RateLimiter};
use crate::quantity::Scale;

type Apply = fn(Builder, &Setting) -> Result<Builder, Error>;

/// The settings that need no other.
const SIMPLE: &[(&str, Apply)] = &[
    ("prefix", |builder, value| Ok(builder.prefix(value.text()?))),
    ("deadline", |builder, value| Ok(builder.deadline(value.read(duration)?))),
    ("on_store_error", |builder, value| Ok(builder.on_store_error(value.choice(&MODES)?))),
    ("prefetch", |builder, value| Ok(builder.prefetch(value.flag()?))),
    ("serverless", |builder, value| Ok(builder.serverless(value.flag()?))),
    ("max_queued", |builder, value| Ok(builder.max_queued(value.number()?))),
    ("max_waiting", |builder, value| Ok(builder.max_waiting(value.number()?))),
    ("max_clients", |builder, value| Ok(builder.max_clients(value.number()?))),
    ("max_memory", |builder, value| Ok(builder.max_memory(value.number()?))),
    ("slot_lease", |builder, value| Ok(builder.slot_lease(value.read(duration)?))),
    ("overrides", overrides),
    ("api_key_header", |builder, value| Ok(builder.api_key_header(value.text()?))),
    ("api_key_from_bearer", |builder, value| flag(builder, value, Builder::api_key_from_bearer)),
    ("trusted_proxies", trusted_proxies),
    ("trusted_hops", |builder, value| Ok(builder.trusted_hops(value.number()?))),
    ("client_ip_header", |builder, value| Ok(builder.client_ip_header(value.text()?))),
    ("key_secret", |builder, value| Ok(builder.key_secret(value.text()?))),
    ("ipv6_prefix", |builder, value| Ok(builder.ipv6_prefix(value.number()?))),
    ("allow_ranges", |builder, value| Ok(builder.allow_ranges(value.list()?))),
    ("allow_callers", |builder, value| Ok(builder.allow_callers(value.list()?))),
    ("deny_ranges", |builder, value| Ok(builder.deny_ranges(value.list()?))),
    ("deny_callers", |builder, value| Ok(builder.deny_callers(value.list()?))),
    ("name_clients", |builder, value| flag(builder, value, Builder::name_clients)),
    ("headers", |builder, value| Ok(builder.headers(value.choice(&STYLES)?))),
    ("problem_details", |builder, value| flag(builder, value, Builder::problem_details)),
];
const TLS: [&str; 4] =
    ["tls_server_name", "tls_root_certificate", "tls_client_certificate", "tls_client_key"];

const MODES: [(&str, OnStoreError); 3] = [
    ("local", OnStoreError::Local),
    ("open", OnStoreError::Open),
    ("closed", OnStoreError::Closed),
];
const STYLES: [(&str, HeaderStyle); 4] = [
    ("x_rate_limit", HeaderStyle::XRateLimit),
    ("rate_limit", HeaderStyle::RateLimit),
    ("ietf", HeaderStyle::Ietf),
    ("none", HeaderStyle::None),
];

/// Of all settings but `limits`.
pub(super) fn names() -> Vec<&'static str> {
    SIMPLE.iter().map(|(name, _)| *name).chain(TLS).chain(["store", "scale"]).collect()
}

/// The settings that have a known name and are not blank.
pub(super) struct Written {
    /// What this source calls the setting `store`.
    store_name: &'static str,
    settings: BTreeMap<String, Setting>,
    pub(super) limits: Limits,
}

pub(super) fn of_table(table: Map<String, Value>) -> Result<Written, Error> {
    let mut written = Written::new("store");
    let names = [&names()[..], &["limits"]].concat();
    for (name, value) in table {
        let key = canonical(&name);
        let setting = Setting { name, value };
        if !names.contains(&&*key) {
            return Err(Error::invalid(unknown("setting", &setting.name, &names)));
        } else if key != "limits" {
            written.add(&key, setting)?;
        } else if !setting.is_blank() {
            for (name, fields) in setting.table()? {
                let limit = limits::spell(&name, &fields)?;
                for (field, setting) in fields.table()? {
                    written.limits.set(limit, &field, &setting)?;
                }
            }
        }
    }
    Ok(written)
}

impl Written {
    pub(super) fn new(store_name: &'static str) -> Self {
        Self { store_name, settings: BTreeMap::new(), limits: Limits::default() }
    }

    pub(super) fn add(&mut self, key: &str, setting: Setting) -> Result<(), Error> {
        if setting.is_blank() {
            return Ok(());
        }
        let earlier = self.settings.insert(key.to_owned(), setting);
        earlier.map_or(Ok(()), |earlier| Err(earlier.mistake("it is given twice")))
    }

    /// With what `later` says in place of what this does.
    pub(super) fn under(mut self, later: Self) -> Self {
        self.settings.extend(later.settings);
        self.limits.0.extend(later.limits.0);
        Self { store_name: later.store_name, ..self }
    }

    /// What can be reloaded, and a hash of each other setting.
    pub(super) fn split(mut self) -> Result<(Tuning, BTreeMap<String, Digest>), Error> {
        let read = |text: &str| Ok(Scale::try_from(text.parse().unwrap_or(f64::NAN))?);
        let scale = self.settings.remove("scale").map(|scale| scale.read(read)).transpose()?;
        let hashes = self.settings.into_iter().map(|(name, setting)| (name, setting.digest()));
        Ok((Tuning { scale, limits: self.limits.0 }, hashes.collect()))
    }

    pub(super) fn builder(self) -> Result<Builder, Error> {
        let mut builder = self.store()?;
        for (name, apply) in SIMPLE {
            if let Some(setting) = self.settings.get(*name) {
                builder = apply(builder, setting)?;
            }
        }
        builder = tls(builder, TLS.map(|name| self.settings.get(name)))?;
        (builder.configuration.tuning, builder.configuration.fixed_settings) = self.split()?;
        Ok(builder)
    }

    /// No message quotes the value, which may hold a password.
    fn store(&self) -> Result<Builder, Error> {
        const CHOICES: &str =
            "a URL like `redis://host:6379`, `memory` for a single instance, or `off`";
        let Some(setting) = self.settings.get("store") else {
            let name = self.store_name;
            return Err(Error::invalid(format!(
                "the setting `{name}` is missing; give it {CHOICES}"
            )));
        };
        match setting.text()? {
            store if store.eq_ignore_ascii_case("memory") => Ok(RateLimiter::in_memory()),
            store if store.eq_ignore_ascii_case("off") => Ok(RateLimiter::disabled()),
            store if !store.contains(":/") => Err(setting.mistake(format!("expected {CHOICES}"))),
            #[cfg(feature = "redis")]
            url => Ok(RateLimiter::redis(url)),
            #[cfg(not(feature = "redis"))]
            _ => Err(setting.mistake("it needs the `redis` feature of ratelimit-runtime")),
        }
    }
}

fn flag(builder: Builder, value: &Setting, set: fn(Builder) -> Builder) -> Result<Builder, Error> {
    Ok(if value.flag()? { set(builder) } else { builder })
}

/// An empty list is as if there were none, so that it can stand beside `trusted_hops`.
fn trusted_proxies(builder: Builder, value: &Setting) -> Result<Builder, Error> {
    let ranges = value.list()?;
    Ok(if ranges.is_empty() { builder } else { builder.trusted_proxies(ranges) })
}

fn overrides(mut builder: Builder, setting: &Setting) -> Result<Builder, Error> {
    let overrides = match &setting.value {
        Value::String(json) => serde_json::from_str(json),
        list => serde_json::from_value(list.clone()),
    };
    builder.configuration.overrides = overrides.map_err(|error| setting.mistake(error))?;
    Ok(builder)
}

#[cfg(feature = "tls")]
fn tls(mut builder: Builder, settings: [Option<&Setting>; 4]) -> Result<Builder, Error> {
    let [server_name, root, certificate, key] = settings;
    if let Some(name) = server_name {
        builder = builder.tls_server_name(name.text()?);
    }
    if let Some(root) = root {
        builder = builder.tls_root_certificate(root.text()?);
    }
    match (certificate, key) {
        (Some(certificate), Some(key)) => {
            Ok(builder.tls_client_certificate(certificate.text()?, key.text()?))
        }
        (Some(half), None) | (None, Some(half)) => {
            Err(half.mistake("`tls_client_certificate` and `tls_client_key` go together"))
        }
        (None, None) => Ok(builder),
    }
}

#[cfg(not(feature = "tls"))]
fn tls(builder: Builder, settings: [Option<&Setting>; 4]) -> Result<Builder, Error> {
    match settings.into_iter().flatten().next() {
        Some(setting) => Err(setting.mistake("it needs the `tls` feature of ratelimit-runtime")),
        None => Ok(builder),
    }
}
