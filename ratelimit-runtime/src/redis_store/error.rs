//! Why a connection cannot be used.

use std::time::Duration;

use redis::{ErrorKind, RedisError};

#[derive(Clone, Debug)]
pub(crate) struct ConnectionError {
    pub(super) cause: String,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Servers and proxies close connections, which need not mean that Redis is out.
    Closed,
    Unavailable,
    /// It will not heal until someone changes a setting.
    Misconfigured,
}

/// Redis and rustls report these as plain text, and servers and versions word them differently.
const SIGNS_OF_A_WRONG_SETTING: [&str; 8] = [
    "NOAUTH",
    "WRONGPASS",
    "NOPERM",
    "no permissions",
    "user executing the script",
    "unknown command",
    "switch database",
    "certificate",
];

impl ConnectionError {
    pub(super) fn unavailable(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), kind: Kind::Unavailable }
    }

    pub(super) fn misconfigured(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), kind: Kind::Misconfigured }
    }

    pub(super) fn silence(deadline: Duration) -> Self {
        Self::unavailable(format!("no answer within {deadline:?}"))
    }

    pub(super) fn foreign_reply() -> Self {
        Self::unavailable("the reply is not what Redis would give")
    }

    pub(super) fn part_of_a_cluster() -> Self {
        Self::misconfigured("it is one node of a cluster; use a `redis+cluster://` URL")
    }

    /// A server that does not know a command may quote its arguments.
    pub(super) fn without(self, secret: &str) -> Self {
        if secret.is_empty() {
            return self;
        }
        let quoted = self.cause.find("with args beginning with").unwrap_or(self.cause.len());
        Self { cause: self.cause[..quoted].replace(secret, "<password>"), ..self }
    }

    /// Says where or during what it happened.
    pub(super) fn in_context(self, context: impl std::fmt::Display) -> Self {
        Self { cause: format!("{context}: {}", self.cause), ..self }
    }
}

impl From<RedisError> for ConnectionError {
    fn from(error: RedisError) -> Self {
        let cause = error.to_string();
        let words = format!("{} {cause}", error.code().unwrap_or_default()).to_lowercase();
        let is_sign = |sign: &&str| words.contains(&sign.to_lowercase());
        let kind = match error.kind() {
            ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig => Kind::Misconfigured,
            _ if SIGNS_OF_A_WRONG_SETTING.iter().any(is_sign) => Kind::Misconfigured,
            _ if error.is_io_error() => Kind::Closed,
            _ => Kind::Unavailable,
        };
        Self { cause, kind }
    }
}

/// Services that shard behind one address do not all use Redis's own error code.
pub(super) fn is_cross_slot(error: &RedisError) -> bool {
    error.code() == Some("CROSSSLOT")
        || error.detail().is_some_and(|text| text.contains("CROSSSLOT"))
}
