//! One check against a shared store, from what this instance knows to the store's last word.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use smallvec::SmallVec;
use tokio::runtime::Handle;

use super::SharedStore;
use super::refusals::Asked;
use crate::algorithm::{
    Action, Op, Ops, Reading, Readings, Receipt, Verdict, is_refused, reversals,
};
use crate::observe;
use crate::quantity::{Micros, Units};
use crate::store::interface::Store;
use crate::store::job::{Delivery, Reply};
use crate::store::prefetch::{Doubt, Unspent, is_doubtful};
use crate::store::{Fault, Origin};

/// How long a check waits for prefetched units at most. That outlasts any prefetch and its return.
const LONGEST_WAIT: Micros = Micros(900_000);

#[derive(Clone, Copy)]
pub(crate) struct CheckOptions {
    /// Decide in this instance during an outage.
    pub(crate) fall_back: bool,
    /// A shorter bound on the wait for prefetched units.
    pub(crate) patience: Micros,
}

/// What this instance has done about a check that it cannot answer alone.
pub(crate) struct Unanswered {
    asked: Asked,
    /// As `SharedStore::spend` gave them.
    spent: Readings,
}

/// The rest of such a check.
pub(crate) struct SharedCheck<'a> {
    store: &'a SharedStore,
    asked: Asked,
    spent: Readings,
    /// For the store, over all of the request's round trips so far. They share one bound.
    waited: &'a mut Micros,
}

/// Repeats a refusal, or takes the whole check from prefetches.
#[inline]
pub(crate) fn answer_at_once(
    store: &SharedStore,
    check: &[Op],
) -> Result<(Readings, Origin), Unanswered> {
    let asked = store.refusals.ask(check, store.inner.steady_time());
    if let Some(readings) = store.refusals.recall(check, asked) {
        return Ok((readings, Origin::Remembered));
    }
    let spent = store.spend(check, asked.at);
    // A waiter need not ask for its turn where units are to spare.
    let is_paid = |(op, reading): (&Op, &Reading)| op.is_turn() || !is_unpaid(reading);
    if !spent.is_empty() && check.iter().zip(&spent).all(is_paid) {
        return Ok((spent, Origin::Prefetched));
    }
    Err(Unanswered { asked, spent })
}

impl<'a> SharedCheck<'a> {
    pub(crate) fn new(
        store: &'a SharedStore,
        Unanswered { asked, spent }: Unanswered,
        waited: &'a mut Micros,
    ) -> Self {
        Self { store, asked, spent, waited }
    }

