//! Where the primaries are: at the URL, or where a cluster or the sentinels say.

#[cfg(feature = "cluster")]
mod cluster;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
mod directory;
mod search;
#[cfg(feature = "sentinel")]
mod sentinel;
mod target;

pub(crate) use self::search::Topology;
pub(crate) use self::target::Target;
