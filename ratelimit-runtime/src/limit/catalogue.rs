//! The limits that one limiter knows, and what its configuration makes of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use ratelimit_syntax::{canonical, is_one_edit_from};

use super::{Configured, Limit, LimitSettings, registry};
use crate::error::{Error, ErrorKind};
use crate::quantity::Scale;

const UNUSABLE: &str = "a built limit has the name of a different one, or its configuration is \
    wrong; pass it to `Builder::limit`, and `build` names the cause";

/// The part of a configuration that can be reloaded.
#[derive(Default)]
pub(crate) struct Tuning {
    pub(crate) scale: Option<Scale>,
    /// Those of the environment follow those of a file.
    pub(crate) limits: Vec<LimitSettings>,
}

pub(crate) struct Catalogue {
    contents: ArcSwap<Contents>,
    /// Spares the requests of most apps a look at the contents.
    is_tuned: AtomicBool,
    editing: Mutex<()>,
}

#[derive(Clone, Default)]
struct Contents {
    tuning: Arc<Tuning>,
    /// The declared limits, and the built ones that are in use.
    limits: Vec<Limit>,
    by_name: foldhash::HashMap<&'static str, Limit>,
    /// Only of those that the tuning changes.
    configured: foldhash::HashMap<Limit, Arc<Configured>>,
    /// Each built limit that has been met, and whether it can be used.
    built: foldhash::HashMap<Limit, bool>,
}

impl Catalogue {
    pub(crate) fn new(built: &[Limit], tuning: Tuning) -> Result<Self, Error> {
        let catalogue =
            Self { contents: ArcSwap::default(), is_tuned: false.into(), editing: ().into() };
        catalogue.publish(Contents::new(Limit::all().iter().chain(built), tuning)?);
        Ok(catalogue)
    }

    /// Replaces the tuning, unless it is wrong.
    pub(crate) fn retune(&self, tuning: Tuning) -> Result<(), Error> {
        let _editing = self.editing.lock();
        let old = self.contents.load_full();
        let mut new = Contents::new(old.limits.iter(), tuning)?;
        // Instances may hold prefetched units, which a refusal must go on looking for.
        for &limit in &old.limits {
            let (before, after) = (old.configured(limit), new.configured(limit));
            if before.allows_prefetch
                && !after.allows_prefetch
                && before.budget_id == after.budget_id
            {
                let after = Configured { allows_prefetch: true, ..after.clone() };
                new.configured.insert(limit, Arc::new(after));
            }
        }
        self.publish(new);
        Ok(())
    }

    /// Takes in a built limit at its first use. It fails, with the fix, if that cannot be used.
    #[inline]
    pub(crate) fn meet(&self, limit: Limit) -> Result<(), &'static str> {
        if !limit.0.declared.is_built {
            return Ok(());
        }
        let is_usable = self.contents.load().built.get(&limit).copied();
        is_usable.unwrap_or_else(|| self.add(limit)).then_some(()).ok_or(UNUSABLE)
    }

    #[inline]
    pub(crate) fn with_configured<T>(
        &self,
        limit: Limit,
        read: impl FnOnce(&Configured) -> T,
    ) -> T {
        let contents = self.is_tuned.load(Ordering::Relaxed).then(|| self.contents.load());
        read(
            contents
                .as_ref()
                .map_or(&limit.0.names().as_declared, |contents| contents.configured(limit)),
        )
    }

    #[inline]
    pub(crate) fn has_plans(&self, limit: Limit) -> bool {
        self.with_configured(limit, |configured| !configured.plans.is_empty())
    }

    /// Ordered by name.
    pub(crate) fn all(&self) -> Vec<Limit> {
        let mut all = self.contents.load().limits.clone();
        all.sort_by_key(Limit::name);
        all
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.contents.load().by_name.contains_key(name)
    }

    pub(crate) fn find(&self, name: &str) -> Result<Limit, Error> {
        let found = self.contents.load().by_name.get(name.trim()).copied();
        found.ok_or_else(|| self.unknown(name))
    }

    /// Says that no limit has this name, and which may be meant.
    pub(crate) fn unknown(&self, name: &str) -> Error {
        registry::unknown(name.trim(), &self.contents.load().limits)
    }

    /// Warns of a `setting` for a limit that is not here. It fails if the name looks like a slip.
    pub(crate) fn tolerate_unknown(&self, name: &str, setting: &str) -> Result<(), Error> {
        self.contents.load().tolerate_unknown(name, setting)
    }

    #[cold]
    fn add(&self, limit: Limit) -> bool {
        let _editing = self.editing.lock();
        let mut contents = Contents::clone(&self.contents.load());
        if let Err(mistake) = contents.add(limit) {
            tracing::error!("the rate limiter is set up wrongly: {mistake}");
        }
        let is_usable = *contents.built.entry(limit).or_default();
        self.publish(contents);
        is_usable
    }

    fn publish(&self, contents: Contents) {
        // First, since whoever finds a built limit in the contents must find its configuration too.
        self.is_tuned.fetch_or(!contents.configured.is_empty(), Ordering::Relaxed);
        self.contents.store(Arc::new(contents));
    }
}

