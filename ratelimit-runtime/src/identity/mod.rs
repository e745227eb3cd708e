//! Who the client is.

mod address;
mod caller;
mod client;
mod directory;
mod entitlements;
mod forwarded;
mod identify;
mod key;
mod key_by;
mod key_facts;
mod label;
mod late_caller;
mod lists;
mod lookup_limit;
mod peer;
mod request_facts;
mod sources;
mod unidentified;
mod verifier;

pub(crate) use self::address::{Addresses, Trust};
pub use self::caller::{AsCaller, Caller, as_caller};
pub(crate) use self::client::{Client, Grouping, KeySecret, StoredClient};
pub(crate) use self::entitlements::Entitlements;
pub(crate) use self::forwarded::address;
pub(crate) use self::identify::{Identities, Identity};
pub use self::key::{Key, ToKey};
pub use self::key_by::{ByDisplay, ByOptionalDisplay, ByToKey, KeyBy};
#[cfg(feature = "admin")]
pub(crate) use self::label::is_hidden_name;
pub(crate) use self::label::{Label, Part, spell};
pub(crate) use self::late_caller::{
    CallerWatch, Evidence, note_late_quota, watch_for_caller, watch_for_quota,
};
pub(crate) use self::lists::{List, Ranges, range};
pub use self::peer::PeerAddress;
pub(crate) use self::peer::PeerSource;
pub(crate) use self::request_facts::{KnownFacts, RequestFacts, SavedHead};
pub(crate) use self::sources::{KeyHeader, ServesGrpc};
pub(crate) use self::unidentified::Unidentified;
pub(crate) use self::verifier::{Lookup, Verifier};
