//! Learns a cluster's layout.
//!
//! The redis crate's cluster client would do that too, but it holds back all requests while it
//! refreshes its map, so one silent node would stall the others' clients. It also sends a call
//! again after a broken connection, which could charge it twice.

use std::collections::HashMap;
use std::sync::LazyLock;

use redis::cluster_routing::Slot;
use redis::{ConnectionInfo, Value, from_redis_value_ref};

use super::directory::Directory;
use crate::algorithm::Tag;
use crate::redis_store::error::ConnectionError;
use crate::redis_store::layout::Layout;
use crate::redis_store::node::{Common, UNKNOWN_HOST, sibling};
use crate::redis_store::script::hash_tag;

const SLOTS: u16 = 16_384;

pub(crate) struct Cluster {
    seeds: Vec<ConnectionInfo>,
    pub(super) directory: Directory,
}

impl Cluster {
    pub(super) fn new(seeds: Vec<ConnectionInfo>) -> Self {
        Self { directory: Directory::new(seeds.clone()), seeds }
    }

    pub(super) async fn layout(&mut self, common: &Common) -> Result<Layout, ConnectionError> {
        let question = redis::cmd("CLUSTER").arg("SLOTS").take();
        let timeout = common.settings.connect_timeout();
        let connect =
            |server| async move { Ok(common.connector.log_in(server, timeout).await?.connection) };
        let answer = self.directory.ask(&question, timeout, connect, read).await;
        let (layout, replicas) =
            answer.map_err(|error| error.in_context("cannot learn the cluster's layout"))?;
        let known = layout.primaries.iter().chain(&replicas).chain(&self.seeds);
        self.directory.set_others(known.cloned());
        Ok(layout)
    }
}

/// Each range is its first and last slot, then its primary and its replicas. Gives the replicas
/// too, since they can tell of a failover.
fn read(
    reply: Value,
    server: &ConnectionInfo,
) -> Result<(Layout, Vec<ConnectionInfo>), ConnectionError> {
    let foreign = ConnectionError::foreign_reply;
    let mut primaries: Vec<Member> = Vec::new();
    let mut replicas = Vec::new();
    let mut by_slot = vec![None; SLOTS.into()];
    for range in reply.into_sequence().map_err(|_| foreign())? {
        let Some([Value::Int(first), Value::Int(last), primary, others @ ..]) = range.as_sequence()
        else {
            return Err(foreign());
        };
        let primary = Member::read(primary, server).ok_or_else(foreign)?;
        let known = primaries.iter().position(|known| known.info.addr() == primary.info.addr());
        if primary.has_no_host || known.is_some_and(|known| primaries[known].id != primary.id) {
            return Err(ConnectionError::misconfigured(
                "the cluster does not tell where its nodes are; set its \
                 `cluster-preferred-endpoint-type` to `ip`, or give each node a \
                 `cluster-announce-hostname`",
            ));
        }
        let index = known.unwrap_or_else(|| {
            primaries.push(primary);
            replicas
                .extend(others.iter().filter_map(|other| Some(Member::read(other, server)?.info)));
            primaries.len() - 1
        });
        let slots = || Some(usize::try_from(*first).ok()?..=usize::try_from(*last).ok()?);
        slots()
            .and_then(|slots| by_slot.get_mut(slots))
            .ok_or_else(foreign)?
            .fill(u16::try_from(index).ok());
    }
    if primaries.is_empty() {
        return Err(ConnectionError::unavailable("no slots are assigned"));
    }
    let owners = SLOT_BY_TAG.iter().map(|&slot| by_slot[usize::from(slot)]).collect();
    let primaries = primaries.into_iter().map(|primary| primary.info).collect();
    Ok((Layout { primaries, owners }, replicas))
}

struct Member {
    info: ConnectionInfo,
    id: Option<Value>,
    has_no_host: bool,
}

impl Member {
    /// Reads `[host, port, id, other names]`. Those have the address if the host is unknown.
    fn read(member: &Value, server: &ConnectionInfo) -> Option<Self> {
        let [host, port, rest @ ..] = member.as_sequence()? else { return None };
        let mut host = from_redis_value_ref::<Option<String>>(host).ok()?.unwrap_or_default();
        let other_names = rest.get(1).and_then(|names| from_redis_value_ref(names).ok());
        let mut other_names: HashMap<String, String> = other_names.unwrap_or_default();
        if host == UNKNOWN_HOST {
            host = other_names.remove("ip").unwrap_or(host);
        }
        Some(Self {
            info: sibling(server, &host, from_redis_value_ref(port).ok()?)?,
            id: rest.first().cloned(),
            has_no_host: host == UNKNOWN_HOST,
        })
    }
}

/// The redis crate computes a key's slot but does not tell its number, hence the lookup.
static SLOT_BY_TAG: LazyLock<Vec<u16>> = LazyLock::new(|| {
    let numbers: foldhash::HashMap<Slot, u16> =
        (0..SLOTS).filter_map(|number| Some((Slot::new(number)?, number))).collect();
    let slot = |index| numbers[&Slot::for_key(hash_tag(Tag::from_index(index)))];
    (0..Tag::COUNT).map(slot).collect()
});