impl Contents {
    fn new<'a>(
        limits: impl Iterator<Item = &'a Limit> + Clone,
        tuning: Tuning,
    ) -> Result<Self, Error> {
        let by_name = limits.clone().map(|limit| (limit.name(), *limit)).collect();
        let mut contents = Self { tuning: Arc::new(tuning), by_name, ..Self::default() };
        for &limit in limits {
            contents.add(limit)?;
        }
        for settings in &contents.tuning.limits {
            if !contents.limits.iter().any(|&limit| contents.is_about(settings, limit)) {
                contents.tolerate_unknown(&settings.limit, &settings.setting)?;
            }
        }
        Ok(contents)
    }

    /// If it fails, nothing has changed.
    fn add(&mut self, limit: Limit) -> Result<(), Error> {
        let is_built = limit.0.declared.is_built;
        if self.built.contains_key(&limit) {
            return Ok(());
        }
        if is_built && let Some(conflict) = registry::conflict_among(limit, &self.limits) {
            return Err(Error::invalid(conflict));
        }
        let Tuning { scale, limits } = &*self.tuning;
        let own: Vec<_> = limits.iter().filter(|settings| self.is_about(settings, limit)).collect();
        if !own.is_empty() || scale.is_some() {
            let configured = Configured::new(limit, &own, *scale).map_err(|mistake| {
                Error::invalid(format!("the configuration of {limit} is wrong: {mistake}"))
            })?;
            self.configured.insert(limit, Arc::new(configured));
        }
        self.limits.push(limit);
        self.by_name.entry(limit.name()).or_insert(limit);
        self.built.extend(is_built.then_some((limit, true)));
        Ok(())
    }

    #[inline]
    fn configured(&self, limit: Limit) -> &Configured {
        self.configured.get(&limit).map_or(&limit.0.names().as_declared, |configured| configured)
    }

    fn is_about(&self, settings: &LimitSettings, limit: Limit) -> bool {
        let name = &*settings.limit;
        name == limit.name()
            || !self.by_name.contains_key(name) && canonical(name) == canonical(limit.name())
    }

    fn tolerate_unknown(&self, name: &str, setting: &str) -> Result<(), Error> {
        if let Some(meant) = self.limits.iter().find(|limit| is_one_edit_from(name, limit.name())) {
            let unknown = registry::unknown(name, &[*meant]);
            return Err(Error::new(
                ErrorKind::UnknownLimit,
                format!("the setting `{setting}` is wrong: {unknown}"),
            ));
        }
        tracing::warn!(
            setting,
            "the configuration names an unknown limit: {}",
            registry::unknown(name, &self.limits)
        );
        Ok(())
    }
}
