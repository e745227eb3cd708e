//! Reads one value. Any kind may come as text, since the environment has nothing else.
//!
//! An error tells what was expected, and the caller adds the setting's name.

use std::str::FromStr;

use ratelimit_syntax::canonical;
use serde_json::Value;

use crate::digest::Digest;
use crate::error::Error;

/// A value, with the name of its setting as the user wrote that.
pub(super) struct Setting {
    pub(super) name: String,
    pub(super) value: Value,
}

impl Setting {
    pub(super) fn mistake(&self, mistake: impl std::fmt::Display) -> Error {
        Error::invalid(format!("the setting `{}` is wrong: {mistake}", self.name))
    }

    pub(super) fn is_blank(&self) -> bool {
        self.value.is_null() || self.value.as_str().is_some_and(|text| text.trim().is_empty())
    }

    /// Tells whether the value has changed, without keeping a password.
    pub(super) fn digest(&self) -> Digest {
        let items = self.value.is_array().then(|| self.list().ok()).flatten();
        let text = text(&self.value).or(items.map(|items| items.join(",")));
        Digest::default().then("setting", text.unwrap_or_else(|| self.value.to_string()).as_bytes())
    }

    /// The settings in a table.
    pub(super) fn table(&self) -> Result<Vec<(String, Self)>, Error> {
        let table = self.value.as_object().ok_or_else(|| self.mistake("expected a table"))?;
        Ok(table.iter().map(|(key, value)| self.part(key, value.clone())).collect())
    }

    pub(super) fn part(&self, key: &str, value: Value) -> (String, Self) {
        let key = key.trim();
        (key.to_owned(), Self { name: format!("{}.{key}", self.name), value })
    }

    pub(super) fn text(&self) -> Result<String, Error> {
        text(&self.value).ok_or_else(|| self.mistake("expected one value, and not a list or table"))
    }

    pub(super) fn read<T>(&self, read: impl Fn(&str) -> Result<T, String>) -> Result<T, Error> {
        read(&self.text()?).map_err(|mistake| self.mistake(mistake))
    }

    pub(super) fn number<T: FromStr>(&self) -> Result<T, Error> {
        self.read(|text| {
            let mistake = || format!("`{text}` is not a whole number, or is out of range");
            text.replace('_', "").parse().map_err(|_| mistake())
        })
    }

    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Error> {
        // `X-RateLimit`, `XRateLimit` and `x_rate_limit` are one word.
        let letters = |word: &str| canonical(word).replace('_', "");
        self.read(|text| match choices.iter().find(|(name, _)| letters(name) == letters(text)) {
            Some((_, value)) => Ok(*value),
            None => ratelimit_syntax::choice("value", text, choices),
        })
    }

    pub(super) fn flag(&self) -> Result<bool, Error> {
        self.read(|text| match &*text.to_lowercase() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(format!("expected `true` or `false`, not `{text}`")),
        })
    }

    pub(super) fn list(&self) -> Result<Vec<String>, Error> {
        let mut items: Vec<String> = match &self.value {
            Value::Array(items) => items.iter().map(text).collect(),
            // The form of a file, pasted into a variable.
            Value::String(pasted) if pasted.trim().starts_with('[') => {
                serde_json::from_str(pasted).ok()
            }
            other => text(other).map(|all| all.split(',').map(|item| item.trim().into()).collect()),
        }
        .ok_or_else(|| self.mistake("expected a list of values, or text with commas"))?;
        items.retain(|item| !item.is_empty());
        Ok(items)
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}
