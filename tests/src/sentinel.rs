//! A primary and its replica under Sentinel.

use std::collections::HashMap;

use crate::{Redis, wait_until};

/// One sentinel that watches the service `main`.
#[derive(Debug)]
pub struct Sentinel {
    /// The primary at the start.
    pub primary: Redis,
    /// The replica at the start.
    pub replica: Redis,
    /// The sentinel.
    pub watcher: Redis,
}

impl Sentinel {
    /// A sentinel that is ready to fail over.
    pub fn start() -> Self {
        let primary = Redis::start();
        let replica = Redis::with(&["--replicaof", "127.0.0.1", &primary.port.to_string()]);
        wait_until("the replica is linked", || replica.info("master_link_status") == "up");
        let mut watcher = Redis::stopped(&["--sentinel"]);
        let configuration = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1000\n",
            primary.port
        );
        std::fs::write(watcher.folder().join("redis.conf"), configuration).unwrap();
        watcher.restart();
        wait_until("the sentinel knows the replica", || {
            let replicas: Vec<HashMap<String, String>> =
                watcher.query(&["SENTINEL", "REPLICAS", "main"]);
            replicas.iter().any(|r| r["master-link-status"] == "ok" && r["flags"] == "slave")
        });
        Self { primary, replica, watcher }
    }

    /// A `redis+sentinel://` URL.
    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/main", self.watcher.address())
    }

    /// Blocks until the sentinel has made the replica its primary.
    pub fn await_failover(&self) {
        wait_until("the sentinel has failed over", || {
            let primary: HashMap<String, String> =
                self.watcher.query(&["SENTINEL", "MASTER", "main"]);
            primary["port"] == self.replica.port.to_string()
        });
    }
}
