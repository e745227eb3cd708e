//! Learns a cluster's layout through the redis crate's cluster client.
//!
//! Checks do not travel through that client. It holds back all requests while it refreshes its
//! map, so one silent node would stall the others' clients; and it re-sends after a broken
//! connection, which could apply a refund twice.

use std::sync::LazyLock;
use std::time::Duration;

use redis::cluster::{ClusterClient, ClusterConfig};
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{RoutingInfo, SingleNodeRoutingInfo, Slot};
use redis::{Client, RedisResult, Value};

use super::flight::Breakdown;
use super::patience::{FIRST_CONNECT, patiently};
use super::target::Tls;
use super::topology::{Layout, sibling};
use super::wire::hash_tag;
use crate::algorithm::Tag;

const SLOTS: u16 = 16_384;

pub(super) struct Cluster {
    /// Lends its login and TLS settings to every node.
    seed: Client,
    client: ClusterClient,
    connection: Option<ClusterConnection>,
}

impl Cluster {
    pub(super) fn new(seeds: &[Client], tls: &Tls) -> RedisResult<Self> {
        let infos = seeds.iter().map(|seed| seed.get_connection_info().clone());
        // A failed search is repeated soon enough, and retries would only make it slow.
        let builder = ClusterClient::builder(infos).retries(0);
        #[cfg(feature = "tls")]
        let builder = tls
            .certificates()
            .into_iter()
            .fold(builder, redis::cluster::ClusterClientBuilder::certs);
        let _ = tls;
        Ok(Self { client: builder.build()?, seed: seeds[0].clone(), connection: None })
    }

    pub(super) async fn layout(&mut self, deadline: Duration) -> Result<Layout, String> {
        let patience = 3 * FIRST_CONNECT.max(deadline);
        let ranges = patiently(patience, self.slot_ranges(deadline)).await;
        let ranges = ranges.ok_or_else(|| Breakdown::silence(patience).cause);
        let ranges = ranges.and_then(|ranges| ranges.map_err(|error| error.to_string()));
        let layout =
            ranges.and_then(|r| self.read(r).ok_or_else(|| "no slots are assigned".into()));
        layout.map_err(|cause| format!("cannot learn the cluster's layout: {cause}"))
    }

    async fn slot_ranges(&mut self, deadline: Duration) -> RedisResult<Vec<Vec<Value>>> {
        let connection = if let Some(connection) = &mut self.connection {
            connection
        } else {
            let config = ClusterConfig::new()
                .set_connection_timeout(2 * deadline)
                .set_response_timeout(deadline);
            self.connection.insert(self.client.get_async_connection_with_config(config).await?)
        };
        let anywhere = RoutingInfo::SingleNode(SingleNodeRoutingInfo::Random);
        let reply = connection.route_command(redis::cmd("CLUSTER").arg("SLOTS").take(), anywhere);
        Ok(redis::from_redis_value(reply.await?.extract_error()?)?)
    }

    /// Each range is its first and last slot, then its primary as `[host, port, …]`.
    fn read(&self, ranges: Vec<Vec<Value>>) -> Option<Layout> {
        let mut primaries: Vec<(String, u16)> = Vec::new();
        let mut by_slot = vec![0; SLOTS.into()];
        for range in ranges {
            let [Value::Int(first), Value::Int(last), Value::Array(node), ..] = &range[..] else {
                return None;
            };
            let host: Option<String> = redis::from_redis_value_ref(node.first()?).ok()?;
            let primary =
                (host.unwrap_or_default(), redis::from_redis_value_ref(node.get(1)?).ok()?);
            let number =
                primaries.iter().position(|known| *known == primary).unwrap_or_else(|| {
                    primaries.push(primary);
                    primaries.len() - 1
                });
            let slots = usize::try_from(*first).ok()?..=usize::try_from(*last).ok()?;
            by_slot.get_mut(slots)?.fill(u16::try_from(number).ok()?);
        }
        let nodes = primaries.iter().map(|(host, port)| sibling(&self.seed, host, *port));
        let nodes = nodes.collect::<Option<Vec<_>>>().filter(|nodes| !nodes.is_empty())?;
        let owners = SLOT_BY_TAG.iter().map(|&slot| by_slot[usize::from(slot)]).collect();
        Some(Layout { nodes, owners })
    }
}

/// The redis crate computes a key's slot but does not tell its number, hence the lookup.
static SLOT_BY_TAG: LazyLock<Vec<u16>> = LazyLock::new(|| {
    let numbers: foldhash::HashMap<Slot, u16> =
        (0..SLOTS).filter_map(|number| Some((Slot::new(number)?, number))).collect();
    let slot = |index| numbers[&Slot::for_key(hash_tag(Tag::from_index(index)))];
    (0..Tag::COUNT).map(slot).collect()
});
