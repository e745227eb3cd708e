//! What one request wants of one limit, under the plans, quotas and overrides in force.

use smallvec::SmallVec;

use super::{Context, Engine, Labels};
use crate::algorithm::{Action, Algorithm, Ban, CounterKey, Op, Period, Terms};
use crate::digest::Digest;
use crate::identity::{Client, StoredClient};
use crate::limit::{Limit, Plan, Quota};
use crate::overrides::{Amount, Mode};
use crate::quantity::{Micros, Units};

pub(crate) type Claims = SmallVec<[Claim; 1]>;

/// What a request asks of a limit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Ask {
    /// As it is configured.
    pub(crate) limit: Limit,
    pub(crate) client: Client,
    /// `client` is already as the store knows it.
    pub(crate) is_stored: bool,
    /// `None` if no cost is written, and then it is 1.
    pub(crate) cost: Option<Units>,
    pub(crate) plan: Option<&'static Plan>,
    pub(crate) quota: Option<Quota>,
    /// This request or an earlier one may have brought a quota with a period of its own.
    pub(crate) may_have_quota: bool,
}

impl Ask {
    /// The count and the burst, if there is a limit. An override comes first, then the quota, then
    /// the plan.
    fn amounts(&self, change: Option<Amount>) -> Option<(Units, Option<Units>)> {
        let (count, burst) = match (&self.quota, self.plan) {
            (Some(quota), _) => (quota.count, quota.burst),
            (None, Some(plan)) => (plan.count, None),
            (None, None) => (Some(self.limit.0.declared.count), None),
        };
        match change {
            // Whoever is suspended stays so.
            _ if count == Some(Units::ZERO) => Some((Units::ZERO, None)),
            Some(Amount::Count(count)) => Some((count, None)),
            Some(Amount::Scale(scale)) => Some((scale.of(count?), burst.map(|b| scale.of(b)))),
            None => Some((count?, burst)),
        }
    }

    fn period(&self) -> (Micros, Period) {
        let declared = &self.limit.0.declared;
        let own_window = self.quota.and_then(|quota| quota.window);
        let calendar = declared.calendar.filter(|_| own_window.is_none());
        let period = match (self.quota.and_then(|quota| quota.until), calendar) {
            (Some(end), _) => Period::Until(end, calendar),
            (None, Some(calendar)) => Period::Calendar(calendar),
            (None, None) if self.may_have_quota => Period::Variable { declared: declared.window },
            (None, None) => Period::Declared,
        };
        (own_window.unwrap_or(declared.window), period)
    }
}

/// What a direct call asks of a limit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Want {
    pub(crate) ask: Ask,
    /// The cost will be settled or refunded.
    pub(crate) is_estimate: bool,
}

pub(crate) type Wants = SmallVec<[Want; 1]>;

/// A direct call.
#[derive(Default, PartialEq)]
pub(crate) struct Call {
    pub(crate) wants: Wants,
    pub(crate) labels: Labels,
}

impl Call {
    pub(crate) fn context(&self) -> Context<'_> {
        Context { request: None, labels: &self.labels }
    }
}

/// How many layers with a limit a request had passed when it met this one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Level(pub(crate) u32);

impl Level {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// What can still change a charge. While anything can, the charge is a hold.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Awaits {
    /// A later stage may refuse the request.
    pub(crate) stages: bool,
    /// The response decides whether it is kept.
    pub(crate) outcome: bool,
    /// The cost is an estimate.
    pub(crate) settlement: bool,
}

impl Awaits {
    pub(super) const NOTHING: Self = Self { stages: false, outcome: false, settlement: false };
}

#[derive(Clone, Copy)]
pub(crate) struct Claim {
    pub(crate) limit: Limit,
    pub(crate) op: Op,
    /// A cost is written, so this limit meters more than requests.
    pub(crate) priced: bool,
    pub(crate) level: Level,
    pub(crate) awaits: Awaits,
    /// The part of the cost that an earlier stage has charged to the same counter.
    pub(crate) paid: Units,
}

impl Engine {
    /// The mode of `limit` for clients with no override of their own.
    pub(crate) fn mode(&self, limit: Limit) -> Mode {
        self.overrides.find(limit, None, None).mode.unwrap_or(Mode::declared(limit))
    }

    pub(crate) fn mode_for(&self, ask: &Ask) -> Mode {
        let change = self.overrides.find(ask.limit, Some(self.stored_client(ask)), ask.plan);
        change.mode.unwrap_or(Mode::declared(ask.limit))
    }

    #[inline]
    fn stored_client(&self, ask: &Ask) -> StoredClient {
        if ask.is_stored { StoredClient(ask.client.0) } else { self.secret.conceal(ask.client) }
    }

    /// The id of the counter that `ask` is about.
    pub(crate) fn counter(&self, ask: &Ask) -> Digest {
        ask.limit.0.names().budget_id ^ self.stored_client(ask).0
    }

