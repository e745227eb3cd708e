//! Live overrides, as an app states them.

use std::time::Duration;

use serde::Deserialize;

use super::{LimitRef, RateLimiter};
use crate::error::Error;
use crate::identity::{Client, Identities, Identity, Key, ToKey};
use crate::limit::{Catalogue, Configured, Limit};
use crate::overrides::{
    ActiveOverride, Edit, Edited, Entry, Expected, Mode, StoredOverride, Subject, Version,
};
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
    pub(crate) client: Option<Key>,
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
    ) -> Result<(Limit, Option<Identity>), Error> {
        let limit = self.find_limit(limits)?;
        let Some(key) = &self.client else { return Ok((limit, None)) };
        let identity = identities.of_possible_key(limit, key)?;
        if identity.client == Client::default() && key.names_anyone() {
            let message = format!("{limit} is one budget for everyone; leave the `client` out");
            return Err(Error::invalid(message));
        }
        Ok((limit, Some(identity)))
    }

    /// What to store, and for how long.
    pub(super) fn entry(
        &self,
        identities: &Identities,
        limits: &Catalogue,
        names_clients: bool,
    ) -> Result<(StoredOverride, Option<Micros>), Error> {
        let (limit, identity) = self.subject(identities, limits)?;
        let client = identity.as_ref().map(|identity| identities.conceal(identity));
        let label = identity.and_then(|identity| identity.label).filter(|_| names_clients);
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
            client_name: label.zip(client).map(|(label, client)| label.text(client)),
            version: Version::default(),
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
    /// If there is no such limit, no client can have that name, a caller's id is an address or an API key, the override
    /// changes nothing, there are 1,000 already, or the store cannot be reached.
    pub async fn set_override(&self, change: Override) -> Result<(), Error> {
        self.set_override_if(change, Expected::Anything).await.map(drop)
    }

    pub(crate) async fn set_override_if(
        &self,
        change: Override,
        expected: Expected,
    ) -> Result<Edited, Error> {
        let (identities, limits) = (&self.0.identities, &self.0.limits);
        let (_, identity) = change.subject(identities, limits)?;
        let Some(engine) = &self.0.engine else { return Ok(Edited::Done(None, None)) };
        let label = identity.and_then(|identity| identity.label).unwrap_or_default();
        identities.check_ids(&label.0).await?;
        let (entry, lasts) = change.entry(identities, limits, engine.names_clients())?;
        let is_replaced = &|old: &StoredOverride| old.subject() == entry.subject();
        self.edit(Edit { is_replaced, new: Some((&entry, lasts)), expected }).await
    }

    /// Removes the stored override with the limit, client and plan of `which`, and tells whether there
    /// was one. If the limit is no longer in the program, this removes all that it left behind.
    ///
    /// # Errors
    ///
    /// If there is no such limit, or the store cannot be reached.
    pub async fn remove_override(&self, which: Override) -> Result<bool, Error> {
        self.remove_override_if(which, Expected::Anything).await.map(Edited::has_replaced_one)
    }

    pub(crate) async fn remove_override_if(
        &self,
        which: Override,
        expected: Expected,
    ) -> Result<Edited, Error> {
        let name = which.limit.trim();
        let Some(engine) = self.ready_engine().await else { return Ok(Edited::Done(None, None)) };
        let limit = match which.find_limit(&engine.limits) {
            Ok(limit) => limit,
            Err(_) if engine.overrides.list().iter().any(|old| old.limit == name) => {
                let is_replaced =
                    &|old: &StoredOverride| old.limit == name && expected.admits(Some(old.version));
                return self.edit(Edit { is_replaced, new: None, expected }).await;
            }
            Err(error) => return Err(error),
        };
        let identities = &self.0.identities;
        let client =
            which.client.as_ref().map(|key| identities.conceal(&identities.of_key(limit, key)));
        let plan = which.plan.as_ref().map(|plan| plan.trim().to_ascii_lowercase());
        let subject = Subject { limit: name, client, plan };
        let is_replaced = &|old: &StoredOverride| old.subject() == subject;
        let edited = self.edit(Edit { is_replaced, new: None, expected }).await?;
        // The name is checked last, since it may have been possible when the override was stored.
        if !edited.has_replaced_one() {
            which.subject(identities, &engine.limits)?;
        }
        Ok(edited)
    }

    pub(super) async fn edit<E: Entry>(&self, edit: Edit<'_, E>) -> Result<Edited, Error> {
        let Some(engine) = self.ready_engine().await else { return Ok(Edited::Done(None, None)) };
        engine.overrides.edit(&engine.store, edit).await
    }

    /// The overrides that are in force on this instance.
    #[must_use]
    pub fn overrides(&self) -> Vec<ActiveOverride> {
        let Some(engine) = &self.0.engine else { return Vec::new() };
        engine.poller.wake();
        engine.overrides.list()
    }
}
