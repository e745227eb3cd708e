//! Finds the nodes that hold the counters.

use std::sync::Arc;
use std::time::Duration;

use redis::ConnectionInfo;
use tokio::time::sleep;

use crate::redis_store::error::ConnectionError;
use crate::redis_store::layout::Layout;
use crate::redis_store::router::Router;

/// How often to look for a new layout while something is amiss.
const URGENT_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) enum Topology {
    Single(ConnectionInfo),
    #[cfg(feature = "sentinel")]
    Sentinel(super::sentinel::Sentinels),
    #[cfg(feature = "cluster")]
    Cluster(super::cluster::Cluster),
}

impl Topology {
    pub(crate) fn is_cluster(&self) -> bool {
        match self {
            #[cfg(feature = "cluster")]
            Self::Cluster(_) => true,
            _ => false,
        }
    }

    /// Finds the nodes, and keeps following them.
    pub(crate) async fn follow(mut self, router: Arc<Router>) {
        loop {
            router.note_search(self.search(&router).await);
            let Some(interval) = self.interval() else { return };
            let intervals = if router.wrong_setting().is_some() { 4 } else { 1 };
            sleep(intervals * URGENT_INTERVAL).await;
            if router.monitor.current().is_outage() {
                self.rotate_server();
            }
            router.next_search(interval).await;
        }
    }

    /// How often to search while all is well and requests come, if the layout can change.
    fn interval(&self) -> Option<Duration> {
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

    /// Has the next search ask another server.
    fn rotate_server(&mut self) {
        match self {
            Self::Single(_) => {}
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => sentinels.directory.move_on(),
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => cluster.directory.move_on(),
        }
    }

    #[cfg_attr(
        not(any(feature = "cluster", feature = "sentinel")),
        allow(unused_variables, clippy::unused_async)
    )]
    async fn search(&mut self, router: &Arc<Router>) -> Result<Layout, ConnectionError> {
        match self {
            Self::Single(info) => Ok(Layout::single(info.clone())),
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => sentinels.layout(router).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => cluster.layout(&router.common).await,
        }
    }
}
