//! A Redis Cluster.

use crate::{Redis, wait_until};

/// Three primaries that share the slots evenly. It stays up when one of them is down.
#[derive(Debug)]
pub struct Cluster {
    /// The primaries, and then any replicas.
    pub nodes: Vec<Redis>,
}

impl Cluster {
    /// A cluster that is ready.
    pub fn start() -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for slots in [0..5461, 5461..10_922, 10_922..16_384] {
            Self::assign(cluster.add_node(), slots);
        }
        cluster.settle();
        cluster
    }

    /// Adds a replica of the primary with this index, and waits until it has caught up.
    pub fn add_replica(&mut self, primary: usize) {
        let id = self.id(primary);
        self.add_node();
        self.settle();
        let replica = self.nodes.last().unwrap();
        replica.run(&["CLUSTER", "REPLICATE", &id]);
        wait_until("the replica is linked", || replica.info("master_link_status") == "up");
        let known = |node: &Redis| node.query::<String>(&["CLUSTER", "NODES"]).contains("slave");
        wait_until("every node knows the replica", || self.nodes.iter().all(known));
    }

    /// A `redis+cluster://` URL with every node.
    pub fn url(&self) -> String {
        format!(
            "redis+cluster://{}",
            self.nodes.iter().map(Redis::address).collect::<Vec<_>>().join(",")
        )
    }

    /// The cluster's name for the node with this index.
    pub fn id(&self, node: usize) -> String {
        self.nodes[node].query(&["CLUSTER", "MYID"])
    }

    fn add_node(&mut self) -> &Redis {
        let node = Redis::with(&[
            "--cluster-enabled",
            "yes",
            "--cluster-node-timeout",
            "1000",
            "--cluster-require-full-coverage",
            "no",
            "--cluster-replica-validity-factor",
            "0",
        ]);
        node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(self.nodes.len() + 1).to_string()]);
        for other in &self.nodes {
            other.run(&["CLUSTER", "MEET", "127.0.0.1", &node.port.to_string()]);
        }
        self.nodes.push(node);
        self.nodes.last().unwrap()
    }

    fn settle(&self) {
        for node in &self.nodes {
            Self::await_ready(node, self.nodes.len());
        }
    }

    /// Gives slots to a node.
    pub fn assign(node: &Redis, slots: std::ops::Range<u16>) {
        let slots: Vec<u16> = slots.collect();
        redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec(&mut node.connection()).unwrap();
    }

    /// Blocks until a node knows so many nodes, and an owner for every slot.
    pub fn await_ready(node: &Redis, nodes: usize) {
        let known = format!("cluster_known_nodes:{nodes}");
        wait_until("the cluster is formed", || {
            let info: String = node.query(&["CLUSTER", "INFO"]);
            ["cluster_state:ok", "cluster_slots_ok:16384", &known]
                .iter()
                .all(|line| info.contains(line))
                && !node.query::<String>(&["CLUSTER", "NODES"]).contains("handshake")
        });
    }
}
