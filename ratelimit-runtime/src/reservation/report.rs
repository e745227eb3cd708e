//! Tells metrics, the admin page and the app's hook of each decision.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use axum::http::request::Parts;

use super::{Claim, CounterCharge, Engine, Event, LimitStatus};
use crate::activity::{Answer, Sender, Share};
use crate::identity::{Label, RequestFacts, Unidentified};
use crate::limit::{Limit, Rule};
use crate::observe::{self, Outcome};
use crate::quantity::Micros;
use crate::store::Origin;

impl CounterCharge {
    #[inline]
    pub(super) fn sender(&self) -> Sender<'_> {
        let label = self.label.as_deref().unwrap_or(Label::NONE);
        Sender { key: &self.op.key, client: self.client, label }
    }
}

impl Engine {
    #[inline]
    pub(super) fn report(
        &self,
        charge: &CounterCharge,
        outcome: Outcome,
        origin: Option<Origin>,
        status: impl FnOnce() -> Option<LimitStatus>,
        request: Option<&Parts>,
    ) {
        let limit = charge.limit;
        self.observer.decision(limit.name(), outcome, origin.map_or("none", Origin::as_str));
        let activity = self.activity.get();
        if activity.is_none() && self.hook.is_none() && !cfg!(feature = "metrics") {
            return;
        }

        let (status, sender) = (status(), charge.sender());
        let (answer, share) = match outcome {
            Outcome::Allowed | Outcome::Unchecked => (
                Some(Answer::Allowed),
                status.map(|status| Share::of(status.used, status.capacity)),
            ),
            Outcome::ShadowRefused => (Some(Answer::ShadowRefused), Some(Share::OVER)),
            Outcome::Refused => (Some(Answer::Refused), None),
            Outcome::Unavailable => (None, None),
        };
        #[cfg(feature = "metrics")]
        if let Some(share) = share {
            observe::usage(limit.name(), share.as_str());
        }
        if let (Some(activity), Some(answer)) = (activity, answer) {
            activity.count(limit, Some(sender), answer, share);
        }
        if let Some(hook) = &self.hook {
            let Sender { client: stored, label, .. } = sender;
            let event =
                Event { limit, outcome, status, request, label, stored, client: OnceCell::new() };
            if catch_unwind(AssertUnwindSafe(|| hook(&event))).is_err() {
                observe::set_up_mistake("the `on_decision` hook panicked; the request went on");
            }
        }
    }

    /// Lists a ban of which so much is `left`, if this charge has begun it.
    pub(super) fn report_ban(&self, charge: &CounterCharge, left: Micros, origin: Origin) {
        let is_new = matches!(origin, Origin::Memory | Origin::Shared)
            && charge.op.terms.ban.steps().contains(&left);
        if let Some(activity) =
            self.activity.get().filter(|activity| is_new && activity.names_clients)
        {
            activity.bans.note(charge.limit, charge.sender(), left, self.secret, self.store.now());
        }
    }

    /// Reports a 403 on a route with this limit.
    pub(super) fn report_blocked(&self, limit: Limit, sender: Option<Sender>) {
        observe::blocked(limit.name());
        if let Some(activity) = self.activity.get() {
            activity.count(limit, sender, Answer::Blocked, None);
        }
    }

    /// The same for all `rules`, if `refusal` is a 403 that came before they had a client.
    #[cold]
    pub(crate) fn report_screening<'a>(
        &self,
        refusal: &Unidentified,
        facts: &mut RequestFacts,
        rules: impl IntoIterator<Item = &'a Rule>,
    ) {
        for rule in rules.into_iter().filter(|_| matches!(refusal, Unidentified::Forbidden)) {
            let limit = rule.limit;
            let identity =
                self.names_clients().then(|| facts.identify_at_once(limit, rule.key_by.is_some()));
            let Some(identity) = identity.flatten() else {
                self.report_blocked(limit, None);
                continue;
            };
            let claim = Claim::new(limit, identity, facts.identities);
            let (key, label) = (&self.resolve(&claim).op.key, claim.label());
            self.report_blocked(limit, Some(Sender { key, client: claim.client, label }));
        }
    }
}
