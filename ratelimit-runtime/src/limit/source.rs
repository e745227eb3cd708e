//! The parts of a request that can say who the client is.

use std::fmt;

/// One source of a `key`. `global` is the alternative with no sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The client's address.
    Ip,
    /// The caller that the verifier returned.
    ApiKey,
    /// The caller's id.
    User,
    /// The caller's tenant.
    Tenant,
    /// An attribute of the caller, by its lowercase name.
    Caller(&'static str),
    /// The pattern of the route that matched.
    Route,
    /// A header, by its lowercase name.
    Header(&'static str),
    /// A query parameter.
    Query(&'static str),
    /// A path parameter.
    Path(&'static str),
}

impl Source {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Ip => "ip",
            Self::ApiKey => "api_key",
            Self::User => "user",
            Self::Tenant => "tenant",
            Self::Caller(_) => "caller",
            Self::Route => "route",
            Self::Header(_) => "header",
            Self::Query(_) => "query",
            Self::Path(_) => "path",
        }
    }

    pub(crate) fn argument(self) -> Option<&'static str> {
        match self {
            Self::Caller(name) | Self::Header(name) | Self::Query(name) | Self::Path(name) => {
                Some(name)
            }
            _ => None,
        }
    }

    /// Whether it is read from the request's `Caller`, wherever that comes from.
    pub(crate) fn is_of_the_caller(self) -> bool {
        matches!(self, Self::User | Self::Tenant | Self::Caller(_))
    }

    /// Whether a `Caller` is all that it takes to know its value.
    pub(crate) fn is_told_by_a_caller(self) -> bool {
        self == Self::ApiKey || self.is_of_the_caller()
    }

    /// Whether the client can give it any value.
    pub(crate) fn is_chosen_by_the_client(self) -> bool {
        matches!(self, Self::Header(_) | Self::Query(_) | Self::Path(_))
    }

    pub(super) const fn can_name_an_account(mut alternative: &[Self]) -> bool {
        while let [Self::Ip | Self::Tenant | Self::Route, rest @ ..] = alternative {
            alternative = rest;
        }
        !alternative.is_empty()
    }

    /// An alternative as it is written in a declaration.
    pub(crate) fn spell(alternative: &[Self]) -> String {
        match alternative {
            [] => "global".to_owned(),
            sources => sources.iter().map(Self::to_string).collect::<Vec<_>>().join("+"),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())?;
        self.argument().map_or(Ok(()), |name| write!(f, "({name})"))
    }
}
