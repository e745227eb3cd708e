//! All that one request or direct call has been charged, from its first stage to its end.

use super::status::LimitStatuses;
use super::{Awaits, CounterCharge, Engine, Level};
use crate::algorithm::{Action, Reading};
use crate::identity::{Entitlements, note_late_quota};
use crate::quantity::{Micros, Units};
use crate::store::Amendment;

/// A plain value. Its owner must [`close`](Self::close) it if any charge needs ending.
#[derive(Default)]
pub(crate) struct Reservation {
    /// One for each counter.
    pub(super) charges: Vec<CounterCharge>,
    /// For the store, over all stages and amendments. They share one bound.
    pub(crate) waited: Micros,
}

/// What becomes of a charge when its request is answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Kept,
    /// Kept, but an estimate can still be settled.
    KeptForSettlement,
    /// A later call to `finish` will tell.
    Undecided,
    Refunded,
    /// Refunded, along with the client's earlier charges.
    Forgiven,
    /// Refunded, along with a ban that it led to. A fault of ours kept the request from being served.
    Undone,
}

/// Changes that the store has yet to answer. A response waits for them, so that the client's next
/// request meets them on any instance.
#[derive(Default)]
#[must_use]
pub(crate) struct Amendments {
    /// Each with the number of its charge.
    unanswered: Vec<(usize, Amendment)>,
    waited: Micros,
}

/// What the store has said of [`Amendments`].
pub(crate) struct Confirmed {
    readings: Vec<(usize, Reading)>,
    waited: Micros,
}

impl Reservation {
    pub(crate) fn charges(&self) -> &[CounterCharge] {
        &self.charges
    }

    #[inline]
    pub(crate) fn statuses(&self) -> LimitStatuses {
        match &self.charges[..] {
            // Collecting costs more than the one status does.
            [only] => only.status().map(|status| [status].into()).unwrap_or_default(),
            charges => charges.iter().filter_map(CounterCharge::status).collect(),
        }
    }

    /// Logs each quota among `entitlements` that its limit has gone without.
    pub(crate) fn note_late_quotas(&self, entitlements: &Entitlements) {
        for charge in self.charges.iter().filter(|charge| !charge.has_quota) {
            if entitlements.quota(charge.limit).is_some() {
                note_late_quota(charge.limit);
            }
        }
    }

    /// Takes in a later stage that has passed.
    pub(crate) fn absorb(&mut self, stage: Self, level: Level) {
        self.waited = stage.waited;
        self.charges.reserve_exact(stage.charges.len());
        for mut later in stage.charges {
            later.level = level;
            match self.charges.iter_mut().find(|earlier| earlier.op.key == later.op.key) {
                Some(earlier) => {
                    later.take_over(earlier);
                    *earlier = later;
                }
                None => self.charges.push(later),
            }
        }
    }

    /// Notes that the request has passed its last stage.
    pub(crate) fn admit(&mut self, engine: &Engine) {
        for charge in &mut self.charges {
            charge.keep(engine, Awaits { stages: false, ..charge.awaits }, &mut Vec::new());
        }
    }

    /// Gives back all that has been charged so far, and tells the client nothing of it.
    pub(crate) fn waive(&mut self, engine: &Engine) -> Amendments {
        self.amend_each(|charge, sent| charge.waive(engine, sent))
    }

    /// Corrects the cost of the charges that are `chosen`, unless that has been done.
    pub(crate) fn settle(
        &mut self,
        engine: &Engine,
        actual: Units,
        chosen: impl Fn(&CounterCharge) -> bool,
    ) -> Amendments {
        self.amend_each(|charge, sent| {
            if chosen(charge) {
                charge.settle(engine, actual, sent);
            }
        })
    }

    /// Keeps or refunds each charge. Slots that are kept last until this is closed.
    #[inline]
    pub(crate) fn finish(
        &mut self,
        engine: &Engine,
        fate: impl Fn(&CounterCharge) -> Fate,
    ) -> Amendments {
        self.amend_each(|charge, sent| match fate(charge) {
            Fate::Kept => charge.keep(engine, Awaits::NOTHING, sent),
            Fate::KeptForSettlement => {
                let settlement = charge.awaits.settlement;
                charge.keep(engine, Awaits { settlement, ..Awaits::NOTHING }, sent);
            }
            Fate::Undecided => {}
            Fate::Refunded => charge.refund(engine, Action::Refund, sent),
            Fate::Forgiven => charge.forgive(engine, sent),
            Fate::Undone => charge.refund(engine, Action::Undo, sent),
        })
    }

    /// Keeps whatever is undecided, and frees the slots.
    #[inline]
    pub(crate) fn close(&mut self, engine: &Engine) {
        for charge in &mut self.charges {
            charge.keep(engine, Awaits::NOTHING, &mut Vec::new());
            charge.release_slots(engine);
        }
    }

    pub(crate) fn update(&mut self, confirmed: Confirmed) {
        self.waited = confirmed.waited;
        for (number, reading) in confirmed.readings {
            self.charges[number].reading = reading;
        }
    }

    #[inline]
    fn amend_each(
        &mut self,
        mut amend: impl FnMut(&mut CounterCharge, &mut Vec<Amendment>),
    ) -> Amendments {
        let mut unanswered = Vec::new();
        for (number, charge) in self.charges.iter_mut().enumerate() {
            let mut sent = Vec::new();
            amend(charge, &mut sent);
            for amendment in sent {
                match amendment.now() {
                    Ok(reading) => charge.reading = reading.unwrap_or(charge.reading),
                    Err(amendment) => unanswered.push((number, amendment)),
                }
            }
        }
        Amendments { unanswered, waited: self.waited }
    }
}

impl Amendments {
    pub(crate) fn is_empty(&self) -> bool {
        self.unanswered.is_empty()
    }

    pub(crate) fn and(mut self, later: Self) -> Self {
        self.unanswered.extend(later.unanswered);
        Self { waited: later.waited, ..self }
    }

    /// Waits until the store has applied them, or is known to be out, or the request has waited long
    /// enough. They arrive in any case.
    pub(crate) async fn confirm(self, engine: &Engine) -> Confirmed {
        let mut readings = Vec::new();
        if self.is_empty() {
            return Confirmed { readings, waited: self.waited };
        }
        let applied = async {
            for (number, amendment) in self.unanswered {
                readings.extend(amendment.applied().await.map(|reading| (number, reading)));
            }
        };
        let waited = Box::pin(engine.store.wait_for(applied, self.waited)).await;
        Confirmed { readings, waited }
    }
}
