//! The first call in a queue, which asks the store until it may go.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::futures::Notified;
use tokio::time::{Instant, timeout_at};

use super::Waiters;
use super::queues::Place;
use super::waiter::GRACE;
use crate::algorithm::{
    Algorithm, CounterKey, Op, Ops, Reading, Readings, Ticket, TurnStep, Verdict, is_refused,
};
use crate::quantity::{Micros, Units};
use crate::reservation::{Claims, CounterCharge, Denial, Engine, Fate, LimitStatus, Reservation};
use crate::store::{CheckOptions, Fault, Origin};

/// Another instance may make room at any time, so no wait that the store has named is trusted longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// Where nobody can say how long the wait is, it asks ever less often, within these bounds.
const SHORTEST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(25);
/// How many waiters one check can admit.
const MOST_AT_ONCE: u64 = 256;

/// A follower's charge on its way to it. If the follower has left, dropping this refunds it.
pub(super) struct Grant {
    engine: Arc<Engine>,
    reservation: Reservation,
}

impl Grant {
    pub(super) fn accept(mut self) -> Reservation {
        std::mem::take(&mut self.reservation)
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        drop(self.reservation.finish(&self.engine, |_| Fate::Refunded));
    }
}

pub(super) struct Leader<'a> {
    engine: &'a Arc<Engine>,
    waiters: &'a Waiters,
    place: &'a Place<'a, Grant>,
    call: &'a Claims,
    arrival: Instant,
    deadline: Instant,
    leading_since: Instant,
    /// The counter that may have this waiter's mark, and the store that it is in.
    marked: Option<(CounterKey, Origin)>,
}

enum Step<'a> {
    Done(Box<Result<Reservation, Denial>>),
    AskAgain,
    /// Until that time, or the signal.
    Sleep(Instant, Notified<'a>),
}

impl<'a> Leader<'a> {
    pub(super) fn new(
        engine: &'a Arc<Engine>,
        waiters: &'a Waiters,
        place: &'a Place<'a, Grant>,
        call: &'a Claims,
        arrival: Instant,
        deadline: Instant,
    ) -> Self {
        Self {
            engine,
            waiters,
            place,
            call,
            arrival,
            deadline,
            leading_since: Instant::now(),
            marked: None,
        }
    }

    pub(super) async fn lead(mut self) -> Result<Reservation, Denial> {
        loop {
            let asking = &self.waiters.asking;
            let permit = match asking.try_acquire() {
                Ok(permit) => permit,
                Err(_) => match timeout_at(self.deadline + GRACE, asking.acquire()).await {
                    Ok(Ok(permit)) => permit,
                    _ => return Err(Denial::Unavailable),
                },
            };
            let sleep = match Box::pin(self.ask()).await {
                Step::Done(answer) => return *answer,
                Step::AskAgain => continue,
                Step::Sleep(until, signal) => timeout_at(until, signal),
            };
            drop(permit);
            let _ = sleep.await;
        }
    }

    /// Makes one check, for the leader and for as many like followers as are known to fit.
    async fn ask(&mut self) -> Step<'a> {
        let Self { engine, call, .. } = *self;
        engine.poller.ready().await;
        // From here on, no signal is missed.
        let counters = call.iter().map(|claim| engine.resolve(claim).op.key);
        let signals: SmallVec<[_; 1]> =
            counters.map(|key| (key, engine.store.wakeups.next(&key))).collect();
        let numbers_then = self.waiters.queues.numbers_so_far();
        let mut stage = Reservation::of(engine, call);
        if stage.charges().is_empty() {
            return Step::Done(Box::new(Ok(stage)));
        }
        let followers: Vec<u64> = self
            .place
            .with_queue(|queue| {
                queue.blocked = None;
                let room = std::mem::take(&mut queue.room).min(MOST_AT_ONCE);
                queue.alike(call).zip(1..room).map(|(number, _)| number).collect()
            })
            .unwrap_or_default();

