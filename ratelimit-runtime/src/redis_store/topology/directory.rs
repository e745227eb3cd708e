//! Asks any one of several servers where the primaries are, and keeps its connection.

use std::time::Duration;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, ConnectionInfo, Value};

use crate::redis_store::error::ConnectionError;
use crate::redis_store::silence::within;

/// Each server gets this head start on the next, so a dead or silent one costs no more.
const HEAD_START: Duration = Duration::from_millis(50);

pub(super) struct Directory {
    /// At least one, the most promising first.
    servers: Vec<ConnectionInfo>,
    /// To the first of them.
    connection: Option<MultiplexedConnection>,
}

impl Directory {
    pub(super) fn new(servers: Vec<ConnectionInfo>) -> Self {
        Self { servers, connection: None }
    }

    /// Keeps the server that last answered, and replaces the others.
    #[cfg(feature = "cluster")]
    pub(super) fn set_others(&mut self, others: impl Iterator<Item = ConnectionInfo>) {
        self.servers.truncate(1);
        for other in others {
            if self.servers.iter().all(|known| known.addr() != other.addr()) {
                self.servers.push(other);
            }
        }
    }

    /// Has the next question go to another server, since this one's view may be out of date.
    pub(super) fn move_on(&mut self) {
        if self.servers.len() > 1 {
            self.connection = None;
            self.servers.rotate_left(1);
        }
    }

    /// Gives the first reply that `read` can use. It also gets the server that gave it.
    pub(super) async fn ask<T, Connecting>(
        &mut self,
        question: &Cmd,
        timeout: Duration,
        connect: impl Fn(ConnectionInfo) -> Connecting,
        read: impl Fn(Value, &ConnectionInfo) -> Result<T, ConnectionError>,
    ) -> Result<T, ConnectionError>
    where
        Connecting: Future<Output = Result<MultiplexedConnection, ConnectionError>>,
    {
        let read = &read;
        let ask = async |mut connection: MultiplexedConnection, server: &ConnectionInfo| {
            let reply = connection.send_packed_command(question).await?.extract_error()?;
            Ok::<_, ConnectionError>((read(reply, server)?, connection))
        };
        if let Some(connection) = self.connection.take() {
            if let Ok((answer, connection)) =
                within(timeout, ask(connection, &self.servers[0])).await
            {
                self.connection = Some(connection);
                return Ok(answer);
            }
            self.move_on();
        }

        let attempts = self.servers.iter().zip(0..).map(|(server, index): (_, u32)| {
            let (connect, ask) = (&connect, &ask);
            Box::pin(async move {
                tokio::time::sleep(HEAD_START * index).await;
                let answered = match connect(server.clone()).await {
                    Ok(connection) => within(timeout, ask(connection, server)).await,
                    Err(error) => Err(error),
                };
                answered
                    .map(|answered| (index, answered))
                    .map_err(|error| error.in_context(server.addr()))
            })
        });
        let (index, (answer, connection)) = select_ok(attempts).await?.0;
        self.servers.rotate_left(index as usize);
        self.connection = Some(connection);
        Ok(answer)
    }
}
