//! Opens connections.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ConnectionInfo};

use super::{Credentials, CredentialsSource, Tls};
use crate::redis_store::error::ConnectionError;
use crate::redis_store::silence::within;

/// A session bounds the batches in flight itself.
const MAX_BATCHES: usize = 1 << 20;
/// How long checks may wait for the app's credentials, before that is an outage.
const CREDENTIALS_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Connector {
    pub(crate) credentials: Option<CredentialsSource>,
    pub(crate) tls: Tls,
    /// Stands in for the network.
    #[cfg(test)]
    pub(crate) simulated: Option<tokio::sync::mpsc::UnboundedSender<tokio::io::DuplexStream>>,
}

pub(crate) struct LoggedIn {
    pub(crate) connection: MultiplexedConnection,
    /// How long its token is valid, if that is known.
    pub(crate) lifetime: Option<Duration>,
}

impl Connector {
    /// The settings of every connection. Callers keep their own deadlines.
    pub(crate) fn config() -> AsyncConnectionConfig {
        AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(MAX_BATCHES)
    }

    /// Connects to a server that holds data, with the app's credentials if it has any.
    pub(crate) async fn log_in(
        &self,
        mut info: ConnectionInfo,
        timeout: Duration,
    ) -> Result<LoggedIn, ConnectionError> {
        let mut credentials = None;
        if let Some(source) = &self.credentials {
            let fresh = credentials.insert(source.fetch(CREDENTIALS_PATIENCE).await?);
            let login = fresh.replace_in(info.redis_settings());
            info = info.set_redis_settings(login);
        }
        let connection = self.connect(info, Self::config(), timeout).await?;
        Ok(LoggedIn { connection, lifetime: credentials.as_ref().and_then(Credentials::lifetime) })
    }

    /// Connects with the login that `info` has.
    pub(crate) async fn connect(
        &self,
        info: ConnectionInfo,
        config: AsyncConnectionConfig,
        timeout: Duration,
    ) -> Result<MultiplexedConnection, ConnectionError> {
        #[cfg(test)]
        if let Some(network) = &self.simulated {
            let (ours, theirs) = tokio::io::duplex(1 << 20);
            let _ = network.send(theirs);
            let connecting =
                MultiplexedConnection::new_with_config(info.redis_settings(), ours, config);
            let (connection, driver) = within(timeout, connecting).await?;
            tokio::spawn(driver);
            return Ok(connection);
        }
        let password = info.redis_settings().password().unwrap_or_default().to_owned();
        let (info, config) = self.tls.apply_server_name(info, config);
        let client = Client::open(info)?;
        let connected =
            within(timeout, client.get_multiplexed_async_connection_with_config(&config)).await;
        connected.map_err(|error| Tls::explain(error).without(&password))
    }
}
