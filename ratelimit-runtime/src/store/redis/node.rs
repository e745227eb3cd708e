//! Connects to one node, and makes sure that it can count.

use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client};

use super::flight::Breakdown;
use super::patience::patiently;
use super::wire::{self, Code, Prefix};
use crate::algorithm::{Action, CounterKey, Op, SCRIPT, Tag, Terms};
use crate::digest::Digest;
use crate::quantity::{Micros, Units};

pub(super) struct Node {
    pub(super) client: Client,
    /// A tag that this node serves, for the probe.
    pub(super) tag: Mutex<Tag>,
}

impl Node {
    /// A connection that has loaded the script and written a key. A full or read-only Redis
    /// answers `PING`, so nothing less shows that it can count.
    pub(super) async fn connect(
        &self,
        prefix: &Prefix,
        deadline: Duration,
    ) -> Result<MultiplexedConnection, Breakdown> {
        let attempt = async {
            let untimed = AsyncConnectionConfig::new()
                .set_connection_timeout(None)
                .set_response_timeout(None);
            let mut connection =
                self.client.get_multiplexed_async_connection_with_config(&untimed).await?;
            let probe = [Op {
                key: CounterKey {
                    id: Digest::default(),
                    tag: *self.tag.lock(),
                    name: Some("probe"),
                },
                terms: Terms::sliding(Units::ONE, Micros(1000)),
                action: Action::Force,
            }];
            let call = wire::call([&probe[..]].into_iter(), prefix, Code::Source(SCRIPT));
            match call.exec_async(&mut connection).await {
                // A node that sends us elsewhere is alive; the jobs will find out where.
                Err(error) if error.redirect_node().is_none() => Err(error.into()),
                _ => Ok(connection),
            }
        };
        patiently(deadline, attempt).await.unwrap_or_else(|| Err(Breakdown::silence(deadline)))
    }
}
