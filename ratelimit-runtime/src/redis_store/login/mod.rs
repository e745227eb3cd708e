//! Opens connections, with TLS and a login.

mod connector;
mod credentials;
mod tls;

pub(crate) use self::connector::{Connector, LoggedIn};
pub use self::credentials::Credentials;
pub(crate) use self::credentials::CredentialsSource;
pub(crate) use self::tls::Tls;
