//! A login that changes while the app runs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::BoxError;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, RedisConnectionInfo};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::observe::Throttle;
use crate::redis_store::error::ConnectionError;

/// A callback that takes longer is given up.
const CALLBACK_TIMEOUT: Duration = Duration::from_secs(30);
/// The least time between two logins on one connection, and the pause after a first failure.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// The pause doubles with each failure in a row, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// A login for Redis. See [`Builder::credentials`](crate::Builder::credentials).
#[derive(Clone)]
pub struct Credentials {
    user: String,
    token: String,
    lifetime: Option<Duration>,
}

impl Credentials {
    /// A user's password or token. An empty `user` is Redis's default user.
    pub fn new(user: impl Into<String>, token: impl Into<String>) -> Self {
        Self { user: user.into(), token: token.into(), lifetime: None }
    }

    /// Says how long the token is still valid. After two thirds of that, the limiter asks for a
    /// new one and logs in again on the open connection.
    #[must_use]
    pub fn expires_in(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }

    pub(super) fn lifetime(&self) -> Option<Duration> {
        self.lifetime
    }

    /// These in place of the URL's user and password.
    pub(super) fn replace_in(&self, login: &RedisConnectionInfo) -> RedisConnectionInfo {
        let rest = RedisConnectionInfo::default().set_db(login.db()).set_protocol(login.protocol());
        let login = rest.set_skip_set_lib_name().set_password(&self.token);
        if self.user.is_empty() { login } else { login.set_username(&self.user) }
    }

    fn auth_command(&self) -> Cmd {
        let user = Some(&self.user).filter(|user| !user.is_empty());
        redis::cmd("AUTH").arg(user).arg(&self.token).take()
    }
}

/// Leaves out the token.
impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

type Callback = dyn Fn() -> BoxFuture<'static, Result<Credentials, BoxError>> + Send + Sync;

/// Asks the app's callback.
pub(crate) struct CredentialsSource {
    callback: Arc<Callback>,
    /// Calls that outlasted the patience of whoever made them. The next to ask takes one over.
    unfinished: Mutex<Vec<JoinHandle<Result<Credentials, BoxError>>>>,
    /// `None` unless the last call failed.
    backoff: Mutex<Option<Backoff>>,
    failures: Throttle,
}

struct Backoff {
    error: ConnectionError,
    since: Instant,
    pause: Duration,
}

fn longer(pause: Duration) -> Duration {
    (2 * pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

impl CredentialsSource {
    pub(crate) fn new<Fut>(callback: impl Fn() -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<Credentials, BoxError>> + Send + 'static,
    {
        let callback: Arc<Callback> = Arc::new(move || Box::pin(callback()));
        Self {
            callback,
            unfinished: Mutex::default(),
            backoff: None.into(),
            failures: Throttle::default(),
        }
    }

    pub(super) async fn fetch(&self, patience: Duration) -> Result<Credentials, ConnectionError> {
        let is_pausing = |backoff: &&Backoff| backoff.since.elapsed() < backoff.pause;
        if let Some(backoff) = self.backoff.lock().as_ref().filter(is_pausing) {
            return Err(backoff.error.clone());
        }
        let callback = Arc::clone(&self.callback);
        // In a task of its own, so that a panic in it is only an error.
        let start = || tokio::spawn(async move { timeout(CALLBACK_TIMEOUT, callback()).await? });
        let mut call = self.unfinished.lock().pop().unwrap_or_else(start);
        let Ok(outcome) = timeout(patience, &mut call).await else {
            self.unfinished.lock().push(call);
            let cause = format!("the `credentials` callback has not answered within {patience:?}");
            return Err(ConnectionError::unavailable(cause));
        };
        let outcome = outcome.unwrap_or_else(|_| Err("it panicked".into())).map_err(|error| {
            ConnectionError::misconfigured(format!("the `credentials` callback failed: {error}"))
        });
        let mut backoff = self.backoff.lock();
        let pause = longer(backoff.as_ref().map_or(Duration::ZERO, |backoff| backoff.pause));
        *backoff =
            outcome.clone().err().map(|error| Backoff { error, since: Instant::now(), pause });
        outcome
    }

    /// Logs in again before each token lapses, starting with one that has this `lifetime`.
    pub(crate) async fn keep_logged_in(
        &self,
        mut connection: MultiplexedConnection,
        lifetime: Duration,
    ) {
        let renewal = |lifetime: Duration| (lifetime / 3 * 2).max(SHORTEST_PAUSE);
        let mut wait = renewal(lifetime);
        let mut pause = Duration::ZERO;
        loop {
            sleep(wait).await;
            let started = Instant::now();
            wait = match self.log_in(&mut connection).await {
                Ok(None) => return,
                Ok(Some(lifetime)) => {
                    pause = Duration::ZERO;
                    renewal(lifetime.saturating_sub(started.elapsed()))
                }
                Err(ConnectionError { cause, .. }) => {
                    if let Some(suppressed) = self.failures.pass(()) {
                        tracing::warn!(%cause, suppressed, "cannot renew the login to Redis");
                    }
                    pause = longer(pause);
                    pause
                }
            };
        }
    }

    async fn log_in(
        &self,
        connection: &mut MultiplexedConnection,
    ) -> Result<Option<Duration>, ConnectionError> {
        let credentials = self.fetch(CALLBACK_TIMEOUT).await?;
        let accepted = credentials.auth_command().exec_async(connection).await;
        accepted.map_err(|error| ConnectionError::from(error).without(&credentials.token))?;
        Ok(credentials.lifetime)
    }
}
