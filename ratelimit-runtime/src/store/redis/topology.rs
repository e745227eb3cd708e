//! Finds the nodes that hold the counters.

use std::time::Duration;

use redis::{Client, ConnectionAddr};

/// The primaries, of which there is at least one.
pub(super) struct Layout {
    pub(super) nodes: Vec<Client>,
    /// The index in `nodes` by tag; empty if one node has everything.
    pub(super) owners: Vec<u16>,
}

pub(super) enum Topology {
    Single(Box<Client>),
    #[cfg(feature = "sentinel")]
    Sentinel(Box<super::sentinel::Sentinels>),
    #[cfg(feature = "cluster")]
    Cluster(Box<super::cluster::Cluster>),
}

impl Topology {
    pub(super) fn is_cluster(&self) -> bool {
        #[cfg(feature = "cluster")]
        if let Self::Cluster(_) = self {
            return true;
        }
        let _ = self;
        false
    }

    /// How often to search while all is well, if the layout can change.
    pub(super) fn interval(&self) -> Option<Duration> {
        match self {
            Self::Single(_) => None,
            // A primary that was voted out takes writes for several seconds more, without a sign.
            #[cfg(feature = "sentinel")]
            Self::Sentinel(_) => Some(Duration::from_secs(1)),
            // A cluster says `MOVED` when the layout changes.
            #[cfg(feature = "cluster")]
            Self::Cluster(_) => Some(Duration::from_secs(10)),
        }
    }

    #[cfg_attr(not(feature = "cluster"), allow(unused_variables, clippy::unused_async))]
    pub(super) async fn search(&mut self, deadline: Duration) -> Result<Layout, String> {
        let single = |client| Layout { nodes: vec![client], owners: Vec::new() };
        match self {
            Self::Single(client) => Ok(single(Client::clone(client))),
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => sentinels.primary().await.map(single),
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => cluster.layout(deadline).await,
        }
    }
}

/// A client for another node with the same login and TLS settings. A cluster that does not know
/// a node's host leaves it out, which means the host that we already reach it by.
pub(super) fn sibling(client: &Client, new_host: &str, new_port: u16) -> Option<Client> {
    let info = client.get_connection_info().clone();
    let mut address = info.addr().clone();
    let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
        &mut address
    else {
        return None;
    };
    if !matches!(new_host, "" | "?") {
        new_host.trim_matches(['[', ']']).clone_into(host);
    }
    *port = new_port;
    Client::open(info.set_addr(address)).ok()
}
