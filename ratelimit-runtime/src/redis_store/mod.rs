//! Counters in Redis.
//!
//! The `router` puts each `submission` into the `queue` of the `node` that has its keys. On the I/O
//! thread, the `connection` to that node sends them as calls of a `script`.

mod connection;
mod error;
mod flush;
mod io_thread;
mod layout;
mod login;
mod node;
mod queue;
mod record;
mod router;
mod script;
mod settings;
mod silence;
mod store;
mod submission;
#[cfg(test)]
mod tests;
mod topology;

pub use self::login::Credentials;
pub(crate) use self::login::{Connector, CredentialsSource};
pub(crate) use self::script::Prefix;
pub(crate) use self::settings::Settings;
pub(crate) use self::store::RedisStore;
pub(crate) use self::topology::Target;
