//! Who the client is.

mod address;
mod caller;
mod client;
mod forwarded;
mod key;
mod lists;
mod requester;
mod verifier;

pub(crate) use self::address::{Addresses, Trust};
pub use self::caller::Caller;
pub(crate) use self::client::{Client, Grouping};
pub use self::key::{ByDisplay, ByToKey, Key, KeyBy, ToKey};
pub(crate) use self::lists::List;
pub(crate) use self::requester::{Requester, Unidentified};
pub(crate) use self::verifier::{Answer as KeyAnswer, KeyHeader, Lookup, Verifier};

/// The limiter's settings that bear on identity.
pub(crate) struct Identities {
    pub(crate) addresses: Addresses,
    pub(crate) grouping: Grouping,
    pub(crate) key_header: KeyHeader,
    pub(crate) verifier: Option<Verifier>,
    pub(crate) allowed: List,
    pub(crate) denied: List,
}
