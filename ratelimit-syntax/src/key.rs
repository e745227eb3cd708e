//! Reads `key = "…"`: alternatives (`|`) of combined (`+`) sources.

use std::fmt;

use crate::choice;

/// The word of a source.
#[allow(missing_docs, reason = "the names say it")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Ip,
    ApiKey,
    User,
    Tenant,
    Caller,
    Header,
    Query,
    Path,
    Route,
    Global,
}

const KINDS: [(&str, Kind); 10] = [
    ("ip", Kind::Ip),
    ("api_key", Kind::ApiKey),
    ("user", Kind::User),
    ("tenant", Kind::Tenant),
    ("caller", Kind::Caller),
    ("header", Kind::Header),
    ("query", Kind::Query),
    ("path", Kind::Path),
    ("route", Kind::Route),
    ("global", Kind::Global),
];

/// One value that says who the client is.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// What it reads.
    pub kind: Kind,
    /// What stands in its parentheses.
    pub argument: Option<String>,
}

/// Sources that must all be present.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Alternative(pub Vec<Source>);

/// Reads a whole key.
pub fn read(written: &str) -> Result<Vec<Alternative>, String> {
    let mut alternatives: Vec<Alternative> = Vec::new();
    for part in written.split('|') {
        let alternative = Alternative::read(part)?;
        if let Some(earlier) = alternatives.iter().find(|earlier| earlier.hides(&alternative)) {
            let remedy = if alternative.hides(earlier) {
                "remove one".to_owned()
            } else {
                format!("write `{alternative}|{earlier}`")
            };
            return Err(format!(
                "`{alternative}` is never reached, because `{earlier}` is present whenever it is; \
                 {remedy}"
            ));
        }
        alternatives.push(alternative);
    }
    Ok(alternatives)
}

impl Alternative {
    fn read(written: &str) -> Result<Self, String> {
        let mut sources = Vec::new();
        for part in written.split('+') {
            let source = Source::read(part.trim())?;
            if sources.contains(&source) {
                return Err(format!("`{source}` is combined with itself; remove one"));
            }
            sources.push(source);
        }
        if sources.len() > 1 && sources.iter().any(|source| source.kind == Kind::Global) {
            return Err("`global` adds nothing to a combination; remove it".to_owned());
        }
        Ok(Self(sources))
    }

    /// Whether this is present in every request in which `later` is.
    fn hides(&self, later: &Self) -> bool {
        let always = |source: &Source| matches!(source.kind, Kind::Ip | Kind::Route | Kind::Global);
        self.0.iter().all(|source| always(source) || later.0.contains(source))
    }

    /// Whether it can tell one account from another.
    #[must_use]
    pub fn can_name_an_account(&self) -> bool {
        self.0.iter().any(|source| {
            !matches!(source.kind, Kind::Ip | Kind::Tenant | Kind::Route | Kind::Global)
        })
    }

    /// Whether it has this source and no other.
    #[must_use]
    pub fn is_only(&self, kind: Kind) -> bool {
        matches!(&self.0[..], [source] if source.kind == kind)
    }
}

impl Source {
    fn read(written: &str) -> Result<Self, String> {
        if written.is_empty() {
            return Err("a key source is missing; write one like \"ip\" or \"api_key|ip\"".into());
        }
        let (word, argument) = match written.split_once('(') {
            Some((word, rest)) => {
                let closed = rest.strip_suffix(')').ok_or(format!("`{written}` needs a `)`"))?;
                (word.trim(), Some(closed.trim()))
            }
            None => (written, None),
        };
        let kind = choice("key source", word, &KINDS)?;
        let argument = match (kind, argument) {
            (Kind::Caller, None | Some("")) => {
                return Err("say which attribute, as in `caller(project)`; for the caller's id write `user`".into());
            }
            (Kind::Caller, Some(name))
                if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) =>
            {
                return Err(format!(
                    "`{name}` is not an attribute's name; write ASCII letters, digits and `-_.`, as in `caller(project)`"
                ));
            }
            (Kind::Header | Kind::Query | Kind::Path, None | Some("")) => {
                return Err(format!("say which one, as in `{word}(name)`"));
            }
            (Kind::Header, Some(name)) if !name.chars().all(is_token_character) => {
                return Err(format!(
                    "`{name}` is not a valid header name; write one like `header(x-client-id)`"
                ));
            }
            (Kind::Header | Kind::Caller, Some(name)) => Some(name.to_ascii_lowercase()),
            (Kind::Query | Kind::Path, Some(name)) => Some(name.to_owned()),
            (_, Some(_)) => return Err(format!("`{word}` takes no argument; write `{word}`")),
            (_, None) => None,
        };
        Ok(Self { kind, argument })
    }
}

/// RFC 9110's `tchar`.
fn is_token_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c)
}

impl fmt::Display for Alternative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Source::to_string).collect::<Vec<_>>().join("+"))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = KINDS.iter().find(|(_, kind)| *kind == self.kind).map_or("", |(word, _)| word);
        match &self.argument {
            Some(argument) => write!(f, "{word}({argument})"),
            None => f.write_str(word),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(written: &str) -> Result<String, String> {
        Ok(read(written)?.iter().map(ToString::to_string).collect::<Vec<_>>().join("|"))
    }

    #[test]
    fn case_and_spaces_do_not_matter() {
        let expected = "header(x-app)+user|query(Id)|ip";
        assert_eq!(canonical(" Header( X-App ) + USER | query(Id)|IP").as_deref(), Ok(expected));
    }

    #[test]
    fn an_alternative_is_unreachable_behind_any_subset_of_it() {
        for written in ["ip|user", "user|user+tenant", "user+ip|user", "global|ip", "user|user"] {
            assert!(canonical(written).unwrap_err().contains("never reached"), "{written}");
        }
        assert!(canonical("user+tenant|user|tenant|global").is_ok());
    }
}
