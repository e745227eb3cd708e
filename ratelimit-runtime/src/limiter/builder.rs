//! A limiter's settings. They are only recorded here until `build` checks them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

#[cfg(feature = "redis")]
use axum::BoxError;
use axum::response::IntoResponse;

use super::identity_settings::IdentitySettings;
use super::memory_cap::MemoryCap;
use super::{Override, RateLimiter};
use crate::activity::Activity;
use crate::digest::Digest;
use crate::error::Error;
use crate::http::{HeaderStyle, Refusal, Responder, Setup};
use crate::limit::{Catalogue, Limit, OnStoreError, Tuning};
use crate::observe::Observer;
use crate::overrides::{Overrides, Poller};

#[cfg(feature = "redis")]
use crate::redis_store::{
    Connector, Credentials, CredentialsSource, Prefix, RedisStore, Settings, Target,
};
use crate::reservation::{Engine, Event, Hook, Slots, ThresholdEvent, ThresholdHook};
use crate::store::{FaultSwitch, MemoryStore, ResilientStore, SwitchedStore};
use crate::waiting::Waiters;

pub(crate) enum StoreChoice {
    #[cfg(feature = "redis")]
    Redis(Target),
    Memory,
    Switched(FaultSwitch),
    Disabled,
    /// The configuration that was to name a store has this mistake.
    Misconfigured(Error),
}

/// What a `Config` says that the builder has no method for.
#[derive(Default)]
pub(crate) struct Configuration {
    pub(crate) tuning: Tuning,
    /// Unlike those from code, these may be for another program's limits.
    pub(crate) overrides: Vec<Override>,
    pub(crate) fixed_settings: BTreeMap<String, Digest>,
}

/// Sets up a [`RateLimiter`]. No method fails; [`build`](Self::build) names any mistake.
#[must_use = "call `build`"]
pub struct Builder {
    store: StoreChoice,
    prefix: String,
    deadline: Duration,
    max_queued: usize,
    max_waiting: usize,
    prefetch: bool,
    is_serverless: bool,
    #[cfg(feature = "redis")]
    pub(super) connector: Connector,
    memory: MemoryCap,
    lease: Duration,
    on_store_error: OnStoreError,
    built: Vec<Limit>,
    pub(crate) configuration: Configuration,
    overrides: Vec<Override>,
    pub(super) identity: IdentitySettings,
    responder: Responder,
    hook: Option<Hook>,
    threshold_hook: Option<ThresholdHook>,
    names_clients: bool,
}

/// The store.
impl Builder {
    pub(crate) fn new(store: StoreChoice) -> Self {
        Self {
            store,
            prefix: "rl".to_owned(),
            deadline: Duration::from_millis(250),
            max_queued: 32_768,
            max_waiting: 100_000,
            prefetch: true,
            is_serverless: std::env::var_os("AWS_LAMBDA_FUNCTION_NAME").is_some(),
            #[cfg(feature = "redis")]
            connector: Connector::default(),
            memory: MemoryCap { bytes: 256_000_000, clients: 1_000_000 },
            lease: Duration::from_secs(24),
            on_store_error: OnStoreError::default(),
            built: Vec::new(),
            configuration: Configuration::default(),
            overrides: Vec::new(),
            identity: IdentitySettings::default(),
            responder: Responder::default(),
            hook: None,
            threshold_hook: None,
            names_clients: false,
        }
    }

    /// What every Redis key starts with; `rl` by default. Apps that share a Redis but not their
    /// budgets need one each.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// How long Redis may leave a call unanswered before that is an outage: from 1 ms to a
    /// minute, and 250 ms by default. While Redis answers, a request waits four deadlines at most
    /// over all of its limits, and then gets a 503.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// What limits without their own `on_store_error` do during an outage.
    pub fn on_store_error(self, on_store_error: OnStoreError) -> Self {
        Self { on_store_error, ..self }
    }

    /// Whether this instance takes units of a busy client's limit from Redis in advance, and admits
    /// from them without a round trip. It does by default, and the limit holds exactly either way.
    ///
    /// Turn it off if `X-RateLimit-Remaining` and usage figures must be exact across instances at
    /// every moment. Only limits with a count of 10,000 or more, and a window of an hour or less, are
    /// ever prefetched.
    pub fn prefetch(self, prefetch: bool) -> Self {
        Self { prefetch, ..self }
    }