    pub(crate) fn counter_key(&self, ask: &Ask) -> CounterKey {
        CounterKey::new(
            ask.limit.0.names().budget_id,
            ask.limit.0.declared.name,
            self.stored_client(ask).0,
        )
    }

    /// A final charge. `None` if the client is not limited.
    #[inline]
    pub(crate) fn claim(&self, ask: &Ask) -> Option<Claim> {
        let client = self.stored_client(ask);
        let change = self.overrides.find(ask.limit, Some(client), ask.plan);
        let mode = change.mode.unwrap_or(Mode::declared(ask.limit));
        if mode == Mode::Off {
            return None;
        }
        let (count, burst) = ask.amounts(change.amount)?;
        Some(Claim {
            limit: ask.limit,
            op: self.op(ask, client, count, burst, mode),
            priced: ask.cost.is_some(),
            level: Level(0),
            awaits: Awaits::NOTHING,
            paid: Units::ZERO,
        })
    }

    #[inline]
    pub(crate) fn claims(&self, wants: &[Want]) -> Claims {
        let claim = |want: &Want| {
            let awaits = Awaits { settlement: want.is_estimate, ..Awaits::NOTHING };
            Some(self.claim(&want.ask)?.awaiting(awaits))
        };
        wants.iter().filter_map(claim).collect()
    }

    /// An op that the count has no bearing on, such as a reset.
    pub(crate) fn operation(&self, ask: &Ask, action: Action) -> Op {
        let client = self.stored_client(ask);
        self.op(ask, client, ask.limit.0.declared.count, None, Mode::Enforce).doing(action)
    }

    #[inline]
    fn op(
        &self,
        ask: &Ask,
        client: StoredClient,
        count: Units,
        burst: Option<Units>,
        mode: Mode,
    ) -> Op {
        let declared = &ask.limit.0.declared;
        let count = count.min(declared.algorithm.largest_count());
        let burst = burst.filter(|_| declared.algorithm == Algorithm::TokenBucket);
        let (window, period) = match declared.algorithm {
            Algorithm::Concurrent => (self.slots.lease, Period::Declared),
            _ => ask.period(),
        };
        let shadow = mode == Mode::Shadow;
        let terms = Terms {
            algorithm: declared.algorithm,
            window,
            period,
            count: count.max(Units::ONE),
            capacity: burst.unwrap_or_else(|| declared.capacity(count)),
            cost: ask.cost.unwrap_or(Units::ONE),
            // A ban that began on trial would hit real clients when the limit is enforced.
            ban: if shadow { Ban::NONE } else { declared.ban },
            is_forgivable: declared.reset_on.is_some(),
            allows_prefetch: ask.limit.0.names().allows_prefetch,
            is_estimate: false,
            shadow,
            hold: false,
        };
        let key = CounterKey::new(ask.limit.0.names().budget_id, declared.name, client.0);
        Op { key, terms, action: Action::Charge }
    }
}

impl Claim {
    #[inline]
    pub(crate) fn awaiting(mut self, awaits: Awaits) -> Self {
        self.awaits = awaits;
        self.op.terms.is_estimate = awaits.settlement;
        self
    }

    /// The op that charges what is not paid yet.
    pub(crate) fn charge(&self) -> Op {
        let Terms { cost, capacity, .. } = self.op.terms;
        // A cost that can never fit must be refused as such, although the rest of it might.
        let unpaid = if cost > capacity { cost } else { cost - self.paid };
        self.op.costing(unpaid).holding(self.needs_listing())
    }

    /// Whether the counter must list this charge among its holds.
    fn needs_listing(&self) -> bool {
        let terms = &self.op.terms;
        match terms.algorithm {
            // A bucket does not refill a hold. A layer that listed every request until its
            // response would limit the requests in flight, and not their rate.
            Algorithm::TokenBucket => self.awaits.outcome || self.awaits.settlement,
            // A reset must spare the guesses that are still in flight.
            _ if terms.is_forgivable => self.awaits.outcome,
            _ => self.awaits != Awaits::NOTHING && terms.refund_matters(),
        }
    }

    /// Takes in an earlier claim on the same counter. A request draws on a budget once, at the
    /// highest cost and under the strictest terms.
    pub(super) fn absorb(&mut self, earlier: &Self) {
        let room = |terms: &Terms| (terms.capacity, terms.count);
        let cost = self.op.terms.cost.max(earlier.op.terms.cost);
        if room(&earlier.op.terms) < room(&self.op.terms) {
            self.op.terms = earlier.op.terms;
        }
        self.op.terms.cost = cost;
        self.priced |= earlier.priced;
        self.awaits.settlement |= earlier.awaits.settlement;
        self.op.terms.is_estimate = self.awaits.settlement;
    }

    /// Leaves one claim on each counter.
    pub(crate) fn merge_by_counter(claims: &mut Claims) {
        for later in (1..claims.len()).rev() {
            let repeated = claims[later];
            if let Some(first) =
                claims[..later].iter_mut().find(|claim| claim.op.key == repeated.op.key)
            {
                first.absorb(&repeated);
                claims.remove(later);
            }
        }
    }
}
