//! A limiter's settings as data, from a file or from the environment.
//!
//! Both become a list of named values. `settings` and `limits` say what each name means, and
//! `value` reads the values, so the two sources cannot disagree.

mod environment;
mod limits;
mod settings;
mod value;

use std::ffi::OsString;
use std::fmt;

use serde::Deserialize;
use serde_json::{Map, Value};

use self::settings::Written;
use crate::error::Error;
use crate::limiter::{Builder, RateLimiter, StoreChoice};

/// The settings of a [`Builder`] that are data, and the counts and periods of its limits.
///
/// Deserialize it with any crate that reads a self-describing format, and pass it to
/// [`RateLimiter::from_config`]. Any table deserializes; [`Builder::build`] names what is wrong in it.
///
/// ```standalone_crate
/// use ratelimit_runtime::{Config, Limit, RateLimiter, limit};
///
/// static API: Limit = limit!(100, per = "1m", name = "api", plans(pro = 1000));
///
/// let config: Config = serde_json::from_str(
///     r#"{
///         "store": "memory",
///         "trusted_proxies": ["10.0.0.0/8"],
///         "limits": { "api": { "count": 200, "per": "30s", "plans": { "pro": 5000 } } }
///     }"#,
/// )?;
/// let limiter = RateLimiter::from_config(config).build()?;
/// # Ok::<_, axum::BoxError>(())
/// ```
///
/// | Setting | Value |
/// |---|---|
/// | `store`, which is required | `"memory"`, a URL as for [`RateLimiter::redis`], or `"off"` for [`RateLimiter::disabled`] |
/// | `scale` | A factor on every count, burst and plan, such as `5` or `0.5` |
/// | `limits.NAME` | A table of `count`, `per`, `zone`, `burst` and `plans`, as in the attribute |
/// | `deadline`, `slot_lease` | A duration, as in the attribute: `"250ms"` |
/// | `max_queued`, `max_waiting`, `max_clients`, `max_memory`, `trusted_hops`, `ipv6_prefix` | A whole number |
/// | `trusted_proxies`, `allow_ranges`, `deny_ranges`, `allow_callers`, `deny_callers` | A list, or text with commas |
/// | `api_key_from_bearer`, `problem_details`, `name_clients`, `prefetch`, `serverless` | `true` or `false` |
/// | `on_store_error` | `"local"`, `"open"` or `"closed"` |
/// | `headers` | `"x_rate_limit"`, `"rate_limit"`, `"ietf"` or `"none"` |
/// | `prefix`, `key_secret`, `api_key_header`, `client_ip_header`, `tls_server_name` | Text |
/// | `tls_root_certificate`, `tls_client_certificate`, `tls_client_key` | Text in PEM |
/// | `overrides` | A list of [`Override`](crate::Override)s, or its JSON |
///
/// All but the first three mean what the builder's method of that name does.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Map<String, Value>")]
pub struct Config {
    table: Map<String, Value>,
    /// `None` unless `with_env` was called.
    variables: Option<Vec<(String, OsString)>>,
}

#[doc(hidden)]
impl From<Map<String, Value>> for Config {
    fn from(table: Map<String, Value>) -> Self {
        Self { table, variables: None }
    }
}

impl Config {
    /// Reads the variables of [`RateLimiter::from_env`] now, and puts them over these settings. A
    /// variable for a limit's count or for one plan leaves that limit's other settings as they are.
    #[must_use]
    pub fn with_env(self) -> Self {
        Self { variables: Some(environment::variables()), ..self }
    }

    fn read(self) -> Result<Written, Error> {
        let file = settings::of_table(self.table)?;
        Ok(match self.variables {
            Some(variables) => file.under(environment::read(variables)?),
            None => file,
        })
    }
}

impl RateLimiter {
    /// Begins a builder with these settings. Its methods can add to them, as a verifier must.
    ///
    /// [`Builder::build`] fails if a setting is unknown, a value is wrong, or no `store` is named. An unknown
    /// limit is a warning, unless it is one edit from the name of a known one.
    pub fn from_config(config: Config) -> Builder {
        let builder = config.read().and_then(Written::builder);
        builder.unwrap_or_else(|mistake| Builder::new(StoreChoice::Misconfigured(mistake)))
    }

    /// As [`from_config`](Self::from_config), with each setting of [`Config`] in a variable:
    /// `RATELIMIT_STORE`, `RATELIMIT_TRUSTED_PROXIES`, `RATELIMIT_LIMITS_API_COUNT`,
    /// `RATELIMIT_LIMITS_API_PLANS_PRO`. An empty variable is as if it were not set.
    pub fn from_env() -> Builder {
        Self::from_config(Config::default().with_env())
    }

    /// Replaces `scale` and `limits` on this instance, for all its clones. A limit whose window stays keeps
    /// what its clients have used, and one that `config` leaves out is as declared again.
    ///
    /// # Errors
    ///
    /// If `config` is wrong, or any other setting differs from the `Config` that the limiter was built
    /// with. Nothing has changed then.
    pub fn reload(&self, config: Config) -> Result<(), Error> {
        let (tuning, settings) = config.read()?.split()?;
        let built_with = &self.0.fixed_settings;
        let mut names = settings.keys().chain(built_with.keys());
        if let Some(name) = names.find(|&name| settings.get(name) != built_with.get(name)) {
            return Err(Error::invalid(format!(
                "the setting `{name}` differs from what the limiter was built with; only `scale` and \
             `limits` can be reloaded, and the others need a restart"
            )));
        }
        self.0.limits.retune(tuning)?;
        if let Some(engine) = &self.0.engine {
            engine.store.wakeups.send_to_all();
        }
        Ok(())
    }
}

/// Leaves out the values, since any of them may be a misplaced password.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings: Vec<&String> = self.table.keys().collect();
        f.debug_struct("Config").field("settings", &settings).finish_non_exhaustive()
    }
}