    /// Says that the host may freeze the process once a response has ended. It is true by default on
    /// AWS Lambda, and false elsewhere.
    ///
    /// Nothing is prefetched then, and a response ends only when Redis has all refunds, settlements
    /// and freed slots, or after one [`deadline`](Self::deadline). If the app drops a
    /// [`Decision`](crate::Decision) outside a request, or a [`Charge`](crate::Charge) after its
    /// response, it must await [`shutdown`](RateLimiter::shutdown) itself.
    pub fn serverless(self, is_serverless: bool) -> Self {
        Self { is_serverless, ..self }
    }

    /// How many checks may wait for one Redis node that is answering; 32,768 by default. The
    /// next gets a 503.
    pub fn max_queued(self, max_queued: usize) -> Self {
        Self { max_queued, ..self }
    }

    /// How many direct calls may [wait for a limit](crate::Check::wait_up_to) at once; 100,000 by
    /// default, if a quarter of [`max_memory`](Self::max_memory) has room for them. The next is refused as
    /// unavailable.
    pub fn max_waiting(self, max_waiting: usize) -> Self {
        Self { max_waiting, ..self }
    }

    /// How many counters are kept in memory, one for each client of each limit; a million by
    /// default, if [`max_memory`](Self::max_memory) has room for them.
    pub fn max_clients(mut self, max_clients: usize) -> Self {
        self.memory.clients = max_clients;
        self
    }

    /// The most memory that the limiter uses for counters, caches, and calls and refunds that wait, in bytes:
    /// at least 1 MB, and 256 MB by default. Memory is taken as it is needed.
    ///
    /// At the cap, expired counters go first, and then those of the limit that takes the most. Of
    /// these the least used go first, and exhausted or banned ones last.
    pub fn max_memory(mut self, bytes: usize) -> Self {
        self.memory.bytes = bytes;
        self
    }

    /// How soon a dead instance's `concurrent` slots return: from 1 to 29 s, and 24 s by default.
    /// Live requests renew their slots three times as often.
    pub fn slot_lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Gets the login from `credentials` instead of the URL, for a password that is rotated or a
    /// token that expires. It is asked for every new connection, and again before a token with a
    /// [known lifetime](Credentials::expires_in) lapses.
    ///
    /// It runs on the limiter's own thread, so it must not block. If it fails, or takes more than
    /// a second while there is no connection, that is an outage until it answers.
    ///
    /// ```
    /// # use std::time::Duration;
    /// use ratelimit_runtime::{Credentials, RateLimiter};
    ///
    /// # async fn sign_token() -> std::io::Result<String> { Ok(String::new()) }
    /// let builder = RateLimiter::redis("redis://cache.internal").credentials(|| async {
    ///     let token = sign_token().await?;
    ///     Ok(Credentials::new("limiter", token).expires_in(Duration::from_secs(900)))
    /// });
    /// ```
    #[cfg(feature = "redis")]
    pub fn credentials<F, Fut>(mut self, credentials: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Credentials, BoxError>> + Send + 'static,
    {
        self.connector.credentials = Some(CredentialsSource::new(credentials));
        self
    }

    /// Expects this name in every server's certificate, instead of the host that it is reached by.
    /// It is for a cluster that announces IP addresses under a certificate for its host name.
    #[cfg(feature = "tls")]
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.connector.tls.server_name = Some(name.into().trim().to_owned());
        self
    }

    /// Trusts this certificate authority, in PEM, instead of the system's.
    #[cfg(feature = "tls")]
    pub fn tls_root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.connector.tls.root = Some(pem.into());
        self
    }

    /// Presents this certificate and key, in PEM, to Redis.
    #[cfg(feature = "tls")]
    pub fn tls_client_certificate(
        mut self,
        certificate: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.connector.tls.client = Some(redis::ClientTlsConfig {
            client_cert: certificate.into(),
            client_key: key.into(),
        });
        self
    }

    /// Makes a [built limit](Limit::builder) known before its first use, so that `build` checks its
    /// configuration, and overrides, [`usage`](RateLimiter::usage) and the admin page can name it.
    pub fn limit(mut self, limit: &Limit) -> Self {
        self.built.extend(limit.0.declared.is_built.then_some(*limit));
        self
    }

    /// Overrides from the app's configuration. They apply to this instance, and a live override
    /// for the same limit and client comes before them.
    pub fn overrides(mut self, overrides: impl IntoIterator<Item = Override>) -> Self {
        self.overrides.extend(overrides);
        self
    }
}

