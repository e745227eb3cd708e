//! Live overrides, as an app states them.

use std::time::Duration;

use serde::Deserialize;

use super::{LimitRef, RateLimiter};
use crate::error::Error;
use crate::identity::{Client, Identities, Key, StoredClient, ToKey};
use crate::limit::{Catalogue, Configured, Limit};
use crate::overrides::{ActiveOverride, Mode, StoredOverride, Subject};
use crate::quantity::{Micros, Scale};

/// A change to one limit, for everyone, for one plan or for one client.
///
/// Its count replaces the declared one, a plan's and a `quota`'s alike, and its scale multiplies
/// them. A count of 0 in a plan or a quota still refuses. One client's override comes before its
/// plan's, and that before the one for everyone.
///
/// ```
/// # use ratelimit_runtime::{Mode, Override};
/// # use std::time::Duration;
/// let relief = Override::of("search").count(500).expires_in(Duration::from_secs(3600));
/// let halved = Override::of("search").scale(0.5);
/// let partner = Override::of("search").client("account-7").mode(Mode::Off);
/// let same: Override =
///     serde_json::from_str(r#"{"limit": "search", "count": 500, "expires_in": 3600}"#)?;
/// # Ok::<_, serde_json::Error>(())
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Override {
    pub(super) limit: String,
    /// The limit itself, if it was given so. The limiter may not have met a built one yet.
    #[serde(skip)]
    given: Option<Limit>,
    client: Option<Key>,
    plan: Option<String>,
    count: Option<u64>,
    scale: Option<f64>,
    mode: Option<Mode>,
    #[serde(default, deserialize_with = "seconds")]
    expires_in: Option<Duration>,
}

fn seconds<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(Duration::from_secs))
}

impl Override {
    /// An override of this limit that changes nothing yet.
    pub fn of<'a>(limit: impl Into<LimitRef<'a>>) -> Self {
        let (limit, given) = match limit.into() {
            LimitRef::Limit(limit) => (limit.name(), Some(limit)),
            LimitRef::Name(name) => (name, None),
        };
        Self {
            limit: limit.to_owned(),
            given,
            client: None,
            plan: None,
            count: None,
            scale: None,
            mode: None,
            expires_in: None,
        }
    }

    /// For this client only. [`Key`] says how to name it.
    pub fn client(self, key: impl ToKey) -> Self {
        Self { client: Some(key.to_key()), ..self }
    }

    /// For the callers on this plan only. The limit must list it, in `plans(…)` or in the
    /// configuration.
    pub fn plan(self, plan: impl Into<String>) -> Self {
        Self { plan: Some(plan.into()), ..self }
    }

    /// Multiplies the count that each client would otherwise have, so that plans stay apart. The
    /// result is rounded, and at least 1. What is unlimited stays so.
    pub fn scale(self, factor: impl Into<f64>) -> Self {
        Self { scale: Some(factor.into()), ..self }
    }

    /// The new count. What was used stays used, and 0 refuses everything.
    pub fn count(self, count: u64) -> Self {
        Self { count: Some(count), ..self }
    }

    /// The new mode.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode: Some(mode), ..self }
    }

    /// Ends by itself after this long.
    pub fn expires_in(self, duration: Duration) -> Self {
        Self { expires_in: Some(duration), ..self }
    }

    fn find_limit(&self, limits: &Catalogue) -> Result<Limit, Error> {
        self.given.map_or(LimitRef::Name(&self.limit), LimitRef::Limit).resolve(limits)
    }

    fn subject(
        &self,
        identities: &Identities,
        limits: &Catalogue,
    ) -> Result<(Limit, Option<StoredClient>), Error> {
        let limit = self.find_limit(limits)?;
        let Some(key) = &self.client else { return Ok((limit, None)) };
        let identity = identities.of_possible_key(limit, key)?;
        if identity.client == Client::default() && key.names_anyone() {
            let message = format!("{limit} is one budget for everyone; leave the `client` out");
            return Err(Error::invalid(message));
        }
        Ok((limit, Some(identities.conceal(&identity))))
    }

    /// What to store, and for how long.
    pub(super) fn entry(
        &self,
        identities: &Identities,
        limits: &Catalogue,
    ) -> Result<(StoredOverride, Option<Micros>), Error> {
        let (limit, client) = self.subject(identities, limits)?;
        let wrong = |mistake: &str| Error::invalid(format!("the override of {limit} {mistake}"));
        self.check(limit).map_err(|mistake| wrong(&mistake))?;
        let plan = self
            .plan
            .as_ref()
            .map(|plan| limits.with_configured(limit, |configured| listed_plan(configured, plan)));
        let scale = self.scale.map(Scale::try_from).transpose();
        let entry = StoredOverride {
            limit: limit.name().to_owned(),
            client,
            plan: plan.transpose().map_err(|mistake| wrong(&mistake))?,
            count: self.count,
            scale: scale.map_err(|mistake| wrong(&format!("is wrong: {mistake}")))?,
            mode: self.mode,
            until: None,
        };
        Ok((entry, self.expires_in.map(Micros::from)))
    }

    fn check(&self, limit: Limit) -> Result<(), String> {
        let most = limit.algorithm().largest_count().get();
        Err(match self {
            Self { count: None, scale: None, mode: None, .. } => {
                "needs a `count`, a `scale` or a `mode`".to_owned()
            }
            Self { count: Some(_), scale: Some(_), .. } => {
                "takes a `count` or a `scale`, not both".to_owned()
            }
            Self { client: Some(_), plan: Some(_), .. } => {
                "is for a `client` or a `plan`, not both".to_owned()
            }
            Self { count: Some(count), .. } if *count > most => format!("can count {most} at most"),
            Self { expires_in: Some(Duration::ZERO), .. } => "would expire at once".to_owned(),
            _ => return Ok(()),
        })
    }
}