    /// Charges all or nothing in the shared store. If this fails or is dropped, nothing stays charged.
    pub(crate) async fn run(
        &mut self,
        check: &[Op],
        options: CheckOptions,
    ) -> Result<(Readings, Origin), Fault> {
        let SharedStore { inner, refusals, fallback, .. } = self.store;
        let mut answer = self.attempt(check).await;
        let mut was_doubtful = false;
        if let Ok(readings) = &mut answer
            && check.iter().zip(&*readings).any(|(op, reading)| is_doubtful(op, reading))
            && let Some(runtime) = inner.runtime()
        {
            was_doubtful = true;
            answer =
                Box::pin(self.reconsider(check, std::mem::take(readings), options, runtime)).await;
        }
        match answer {
            Ok(readings) => {
                let is_refused = is_refused(check, &readings);
                // A waiter asks anew each time.
                if is_refused && !check[0].is_turn() {
                    refusals.note(check, &readings, self.asked, inner.steady_time());
                }
                // The polls have told the fallback of a doubtful refusal, without what is prefetched.
                if options.fall_back && !(was_doubtful && is_refused) {
                    fallback.note(check, &readings, fallback.steady_time());
                }
                Ok((readings, Origin::Shared))
            }
            Err(fault) => {
                observe::store::error(if fault == Fault::Outage { "outage" } else { "overload" });
                if fault == Fault::Outage && options.fall_back {
                    let readings = fallback.run(check);
                    // What the fallback last saw may include the units that are in doubt.
                    if !(was_doubtful && is_refused(check, &readings)) {
                        return Ok((readings, Origin::Fallback));
                    }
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
        let unspent: SmallVec<[Unspent; 1]> = ops.iter().map(|op| self.store.unspent(op)).collect();
        let waited_before = *self.waited;
        let mut unread = Unread { store, ops, reply: None };
        let reply = unread.reply.insert(store.submit(ops, Delivery::Continued(*self.waited)));
        let answer = (&mut *reply).await;
        *self.waited = match answer {
            Ok(_) => reply.waited(),
            Err(_) => *self.waited + store.steady_time().since(self.asked.at),
        };
        unread.reply = None;
        let mut readings = answer?;
        if let Some(prefetcher) = &self.store.prefetcher {
            for ((op, reading), unspent) in ops.iter().zip(&mut readings).zip(&unspent) {
                unspent.leave_out_of(reading);
                prefetcher.note(op, reading, *self.waited - waited_before, self.asked.at);
            }
        }
        Ok(readings)
    }

    /// Turns doubtful refusals into real ones, or into an admission. The time that this takes does
    /// not count as the store's slowness.
    async fn reconsider(
        &mut self,
        check: &[Op],
        mut readings: Readings,
        options: CheckOptions,
        runtime: &Handle,
    ) -> Result<Readings, Fault> {
        let (store, waited) = (self.store, *self.waited);
        let give_up_at = store.inner.steady_time() + options.patience.min(LONGEST_WAIT);
        let time_left = || give_up_at.since(store.inner.steady_time());
        let mut resolved: Vec<&Op> = Vec::new();
        let mut has_time = true;
        loop {
            let mut doubts = Vec::new();
            for (op, reading) in check.iter().zip(&mut readings) {
                if is_doubtful(op, reading) && !resolved.contains(&op) {
                    let mut doubt = store.shortages.doubt(op);
                    look(store, &mut doubt).await?;
                    if doubt.begin_to_wait() {
                        reading.verdict = Verdict::Fits;
                        doubts.push(doubt);
                    }
                }
            }
            if doubts.is_empty() || is_refused(check, &readings) {
                return Ok(readings);
            }
            // A client that has waited in vain is not over its limit.
            if !has_time {
                return Err(Fault::Overload);
            }
            for doubt in &mut doubts {
                let waiting = async {
                    while !doubt.is_worth_a_retry() {
                        sleep(runtime, doubt.interval().into()).await;
                        look(store, doubt).await?;
                    }
                    Ok(())
                };
                if let Either::Left((Err(fault), _)) =
                    select(pin!(waiting), pin!(sleep(runtime, time_left().into()))).await
                {
                    return Err(fault);
                }
            }
            resolved.extend(doubts.into_iter().filter(Doubt::is_resolved).map(|doubt| doubt.op));
            has_time = time_left() > Micros::ZERO;
            *self.waited = waited;
            self.spent = store.spend(check, store.inner.steady_time());
            readings = self.attempt(check).await?;
        }
    }
}

async fn look(store: &SharedStore, doubt: &mut Doubt<'_>) -> Result<(), Fault> {
    let peek = doubt.op.holding(false).doing(Action::PeekPrefetched);
    let poll = async {
        let reading = store.send_exact(&[peek]).await?[0];
        let spent =
            Reading { used: reading.used - reading.prefetched(), held: Units::ZERO, ..reading };
        store.fallback.note(&[peek], &[spent], store.fallback.steady_time());
        Ok(reading)
    };
    doubt.look(&*store.inner, poll).await
}

fn is_unpaid(reading: &Reading) -> bool {
    reading.receipt().is_none()
}

/// On the store's timers, which work whatever the app's runtime is.
pub(crate) fn sleep(runtime: &Handle, duration: Duration) -> tokio::time::Sleep {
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