/// Responses.
impl Builder {
    /// Which headers describe the limit.
    pub fn headers(mut self, style: HeaderStyle) -> Self {
        self.responder.style = style;
        self
    }

    /// Gives the limiter's own answers an RFC 9457 `application/problem+json` body.
    pub fn problem_details(mut self) -> Self {
        self.responder.problem_details = true;
        self
    }

    /// Makes the body of every answer that the limiter gives itself: 400, 401, 403, 429, 500 and 503.
    /// The limiter's status and headers are kept. A gRPC call gets a gRPC status in place of the body.
    ///
    /// An allowed request pays nothing for this, unless its handler has limits that wait for the
    /// extractors. Then its head is copied beforehand.
    ///
    /// ```
    /// # use axum::Json;
    /// ratelimit_runtime::RateLimiter::in_memory().rejection(|refusal| {
    ///     Json(serde_json::json!({
    ///         "error": { "code": refusal.status().as_u16(), "message": refusal.detail() },
    ///         "path": refusal.request().uri.path(),
    ///     }))
    /// });
    /// ```
    pub fn rejection<R: IntoResponse>(
        mut self,
        respond: impl Fn(&Refusal) -> R + Send + Sync + 'static,
    ) -> Self {
        self.responder.rejection = Some(Box::new(move |refusal| respond(refusal).into_response()));
        self
    }

    /// Makes the response to a request that is over a limit. The limit's headers are added to it,
    /// and a status of 200 becomes 429. For that one answer, it comes before
    /// [`rejection`](Self::rejection).
    pub fn refusal<R: IntoResponse>(
        mut self,
        respond: impl Fn(&Refusal) -> R + Send + Sync + 'static,
    ) -> Self {
        self.responder.refusal = Some(Box::new(move |refusal| respond(refusal).into_response()));
        self
    }
}

/// Watching the traffic.
impl Builder {
    /// Calls `hook` for each limit that lets a request or direct call pass, or refuses it. The hook
    /// runs before the request goes on, so hand slow work to a channel. If it panics, that is logged
    /// and the request goes on.
    ///
    /// ```
    /// use ratelimit_runtime::{Outcome, RateLimiter};
    ///
    /// RateLimiter::in_memory().on_decision(|event| {
    ///     if event.outcome() == Outcome::Refused {
    ///         tracing::warn!(limit = event.limit(), client = event.client(), "refused");
    ///     }
    /// });
    /// ```
    pub fn on_decision(self, hook: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self { hook: Some(Box::new(hook)), ..self }
    }

    /// Calls `hook` when a client's final usage reaches a percentage in a limit's `notify_at`. Each is told
    /// once in a period, on one instance. A crash may lose one, and never repeats one.
    ///
    /// It may run after the request has been answered, as a task on the app's runtime. So it must not block,
    /// and it can spawn the work of sending a mail. If it panics, that is logged.
    ///
    /// ```
    /// ratelimit_runtime::RateLimiter::in_memory().on_threshold(|event| {
    ///     println!("{} has used {}% of {}", event.client(), event.percent(), event.limit());
    /// });
    /// ```
    pub fn on_threshold(self, hook: impl Fn(&ThresholdEvent) + Send + Sync + 'static) -> Self {
        Self { threshold_hook: Some(Arc::new(hook)), ..self }
    }

    /// Consents to keeping some clients' addresses and ids in the store, for [`most_refused`](RateLimiter::most_refused),
    /// [`busiest`](RateLimiter::busiest), [`bans`](RateLimiter::bans) and the admin page. A top client's stays for a few
    /// minutes, and that of a client with a ban or an override for as long as that lasts.
    ///
    /// API keys are never kept. Values from a header, a parameter or `key_by` stay hashed, unless
    /// their limit has `show_key`.
    pub fn name_clients(self) -> Self {
        Self { names_clients: true, ..self }
    }
}

