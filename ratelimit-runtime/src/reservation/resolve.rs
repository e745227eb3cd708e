//! The terms of a claim: an override comes first, then its quota, its plan, the configuration and the
//! declaration.

use super::{Claim, Engine};
use crate::algorithm::{Action, Algorithm, CounterKey, Op, Period, Terms};
use crate::identity::Entitlements;
use crate::limit::{Configured, ConfiguredPlan, Limit, Quota};
use crate::observe;
use crate::overrides::{Amount, Mode};
use crate::quantity::{Micros, Units};

/// A claim with its terms.
pub(crate) struct Resolved {
    /// The charge. For a client whose count is unlimited, it has the declared count.
    pub(crate) op: Op,
    pub(crate) mode: Mode,
    /// The limit is not off, and the count is not unlimited.
    pub(crate) is_counted: bool,
}

impl Engine {
    /// Works out the terms of a claim. Checks, peeks, resets, pauses and lists of usage all call this.
    #[inline]
    pub(crate) fn resolve(&self, claim: &Claim) -> Resolved {
        if let Some(entitlements) = &claim.entitlements {
            self.note_unknown_quotas(entitlements, claim.limit);
        }
        self.limits.with_configured(claim.limit, |configured| self.resolve_under(claim, configured))
    }

    fn note_unknown_quotas(&self, entitlements: &Entitlements, known: Limit) {
        for (name, _) in entitlements.quotas.iter().filter(|(name, _)| !name.is_of(known)) {
            let name = name.as_str();
            if !self.limits.has(name) {
                observe::set_up_mistake_about(name, || {
                    format!("a `Caller` has a quota, but {}", self.limits.unknown(name))
                });
            }
        }
    }

    #[inline]
    fn resolve_under(&self, claim: &Claim, configured: &Configured) -> Resolved {
        let declared = &claim.limit.0.declared;
        let Configured { algorithm, allows_prefetch, budget_id, .. } = *configured;
        let quota = claim.quota();
        let plan = claim.entitlements.as_ref().and_then(|own| configured.plan(own.plan.as_ref()?));
        let change =
            self.overrides.find(claim.limit, Some(claim.client), plan.map(|plan| &*plan.name));
        let mode = change.mode.unwrap_or(Mode::declared(claim.limit));

        let amounts = amounts(configured, plan, quota, change.amount);
        let Amounts { count, burst, overage } = amounts.unwrap_or(Amounts::of(configured.count));
        let count = count.min(algorithm.largest_count());
        let burst = burst.filter(|_| algorithm == Algorithm::TokenBucket);
        let (window, period) = match algorithm {
            Algorithm::Concurrent => (self.slots.lease, Period::Declared),
            _ => period(configured, quota, claim.may_have_quota),
        };
        let included = burst.unwrap_or_else(|| configured.capacity(count));
        let overage = overage.min(Units::MAX_COUNT - included);
        let terms = Terms {
            algorithm,
            window,
            period,
            count: count.max(Units::ONE),
            capacity: included + overage,
            overage,
            cost: claim.cost.unwrap_or(Units::ONE),
            ban: declared.ban,
            thresholds: declared.notify_at,
            is_forgivable: declared.reset_on.is_some(),
            allows_prefetch,
            is_estimate: claim.awaits.settlement,
            shadow: mode == Mode::Shadow,
            hold: false,
        };
        let key = CounterKey::new(budget_id, declared.name, claim.client.0);
        let op = Op { key, terms, action: Action::Charge };
        Resolved { op, mode, is_counted: mode != Mode::Off && amounts.is_some() }
    }
}

#[derive(Clone, Copy)]
struct Amounts {
    count: Units,
    burst: Option<Units>,
    overage: Units,
}

impl Amounts {
    fn of(count: Units) -> Self {
        Self { count, burst: None, overage: Units::ZERO }
    }
}

/// `None` is unlimited.
#[inline]
fn amounts(
    configured: &Configured,
    plan: Option<&ConfiguredPlan>,
    quota: Option<&Quota>,
    change: Option<Amount>,
) -> Option<Amounts> {
    let own = match (quota, plan) {
        (Some(&Quota { count, burst, overage, .. }), _) => {
            count.map(|count| Amounts { count, burst, overage })
        }
        (None, Some(plan)) => plan.count.map(Amounts::of),
        (None, None) => Some(Amounts::of(configured.count)),
    };
    match change {
        // Whoever is suspended stays so.
        _ if own.is_some_and(|own| own.count + own.overage == Units::ZERO) => {
            Some(Amounts::of(Units::ZERO))
        }
        Some(Amount::Count(count)) => Some(Amounts::of(count)),
        Some(Amount::Scale(scale)) => own.map(|Amounts { count, burst, overage }| Amounts {
            count: scale.of(count),
            burst: burst.map(|burst| scale.of(burst)),
            overage: scale.of(overage),
        }),
        None => own,
    }
}

#[inline]
fn period(
    configured: &Configured,
    quota: Option<&Quota>,
    may_have_quota: bool,
) -> (Micros, Period) {
    let own_window = quota.and_then(|quota| quota.window);
    let calendar = configured.calendar.filter(|_| own_window.is_none());
    let period = match (quota.and_then(|quota| quota.until), calendar) {
        (Some(end), _) => match quota.and_then(|quota| quota.start) {
            Some(start) => Period::Between(start, end, calendar),
            None => Period::Until(end, calendar),
        },
        (None, Some(calendar)) => Period::Calendar(calendar),
        (None, None) if may_have_quota => Period::Variable { declared: configured.window },
        (None, None) => Period::Declared,
    };
    (own_window.unwrap_or(configured.window), period)
}
