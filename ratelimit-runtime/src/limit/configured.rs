//! A limit's counts and period, as they are declared or as a limiter's configuration changes them.

use parking_lot::Mutex;
use ratelimit_syntax::{Per, Unit, canonical};

use super::declaration::capacity;
use super::{Declaration, Limit, registry};
use crate::algorithm::{Algorithm, Calendar, Terms};
use crate::digest::Digest;
use crate::quantity::{Micros, Scale, Units};

/// What one source of configuration says of one limit.
#[derive(Default)]
pub(crate) struct LimitSettings {
    /// The limit's name. It is as the source spells it, unless the limit is a declared one.
    pub(crate) limit: String,
    /// One of the settings, for messages.
    pub(crate) setting: String,
    pub(crate) count: Option<Units>,
    pub(crate) burst: Option<Units>,
    pub(crate) per: Option<Per>,
    pub(crate) zone: Option<&'static str>,
    pub(crate) plans: Vec<ConfiguredPlan>,
}

#[derive(Clone, Debug)]
pub(crate) struct ConfiguredPlan {
    pub(crate) name: String,
    /// `None` is unlimited.
    pub(crate) count: Option<Units>,
}

/// All of a limit that configuration can change.
#[derive(Clone, Debug)]
pub(crate) struct Configured {
    pub(crate) algorithm: Algorithm,
    pub(crate) count: Units,
    pub(super) burst: Option<Units>,
    /// For a calendar period, its usual length.
    pub(crate) window: Micros,
    pub(crate) calendar: Option<&'static Calendar>,
    pub(crate) plans: Vec<ConfiguredPlan>,
    /// The hash of the name, algorithm, window and key sources. It is part of the stored format.
    pub(crate) budget_id: Digest,
    pub(crate) allows_prefetch: bool,
}

impl Configured {
    /// `stem` is the hash of the name, and `sources` the key as it would be written.
    pub(super) fn as_declared(declared: &Declaration, stem: Digest, sources: &str) -> Self {
        let Declaration { algorithm, count, burst, window, calendar, plans, .. } = *declared;
        let plans = plans
            .iter()
            .map(|plan| ConfiguredPlan { name: plan.name.to_owned(), count: plan.count });
        let mut configured = Self {
            algorithm,
            count,
            burst,
            window,
            calendar,
            plans: plans.collect(),
            budget_id: stem,
            allows_prefetch: false,
        };
        configured.derive(declared, stem, sources);
        configured
    }

    /// Later `settings` come before earlier ones.
    pub(super) fn new(
        limit: Limit,
        settings: &[&LimitSettings],
        scale: Option<Scale>,
    ) -> Result<Self, String> {
        let names = limit.0.names();
        let mut configured = names.as_declared.clone();
        let latest_first = || settings.iter().rev();
        configured.set_period(
            latest_first().find_map(|own| own.per),
            latest_first().find_map(|own| own.zone),
        )?;
        configured.set_counts(
            latest_first().find_map(|own| own.count),
            latest_first().find_map(|own| own.burst),
        )?;
        for own in settings {
            configured.set_plans(&own.plans);
        }
        configured.check_counts()?;
        if let Some(scale) = scale {
            configured.scale(scale);
        }
        configured.check_costs(limit)?;
        configured.derive(&limit.0.declared, names.stem, &names.sources);
        Ok(configured)
    }

    #[inline]
    pub(crate) fn plan(&self, name: &str) -> Option<&ConfiguredPlan> {
        self.plans.iter().find(|plan| plan.name.eq_ignore_ascii_case(name.trim()))
    }

    /// How much can be in use at once under `count`.
    #[inline]
    pub(crate) fn capacity(&self, count: Units) -> Units {
        capacity(count, self.count, self.burst)
    }

    fn counts(&self) -> impl Iterator<Item = Units> {
        self.plans.iter().filter_map(|plan| plan.count).chain([self.count])
    }