/// The plan's name as the limit spells it.
fn listed_plan(configured: &Configured, written: &str) -> Result<String, String> {
    let names: Vec<&str> = configured.plans.iter().map(|plan| &*plan.name).collect();
    match configured.plan(written) {
        Some(plan) => Ok(plan.name.clone()),
        None if names.is_empty() => Err("names a plan, but the limit has none".to_owned()),
        None => Err(format!("names an {}", ratelimit_syntax::unknown("plan", written, &names))),
    }
}

impl RateLimiter {
    /// Stores an override, in place of any for the same limit, client and plan. It applies here at
    /// once and on other instances within 2 s, and outlasts restarts and outages.
    ///
    /// # Errors
    ///
    /// If there is no such limit, no client can have that name, the override changes nothing, there are 1,000 already, or the
    /// store cannot be reached.
    pub async fn set_override(&self, change: Override) -> Result<(), Error> {
        let identities = &self.0.identities;
        let Some(engine) = self.ready_engine().await else {
            return change.subject(identities, &self.0.limits).map(drop);
        };
        let (entry, lasts) = change.entry(identities, &engine.limits)?;
        engine.overrides.set(&engine.store, entry, lasts).await
    }

    /// Removes the stored override with the limit, client and plan of `which`, and tells whether there
    /// was one. If the limit is no longer in the program, this removes all that it left behind.
    ///
    /// # Errors
    ///
    /// If there is no such limit, or the store cannot be reached.
    pub async fn remove_override(&self, which: Override) -> Result<bool, Error> {
        let name = which.limit.trim();
        let Some(engine) = self.ready_engine().await else { return Ok(false) };
        let overrides = &engine.overrides;
        let store = &engine.store;
        let limit = match which.find_limit(&engine.limits) {
            Ok(limit) => limit,
            Err(_) if overrides.list().iter().any(|old| old.limit == name) => {
                return overrides.remove(store, |old| old.limit == name).await;
            }
            Err(error) => return Err(error),
        };
        let identities = &self.0.identities;
        let client =
            which.client.as_ref().map(|key| identities.conceal(&identities.of_key(limit, key)));
        let plan = which.plan.as_ref().map(|plan| plan.trim().to_ascii_lowercase());
        let subject = Subject { limit: name, client, plan };
        // The name is checked last, since it may have been possible when the override was stored.
        if overrides.remove(store, |old| old.subject() == subject).await? {
            return Ok(true);
        }
        which.subject(identities, &engine.limits).map(|_| false)
    }

    /// The overrides that are in force on this instance.
    #[must_use]
    pub fn overrides(&self) -> Vec<ActiveOverride> {
        let Some(engine) = &self.0.engine else { return Vec::new() };
        engine.poller.wake();
        engine.overrides.list()
    }
}
