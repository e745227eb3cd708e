//! What is said to Redis: the scripts, their keys, their arguments and their replies.

pub(crate) mod commands;
mod keys;
mod reply;
mod sources;
pub(crate) mod wire;

#[cfg(feature = "cluster")]
pub(crate) use self::keys::hash_tag;
pub(crate) use self::keys::{COMMON_TAG, KeyName, Prefix};
pub(crate) use self::reply::CallReply;
pub(crate) use self::sources::{ClockSource, SELF_TEST};
pub(crate) use self::wire::Envelope;