    fn derive(&mut self, declared: &Declaration, stem: Digest, sources: &str) {
        self.budget_id = stem
            .then("algorithm", self.algorithm.to_string().as_bytes())
            .then("window", &self.window.0.to_be_bytes())
            .then("key", sources.as_bytes());
        if let Some(calendar) = self.calendar {
            self.budget_id = self.budget_id.then("calendar", calendar.to_string().as_bytes());
        }

        // A ban, a reset or a threshold must not depend on units that nobody has spent. A bucket
        // would refill their room.
        self.allows_prefetch = matches!(self.algorithm, Algorithm::Sliding | Algorithm::Fixed)
            && self.calendar.is_none()
            && self.window <= Terms::LONGEST_PREFETCHED_WINDOW
            && !declared.ban.is_set()
            && !declared.notify_at.is_set()
            && declared.reset_on.is_none()
            && self.counts().any(|count| count >= Terms::PREFETCHED_COUNT);
    }

    fn set_period(&mut self, per: Option<Per>, zone: Option<&'static str>) -> Result<(), String> {
        let per = per.or(self.calendar.map(|calendar| Per::Calendar(calendar.unit())));
        match (per, self.algorithm) {
            (Some(_), Algorithm::Concurrent) => {
                return Err("`concurrent` counts requests in flight; remove `per`".into());
            }
            (Some(Per::Calendar(_)), Algorithm::TokenBucket) => {
                return Err("a token bucket has no calendar period; give `per` a duration".into());
            }
            (Some(Per::Calendar(unit)), _) => {
                let zone = zone.or(self.calendar.map(Calendar::zone_name)).unwrap_or("UTC");
                self.algorithm = Algorithm::Fixed;
                self.window = unit.usual_length().into();
                self.calendar = Some(calendar(unit, zone));
            }
            _ if zone.is_some() => return Err("only a calendar period has a `zone`".into()),
            (Some(Per::Window(window)), _) => {
                self.window = window.into();
                self.calendar = None;
            }
            (None, _) => {}
        }
        Ok(())
    }

    fn set_counts(&mut self, count: Option<Units>, burst: Option<Units>) -> Result<(), String> {
        if burst.is_some() && self.algorithm != Algorithm::TokenBucket {
            return Err("only a token bucket has a `burst`".into());
        }
        let count = count.unwrap_or(self.count);
        self.burst = burst.or(self.burst.map(|_| self.capacity(count)));
        self.count = count;
        Ok(())
    }

    fn set_plans(&mut self, plans: &[ConfiguredPlan]) {
        let listed = self.plans.len();
        for plan in plans {
            let mut earlier = self.plans[..listed].iter();
            let exact = earlier.clone().position(|old| old.name.eq_ignore_ascii_case(&plan.name));
            match exact
                .or_else(|| earlier.position(|old| canonical(&old.name) == canonical(&plan.name)))
            {
                Some(index) => self.plans[index].count = plan.count,
                None => self.plans.push(plan.clone()),
            }
        }
    }

    fn scale(&mut self, scale: Scale) {
        let most = self.algorithm.largest_count();
        let of_plans = self.plans.iter_mut().filter_map(|plan| plan.count.as_mut());
        for count in of_plans.chain(&mut self.burst).chain([&mut self.count]) {
            *count = scale.of(*count).min(most);
        }
    }

    fn check_counts(&self) -> Result<(), String> {
        let most = self.algorithm.largest_count();
        if self.counts().any(|count| count > most) {
            return Err(format!("it can count {} at most", most.get()));
        }
        Ok(())
    }

    /// The compiler has checked each literal cost, but only against the declaration.
    fn check_costs(&self, limit: Limit) -> Result<(), String> {
        let rules = registry::rules_of(limit).filter(|rule| !rule.has_quota);
        let is_unlimited = self.plans.iter().any(|plan| plan.count.is_none());
        match rules.filter_map(|rule| rule.cost).chain(limit.0.declared.cost).max() {
            Some(cost)
                if !is_unlimited && self.counts().all(|count| self.capacity(count) < cost) =>
            {
                Err(format!("its cost of {} could never fit; give it a higher `count`", cost.get()))
            }
            _ => Ok(()),
        }
    }
}

/// Terms refer to a calendar as static data. There is one at most for each unit and zone.
fn calendar(unit: Unit, zone: &'static str) -> &'static Calendar {
    static MADE: Mutex<Vec<&Calendar>> = Mutex::new(Vec::new());
    let (mut made, wanted) = (MADE.lock(), Calendar::new(unit, zone));
    made.iter().copied().find(|&calendar| *calendar == wanted).unwrap_or_else(|| {
        let calendar = Box::leak(Box::new(wanted));
        made.push(calendar);
        calendar
    })
}