impl Builder {
    /// Checks the settings. This does not connect, so it succeeds while Redis is down. To fail
    /// then, call [`RateLimiter::connect`] afterwards.
    ///
    /// # Errors
    ///
    /// If a setting is malformed, out of range or at odds with another, or needs a cargo feature.
    pub fn build(self) -> Result<RateLimiter, Error> {
        self.check_ranges()?;
        let identities =
            self.identity.build(self.memory, self.hook.is_some() || self.names_clients)?;
        let Configuration { tuning, overrides, fixed_settings } = self.configuration;
        let limits = Arc::new(Catalogue::new(&self.built, tuning)?);
        let mut entries = Vec::new();
        for change in &overrides {
            if limits.has(change.limit.trim()) {
                entries.push(change.entry(&identities, &limits, self.names_clients)?);
            } else {
                limits.tolerate_unknown(&change.limit, "overrides")?;
            }
        }
        for change in &self.overrides {
            entries.push(change.entry(&identities, &limits, self.names_clients)?);
        }
        let overrides = Overrides::new(entries);

        let (local, outbox) = self.memory.for_shared_store(self.prefetch && !self.is_serverless);
        let store = match self.store {
            #[cfg(feature = "redis")]
            StoreChoice::Redis(target) => {
                let prefix = Prefix::new(&self.prefix)?;
                let settings =
                    Settings { prefix, deadline: self.deadline, max_queued: self.max_queued };
                Some(ResilientStore::around(
                    RedisStore::new(target, self.connector, settings, outbox)?,
                    local,
                ))
            }
            StoreChoice::Memory => Some(ResilientStore::in_memory(self.memory.for_memory_store())),
            StoreChoice::Switched(switch) => {
                let memory = MemoryStore::new(self.memory.for_memory_store());
                Some(ResilientStore::around(SwitchedStore::new(switch, memory, outbox), local))
            }
            StoreChoice::Disabled => None,
            StoreChoice::Misconfigured(mistake) => return Err(mistake),
        };
        let engine = store.map(|store| {
            let (store, overrides) = (Arc::new(store), Arc::new(overrides));
            let activity = self.names_clients.then(|| Activity::new(&store, true));
            Arc::new(Engine {
                poller: Poller::new(&store, &overrides),
                slots: Slots::new(&store, self.lease.into()),
                activity: activity.map(OnceLock::from).unwrap_or_default(),
                observer: Observer::default(),
                secret: identities.secret,
                on_store_error: self.on_store_error,
                hook: self.hook,
                threshold_hook: self.threshold_hook,
                store,
                limits: Arc::clone(&limits),
                overrides,
            })
        });
        let waiters = Waiters::new(self.max_waiting, self.memory.for_waiters());
        Ok(RateLimiter(Arc::new(Setup {
            engine,
            limits,
            fixed_settings,
            waiters,
            identities,
            responder: self.responder,
            is_serverless: self.is_serverless,
        })))
    }

    fn check_ranges(&self) -> Result<(), Error> {
        let (seconds, millis) = (Duration::from_secs, Duration::from_millis);
        within("deadline", &self.deadline, &(millis(1)..=seconds(60)))?;
        within("slot_lease", &self.lease, &(seconds(1)..=seconds(29)))?;
        within("max_queued", &self.max_queued, &(1..=100_000_000))?;
        within("max_waiting", &self.max_waiting, &(1..=100_000_000))?;
        within("max_clients", &self.memory.clients, &(1..=1_000_000_000))?;
        within("max_memory", &self.memory.bytes, &(1_000_000..=usize::MAX))
    }
}

fn within<T: PartialOrd + fmt::Debug>(
    setting: &str,
    value: &T,
    range: &RangeInclusive<T>,
) -> Result<(), Error> {
    let (least, most) = (range.start(), range.end());
    let mistake =
        || Error::invalid(format!("`{setting}` must be from {least:?} to {most:?}, not {value:?}"));
    range.contains(value).then_some(()).ok_or_else(mistake)
}

/// Leaves out the settings, since the URL holds a password.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
