//! One check against a shared store, from what this instance knows to the store's last word.

use std::time::Duration;

use tokio::runtime::Handle;

use super::prefetch::{Shortage, is_doubtful};
use super::refusals::Asked;
use super::shared::SharedStore;
use super::{Delivery, Fault, Origin, Reply, Store};
use crate::algorithm::{Action, Op, Ops, Reading, Readings, Receipt, is_refused, reversals};
use crate::observe;
use crate::quantity::Micros;

/// The pauses of a check that waits for prefetched units, in milliseconds. Together they outlast
/// any prefetch and its return.
const PAUSES: [u64; 14] = [5, 10, 20, 40, 80, 80, 80, 80, 100, 100, 100, 100, 100, 100];

#[derive(Clone, Copy)]
pub(crate) struct CheckOptions {
    /// Decide in this instance during an outage.
    pub(crate) fall_back: bool,
}

/// A check that this instance cannot answer alone.
pub(crate) struct Unanswered<'a> {
    store: &'a SharedStore,
    asked: Asked,
    /// As `SharedStore::spend` gave them.
    spent: Readings,
    /// For the store, over all of the request's round trips so far. They share one bound.
    pub(crate) waited: Micros,
}

/// Repeats a refusal, or takes the whole check from prefetches.
#[inline]
pub(super) fn answer_at_once<'a>(
    store: &'a SharedStore,
    check: &[Op],
) -> Result<(Readings, Origin), Unanswered<'a>> {
    let asked = store.refusals.ask(check, store.inner.steady_time());
    if let Some(readings) = store.refusals.recall(check, asked) {
        return Ok((readings, Origin::Remembered));
    }
    let spent = store.spend(check, asked.at);
    if !spent.is_empty() && !spent.iter().any(is_unpaid) {
        return Ok((spent, Origin::Prefetched));
    }
    Err(Unanswered { store, asked, spent, waited: Micros::ZERO })
}

