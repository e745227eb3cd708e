//! Limits whose numbers are known only at run time.

use std::collections::HashMap;
use std::panic::Location;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use ratelimit_syntax::key::{self, Alternative, Kind};
use ratelimit_syntax::{ONLY_A_BUCKET_BURSTS, number};

use super::{Budget, Declaration, Limit, Source};
use crate::algorithm::Algorithm;
use crate::error::Error;
use crate::quantity::{Micros, Units};

/// Makes a [`Limit`] at run time. See [`Limit::builder`].
#[derive(Clone, Debug)]
#[must_use = "call `build`"]
pub struct LimitBuilder {
    name: String,
    count: u64,
    window: Duration,
    algorithm: Algorithm,
    burst: Option<u64>,
    key: Option<String>,
    location: &'static Location<'static>,
}

/// What tells one built limit from another.
#[derive(PartialEq, Eq, Hash)]
struct Checked {
    name: String,
    count: Units,
    window: Micros,
    algorithm: Algorithm,
    burst: Option<Units>,
    key: Vec<Alternative>,
}

impl Limit {
    /// Begins a limit whose numbers come from the app's own settings, for layers and direct calls.
    ///
    /// A limiter knows it from its first use, or from [`Builder::limit`](crate::Builder::limit). One
    /// limiter cannot use two different limits of one name. To change a count while the app runs, use
    /// [`reload`](crate::RateLimiter::reload), a [`Quota`](crate::Quota) or an [`Override`](crate::Override).
    ///
    /// ```
    /// # use std::time::Duration;
    /// use ratelimit_runtime::{Limit, RateLimitLayer};
    ///
    /// # let per_minute = 100;
    /// let api = Limit::builder("api", per_minute, Duration::from_secs(60)).key("user|ip").build()?;
    /// let layer = RateLimitLayer::new(&api);
    /// # Ok::<_, ratelimit_runtime::Error>(())
    /// ```
    #[track_caller]
    pub fn builder(name: &str, count: u64, window: Duration) -> LimitBuilder {
        LimitBuilder {
            name: name.trim().to_owned(),
            count,
            window,
            algorithm: Algorithm::Sliding,
            burst: None,
            key: None,
            location: Location::caller(),
        }
    }
}

impl LimitBuilder {
    /// How to count; `Sliding` by default. `Concurrent` takes no notice of the window.
    pub fn algo(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// A token bucket's capacity; the count by default.
    pub fn burst(self, burst: u64) -> Self {
        Self { burst: Some(burst), ..self }
    }

    /// Who is counted, written as in the attribute: `"api_key|ip"`. Without this, a layer counts by
    /// address, and a direct call by any value.
    pub fn key(self, key: &str) -> Self {
        Self { key: Some(key.trim().to_owned()), ..self }
    }

    /// Each distinct limit takes a few hundred bytes for as long as the process runs. Building the same
    /// one again gives the first.
    ///
    /// # Errors
    ///
    /// If the attribute would not take the name, a number or the key.
    pub fn build(self) -> Result<Limit, Error> {
        static BUILT: LazyLock<Mutex<HashMap<&Checked, Limit>>> = LazyLock::new(Mutex::default);

        let checked = self.check().map_err(|mistake| {
            Error::invalid(format!("the limit {:?} cannot be built: {mistake}", self.name))
        })?;
        let mut built = BUILT.lock();
        if let Some(limit) = built.get(&checked) {
            return Ok(*limit);
        }
        let checked = Box::leak(Box::new(checked));
        let limit = Box::leak(Box::new(Budget::new(checked.declaration(self.location)))).limit();
        built.insert(checked, limit);
        Ok(limit)
    }

    fn check(&self) -> Result<Checked, String> {
        let Self { algorithm, .. } = *self;
        let units =
            |what, units| number(what, Some(units), 1..=algorithm.largest_count().get()).map(Units);
        if self.burst.is_some() && algorithm != Algorithm::TokenBucket {
            return Err(ONLY_A_BUCKET_BURSTS.to_owned());
        }
        Ok(Checked {
            name: ratelimit_syntax::name(&self.name)?,
            count: units("the count", self.count)?,
            window: match algorithm {
                Algorithm::Concurrent => Micros::ZERO,
                _ => ratelimit_syntax::window(self.window)?.into(),
            },
            algorithm,
            burst: self.burst.map(|burst| units("`burst`", burst)).transpose()?,
            key: self.key.as_deref().map(key::read).transpose()?.unwrap_or_default(),
        })
    }
}

impl Checked {
    fn declaration(&'static self, location: &'static Location) -> Declaration {
        let Self { count, window, algorithm, burst, .. } = *self;
        let sources = |alternative: &'static Alternative| {
            &*alternative.0.iter().filter_map(source).collect::<Vec<_>>().leak()
        };
        Declaration {
            file: location.file(),
            line: location.line(),
            is_shared: true,
            is_built: true,
            name: Some(&self.name),
            key: self.key.iter().map(sources).collect::<Vec<_>>().leak(),
            count,
            window,
            algorithm,
            burst,
            ..Declaration::DEFAULT
        }
    }
}

/// `None` for `global`, which tells no clients apart.
fn source(written: &'static key::Source) -> Option<Source> {
    let name = written.argument.as_deref().unwrap_or_default();
    Some(match written.kind {
        Kind::Ip => Source::Ip,
        Kind::ApiKey => Source::ApiKey,
        Kind::User => Source::User,
        Kind::Tenant => Source::Tenant,
        Kind::Caller => Source::Caller(name),
        Kind::Route => Source::Route,
        Kind::Header => Source::Header(name),
        Kind::Query => Source::Query(name),
        Kind::Path => Source::Path(name),
        Kind::Global => return None,
    })
}
