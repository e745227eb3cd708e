//! The handle to one primary, which the router and the node's connection task share.

use parking_lot::Mutex;
use redis::{ConnectionAddr, ConnectionInfo};

use super::error::ConnectionError;
use super::queue::Queue;
use super::record::Records;
use super::{Connector, Settings};
use crate::algorithm::Tag;
use crate::store::Outbox;

pub(super) struct Node {
    pub(super) info: ConnectionInfo,
    pub(super) queue: Queue,
    pub(super) records: Mutex<Records>,
    /// How the last attempt to reach it went. `None` until the first has ended.
    pub(super) status: Mutex<Option<Result<(), ConnectionError>>>,
    /// A tag that it serves, for the self-test.
    pub(super) tag: Mutex<Tag>,
}

/// What all nodes of a store have in common.
pub(super) struct Common {
    pub(super) settings: Settings,
    pub(super) connector: Connector,
    pub(super) outbox: Outbox,
    pub(super) is_cluster: bool,
}

/// What a cluster names in place of a host name that it has not been given.
pub(super) const UNKNOWN_HOST: &str = "?";

/// Another node with the same login and TLS settings. A cluster that does not know a node's host
/// leaves it out, which means the host that we already reach it by.
pub(super) fn sibling(
    info: &ConnectionInfo,
    new_host: &str,
    new_port: u16,
) -> Option<ConnectionInfo> {
    let mut address = info.addr().clone();
    let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
        &mut address
    else {
        return None;
    };
    if !new_host.is_empty() {
        new_host.trim_matches(['[', ']']).clone_into(host);
    }
    *port = new_port;
    Some(info.clone().set_addr(address))
}