impl Unanswered<'_> {
    /// Charges all or nothing in the shared store. If this fails or is dropped, nothing stays charged.
    pub(crate) async fn check(
        &mut self,
        check: &[Op],
        options: CheckOptions,
    ) -> Result<(Readings, Origin), Fault> {
        let SharedStore { inner, refusals, fallback, .. } = self.store;
        let mut answer = self.attempt(check).await;
        if let Ok(readings) = &mut answer
            && check.iter().zip(&*readings).any(|(op, reading)| is_doubtful(op, reading))
            && let Some(runtime) = inner.runtime()
        {
            answer = Box::pin(self.reconsider(check, std::mem::take(readings), runtime)).await;
        }
        match answer {
            Ok(readings) => {
                if is_refused(check, &readings) {
                    refusals.note(check, &readings, self.asked, inner.steady_time());
                }
                if options.fall_back {
                    fallback.note(check, &readings, fallback.steady_time());
                }
                Ok((readings, Origin::Shared))
            }
            Err(fault) => {
                observe::store::error(if fault == Fault::Outage { "outage" } else { "overload" });
                if fault == Fault::Outage && options.fall_back {
                    return Ok((fallback.run(check), Origin::Fallback));
                }
                Err(fault)
            }
        }
    }

    /// Charges the ops that no prefetch has paid for.
    async fn attempt(&mut self, check: &[Op]) -> Result<Readings, Fault> {
        if self.spent.is_empty() {
            return self.charge(check).await;
        }
        let spent = Spent { store: self.store, check, readings: std::mem::take(&mut self.spent) };
        let unpaid = check.iter().zip(&spent.readings).filter(|(_, reading)| is_unpaid(reading));
        let rest: Ops = unpaid.map(|(op, _)| *op).collect();
        let answers = if rest.is_empty() { Readings::new() } else { self.charge(&rest).await? };
        let is_refused = is_refused(&rest, &answers);
        Ok(spent.complete(answers, is_refused))
    }

    async fn charge(&mut self, ops: &[Op]) -> Result<Readings, Fault> {
        let store = &*self.store.inner;
        let mut unread = Unread { store, ops, reply: None };
        let reply = unread.reply.insert(store.submit(ops, Delivery::Continued(self.waited)));
        let answer = (&mut *reply).await;
        self.waited = match answer {
            Ok(_) => reply.waited(),
            Err(_) => self.waited + store.steady_time().since(self.asked.at),
        };
        unread.reply = None;
        let mut readings = answer?;
        if let Some(prefetcher) = &self.store.prefetcher {
            for (op, reading) in ops.iter().zip(&mut readings) {
                prefetcher.note(op, reading, self.asked.at);
            }
        }
        Ok(readings)
    }

    /// Turns doubtful refusals into real ones, or into an admission.
    async fn reconsider(
        &mut self,
        check: &[Op],
        mut readings: Readings,
        runtime: &Handle,
    ) -> Result<Readings, Fault> {
        let mut pauses = PAUSES.into_iter().map(Duration::from_millis);
        loop {
            let mut has_room = false;
            let mut is_last_try = true;
            for (op, reading) in check.iter().zip(&mut readings) {
                if !is_doubtful(op, reading) {
                    continue;
                }
                let mut peeked = self.peek_prefetched(op).await?;
                while Shortage::of(op, &peeked) == Shortage::Temporary {
                    // A client that has waited in vain is not over its limit.
                    sleep(runtime, pauses.next().ok_or(Fault::Overload)?).await;
                    peeked = self.peek_prefetched(op).await?;
                }
                if let Shortage::Over { may_recur } = Shortage::of(op, &peeked) {
                    has_room = true;
                    is_last_try &= !may_recur;
                } else {
                    *reading = Reading { held: reading.held, ..peeked };
                }
            }
            if has_room {
                self.spent = self.store.spend(check, self.store.inner.steady_time());
                readings = self.attempt(check).await?;
            }
            if is_last_try {
                return Ok(readings);
            }
        }
    }

    async fn peek_prefetched(&mut self, op: &Op) -> Result<Reading, Fault> {
        let peek = op.holding(false).doing(Action::PeekPrefetched);
        let mut reply = self.store.send_exact(&[peek], Delivery::Continued(self.waited));
        let readings = (&mut reply).await?;
        self.waited = reply.waited();
        Ok(readings[0])
    }
}

fn is_unpaid(reading: &Reading) -> bool {
    reading.receipt().is_none()
}

/// On the store's timers, which work whatever the app's runtime is.
pub(super) fn sleep(runtime: &Handle, duration: Duration) -> tokio::time::Sleep {
    let _context = runtime.enter();
    tokio::time::sleep(duration)
}

/// What a check has taken from prefetches. Dropping it gives that back.
struct Spent<'a> {
    store: &'a SharedStore,
    check: &'a [Op],
    readings: Readings,
}

impl Spent<'_> {
    /// The readings of the whole check, given the store's `answers` for the other ops.
    fn complete(mut self, answers: Readings, is_refused: bool) -> Readings {
        let mut answers = answers.into_iter();
        let complete = |(op, reading): (&Op, &Reading)| match reading.receipt() {
            None => answers.next().unwrap_or_default(),
            Some(_) if is_refused => Reading {
                used: reading.used - op.terms.cost,
                taken: Receipt::default(),
                ..*reading
            },
            Some(_) => *reading,
        };
        let readings = self.check.iter().zip(&self.readings).map(complete).collect();
        if !is_refused {
            self.readings.clear();
        }
        readings
    }
}

impl Drop for Spent<'_> {
    fn drop(&mut self) {
        for reversal in reversals(self.check, &self.readings) {
            self.store.amend(&[reversal], Delivery::Owed);
        }
    }
}

/// Undoes charges whose request leaves before it has read the reply.
struct Unread<'a> {
    store: &'a dyn Store,
    ops: &'a [Op],
    reply: Option<Reply>,
}

impl Drop for Unread<'_> {
    fn drop(&mut self) {
        if let Some(readings) = self.reply.as_ref().and_then(Reply::withdraw) {
            for reversal in reversals(self.ops, &readings) {
                self.store.submit(&[reversal], Delivery::Owed);
            }
        }
    }
}
