//! What stands between checks and a backend: remembered refusals, and the local fallback.

use futures_util::future::Either;

use super::fallback::Fallback;
use super::refusals::Refusals;
use super::{Answer, Backend, Fault, Leeway, Origin, Pending, Progress, Reply};
use crate::algorithm::{Action, Check, Op};
use crate::observe;
use crate::quantity::Moment;

pub(crate) struct SharedStore {
    pub(super) backend: Backend,
    refusals: Refusals,
    fallback: Fallback,
}

/// A check that is on its way to the backend.
pub(crate) struct Question {
    pub(crate) pending: Pending,
    pub(crate) asked: Moment,
}

impl SharedStore {
    pub(crate) fn new(backend: Backend, max_clients: usize) -> Self {
        Self { backend, refusals: Refusals::new(), fallback: Fallback::new(max_clients) }
    }

    pub(super) fn begin(&self, check: &[Op], leeway: Leeway) -> Progress {
        let asked = self.now();
        match leeway.remember.then(|| self.refusals.recall(check, asked)).flatten() {
            Some(readings) => Progress::Answered(readings, Origin::Remembered),
            None => Progress::Asked(Question {
                pending: self.backend.send(Check::from_slice(check)),
                asked,
            }),
        }
    }

    pub(super) fn finish(
        &self,
        check: &[Op],
        leeway: Leeway,
        asked: Moment,
        reply: Result<Reply, Fault>,
    ) -> Answer {
        let Reply { readings, apart } = match reply {
            Ok(reply) => reply,
            Err(fault) => {
                observe::store::error(if fault == Fault::Outage { "outage" } else { "overload" });
                let stand_in = || (self.fallback.run(check), Origin::Fallback);
                return (leeway.fall_back && fault == Fault::Outage).then(stand_in).ok_or(fault);
            }
        };
        let heard = self.now();
        if leeway.remember && !apart {
            self.refusals.note(check, &readings, asked, heard);
        }
        if leeway.fall_back {
            self.fallback.note(check, &readings, heard);
        }
        Ok((readings, Origin::Shared))
    }

    pub(super) fn amend(&self, mut check: Check, origin: Origin) -> impl Future<Output = Answer> {
        if origin == Origin::Fallback {
            return Either::Left(std::future::ready(Ok((self.fallback.run(&check), origin))));
        }
        let pending = self.backend.send(check.clone());
        Either::Right(async move {
            let reply = pending.await;
            if check.iter().any(|op| matches!(op.action, Action::Unban | Action::Reset)) {
                self.fallback.run(&check);
                self.refusals.forget_all();
            }
            match reply {
                Ok(Reply { readings, .. }) => {
                    self.fallback.note(&check, &readings, self.now());
                    Ok((readings, Origin::Shared))
                }
                // A refund can only go where its charge went, but a new charge can stay here.
                Err(fault) => {
                    check.retain(|op| op.action == Action::Force);
                    let stand_in = || (self.fallback.run(&check), Origin::Fallback);
                    (!check.is_empty()).then(stand_in).ok_or(fault)
                }
            }
        })
    }

    fn now(&self) -> Moment {
        self.fallback.counters.clock.now()
    }
}