        let (denial, counter, longest_sleep) = match self.check(&stage, followers.len() + 1).await {
            Ok(answer) if !answer.is_refused => {
                return Step::Done(Box::new(self.admit(&stage, &answer, &followers)));
            }
            // The leader may fit all the same.
            Ok(_) if !followers.is_empty() => return Step::AskAgain,
            Ok(answer) => self.take_refusal(&stage, answer),
            Err(fault) if stage.passes_without_store(engine, fault) => {
                let passed = stage.decide_without_store(engine, fault, None);
                return Step::Done(Box::new(passed.map(|()| stage)));
            }
            Err(_) => (Denial::Unavailable, stage.charges()[0].op.key, LONGEST_SLEEP),
        };
        let Some(soonest) = self.soonest(&denial) else { return Step::Done(Box::new(Err(denial))) };
        let has_impatient_newcomer = self.place.with_queue(|queue| {
            queue.blocked = Some((soonest, counter));
            queue.dismiss(soonest, numbers_then, &denial)
        });
        match signals.into_iter().find(|(key, _)| *key == counter) {
            Some((_, signal)) if has_impatient_newcomer != Some(true) => {
                Step::Sleep(soonest.min(Instant::now() + longest_sleep), signal)
            }
            _ => Step::AskAgain,
        }
    }

    /// Charges so many calls, unless it is an older waiter's turn.
    async fn check(&self, stage: &Reservation, calls: usize) -> Result<TurnAnswer, Fault> {
        let ops = stage.charges().iter().map(|charge| charge.op);
        let turns =
            ops.clone().filter(|op| !op.terms.shadow).map(|op| self.turn(op.key, TurnStep::Ask));
        let check: Ops =
            turns.chain(ops.map(|op| op.costing(times(op.terms.cost, calls)))).collect();
        let patience = self.deadline.saturating_duration_since(Instant::now()).into();
        let options = CheckOptions { patience, ..stage.check_options(self.engine) };
        let store = &self.engine.store;
        let (mut turns, origin) = match store.answer_at_once(&check) {
            Ok(answer) => answer,
            Err(unanswered) => {
                store.check(&check, unanswered, options, &mut Micros::default()).await?
            }
        };
        let is_refused = is_refused(&check, &turns);
        let readings = turns.drain(check.len() - stage.charges().len()..).collect();
        Ok(TurnAnswer { turns, readings, origin, is_refused })
    }

    fn admit(
        &self,
        stage: &Reservation,
        answer: &TurnAnswer,
        followers: &[u64],
    ) -> Result<Reservation, Denial> {
        let Self { engine, place, .. } = *self;
        let answered = || stage.charges().iter().zip(&answer.readings);
        let room =
            answered().map(|(charge, reading)| charge.status_at(reading).requests_left()).min();
        place.with_queue(|queue| queue.room = room.unwrap_or(0));
        // Each sees the counters as if those behind it had not been charged yet.
        let reserve = |behind: usize| {
            let seen = |(charge, reading): (&CounterCharge, &Reading)| Reading {
                used: reading.used - times(charge.op.terms.cost, behind),
                ..*reading
            };
            let readings: Readings = answered().map(seen).collect();
            let mut reservation = stage.repeated();
            reservation.decide(engine, &readings, answer.origin, None).map(|()| reservation)
        };
        for (&number, behind) in followers.iter().zip((0..followers.len()).rev()) {
            let grant = Grant { engine: Arc::clone(engine), reservation: reserve(behind)? };
            place.with_queue(|queue| queue.grant_in_turn(number, grant));
        }
        reserve(followers.len())
    }

    /// Marks the counter with the longest wait, and gives it. To mark any other would keep it idle.
    /// It also tells how long to sleep at most.
    fn take_refusal(
        &mut self,
        stage: &Reservation,
        mut answer: TurnAnswer,
    ) -> (Denial, CounterKey, Duration) {
        let charges = stage.charges();
        let enforced =
            charges.iter().zip(&mut answer.readings).filter(|(charge, _)| !charge.op.terms.shadow);
        let mut longest = (Verdict::Fits, charges[0].op.key, Reading::default(), Micros::ZERO);
        for ((charge, reading), turn) in enforced.zip(&answer.turns) {
            if turn.verdict != Verdict::Fits {
                reading.verdict = reading.verdict.max(Verdict::Wait(self.poll_interval().into()));
            }
            let verdict = charge.status_at(reading).verdict;
            if verdict > longest.0 {
                longest = (verdict, charge.op.key, *turn, reading.reset);
            }
        }
        let (_, counter, turn, next_unit) = longest;
        let denial = stage.denial(&answer.readings);
        if self.marked != Some((counter, answer.origin)) {
            self.unmark();
        }
        let is_free = turn.verdict == Verdict::Fits && turn.used == Units::ZERO;
        if is_free && self.soonest(&denial).is_some() {
            self.engine.store.send_turn(self.turn(counter, TurnStep::Mark), answer.origin);
            self.marked = Some((counter, answer.origin));
        }
        // Behind an older waiter, it must be back for the mark before a younger one takes a unit.
        let sleep = if turn.verdict == Verdict::Fits {
            LONGEST_SLEEP
        } else {
            Duration::from(next_unit) / 2
        };
        (denial, counter, sleep.clamp(self.poll_interval(), LONGEST_SLEEP))
    }

    /// When the call can go at the soonest. `None` if that is past the deadline, or never.
    fn soonest(&self, denial: &Denial) -> Option<Instant> {
        denial.wait()?;
        let statuses = if let Denial::Limited(statuses) = denial { &statuses[..] } else { &[] };
        let is_timed = |status: &&LimitStatus| {
            let is_slot = status.limit.algorithm() == Algorithm::Concurrent;
            status.verdict != Verdict::Fits && (status.is_banned || !is_slot)
        };
        let wait = statuses.iter().filter(is_timed).map(|status| status.reset).max();
        let soonest = Instant::now() + wait.map_or(self.poll_interval(), Duration::from);
        (soonest <= self.deadline).then_some(soonest)
    }

    fn poll_interval(&self) -> Duration {
        (self.leading_since.elapsed() / 8).clamp(SHORTEST_POLL, LONGEST_POLL)
    }

    fn turn(&self, counter: CounterKey, step: TurnStep) -> Op {
        let id = self.waiters.first_id + self.place.number;
        Op::turn(counter, step, Ticket { id, waited: self.arrival.elapsed().into() })
    }

    fn unmark(&mut self) {
        if let Some((counter, origin)) = self.marked.take() {
            self.engine.store.send_turn(self.turn(counter, TurnStep::Unmark), origin);
            self.engine.store.wakeups.send(&counter);
        }
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        self.unmark();
    }
}

struct TurnAnswer {
    /// One for each claim that is enforced.
    turns: Readings,
    /// One for each claim.
    readings: Readings,
    origin: Origin,
    is_refused: bool,
}

fn times(units: Units, times: usize) -> Units {
    Units::new(units.0 * times as u64)
}
