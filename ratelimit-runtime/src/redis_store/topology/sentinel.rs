//! Asks the sentinels for the primary.

use std::sync::Arc;

use redis::{ConnectionInfo, ProtocolVersion, RedisConnectionInfo};

use super::directory::Directory;
use crate::redis_store::Connector;
use crate::redis_store::error::ConnectionError;
use crate::redis_store::layout::Layout;
use crate::redis_store::node::sibling;
use crate::redis_store::router::Router;
use crate::redis_store::silence::within;

pub(crate) struct Sentinels {
    service: String,
    primary_login: RedisConnectionInfo,
    pub(super) directory: Directory,
}

impl Sentinels {
    /// The login and database in `sentinels` are the primary's. The sentinels' own login is in
    /// the URL's `query`.
    pub(super) fn new(sentinels: Vec<ConnectionInfo>, service: &str, query: &str) -> Self {
        let primary_login = sentinels[0].redis_settings().clone();
        // Under RESP3, an idle connection tells at once of a failover, and of its own end.
        let mut login = RedisConnectionInfo::default()
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            login = match &*name {
                "sentinel_username" => login.set_username(value),
                "sentinel_password" => login.set_password(value),
                _ => login,
            };
        }
        let sentinels =
            sentinels.into_iter().map(|sentinel| sentinel.set_redis_settings(login.clone()));
        Self {
            service: service.to_owned(),
            primary_login,
            directory: Directory::new(sentinels.collect()),
        }
    }

    pub(super) async fn layout(&mut self, router: &Arc<Router>) -> Result<Layout, ConnectionError> {
        let common = &router.common;
        let question =
            redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.service).take();
        let timeout = common.settings.connect_timeout();
        let connect = |sentinel| async move {
            let listener = Arc::clone(router);
            let config = Connector::config().set_push_sender(move |_| {
                listener.search_soon();
                Ok::<_, ()>(())
            });
            let mut connection = common.connector.connect(sentinel, config, timeout).await?;
            // If its ACL forbids this, a failover is noticed by asking.
            let subscribing =
                async { Ok::<_, ConnectionError>(connection.subscribe("+switch-master").await) };
            let _ = within(timeout, subscribing).await?;
            Ok(connection)
        };
        let read = |reply, sentinel: &ConnectionInfo| {
            let address: Option<(String, u16)> = redis::from_redis_value(reply).ok();
            let primary = address.and_then(|(host, port)| sibling(sentinel, &host, port));
            primary.ok_or_else(|| {
                ConnectionError::misconfigured(format!("it knows no service {:?}", self.service))
            })
        };
        let answer = self.directory.ask(&question, timeout, connect, read).await;
        let primary = answer.map_err(|error| error.in_context("the sentinels name no primary"))?;
        Ok(Layout::single(primary.set_redis_settings(self.primary_login.clone())))
    }
}
