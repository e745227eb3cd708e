//! Asks the sentinels for the primary, through the redis crate's sentinel client.

use redis::sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType};
use redis::{Client, ConnectionAddr, RedisResult, TlsMode};

use super::flight::Breakdown;
use super::patience::{FIRST_CONNECT, patiently};
use super::target::Tls;

pub(super) struct Sentinels(SentinelClient);

impl Sentinels {
    /// The login and database in `sentinels` are the primary's. The sentinels' own login is in
    /// the URL's `query`.
    pub(super) fn new(
        sentinels: &[Client],
        service: &str,
        query: &str,
        tls: &Tls,
    ) -> RedisResult<Self> {
        let addresses =
            sentinels.iter().map(|sentinel| sentinel.get_connection_info().addr().clone());
        let info = sentinels[0].get_connection_info();
        let mut builder =
            SentinelClientBuilder::new(addresses, service, SentinelServerType::Master)?
                .set_client_to_redis_db(info.redis_settings().db())
                .set_client_to_redis_tcp_settings(info.tcp_settings().clone());
        if let Some(username) = info.redis_settings().username() {
            builder = builder.set_client_to_redis_username(username);
        }
        if let Some(password) = info.redis_settings().password() {
            builder = builder.set_client_to_redis_password(password);
        }
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            builder = match &*name {
                "sentinel_username" => builder.set_client_to_sentinel_username(value),
                "sentinel_password" => builder.set_client_to_sentinel_password(value),
                _ => builder,
            };
        }
        if let ConnectionAddr::TcpTls { .. } = info.addr() {
            builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
        }
        #[cfg(feature = "tls")]
        if let Some(certificates) = tls.certificates() {
            builder = builder.set_client_to_redis_certificates(certificates);
        }
        let _ = tls;
        builder.build().map(Self)
    }

    pub(super) async fn primary(&mut self) -> Result<Client, String> {
        // The client waits out each silent sentinel before it takes the next one's answer.
        let patience = 5 * FIRST_CONNECT;
        let cause = match patiently(patience, self.0.async_get_client()).await {
            Some(Ok(primary)) => return Ok(primary),
            Some(Err(error)) => error.to_string(),
            None => Breakdown::silence(patience).cause,
        };
        Err(format!("the sentinels name no primary: {cause}"))
    }
}
