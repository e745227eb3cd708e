//! All or nothing for a check whose counters cannot be in one call.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::Instant;

use crate::algorithm::{Action, Op, Reading, Readings, Receipt, Tag, is_refused};
use crate::redis_store::router::Router;
use crate::redis_store::submission::{Payload, Submission};
use crate::store::{Delivery, Fault, Job, Reply};

/// In a task of its own, so that a client that hangs up cannot leave the check half done.
pub(super) fn start(submission: Submission, router: &Arc<Router>) {
    let Payload::Job(job) = submission.payload else { return };
    let check = CrossSlotCheck { router: Arc::clone(router), submitted: submission.submitted };
    let permit = router.common.outbox.permit();
    tokio::spawn(async move {
        check.answer(job).await;
        drop(permit);
    });
}

struct CrossSlotCheck {
    router: Arc<Router>,
    /// Its parts share the bound on the whole check's wait.
    submitted: Instant,
}

impl CrossSlotCheck {
    async fn answer(&self, job: Job) {
        match self.run(&job.ops).await {
            Ok(readings) => {
                for reversal in job.answer(readings, self.submitted.elapsed().into()) {
                    self.send(reversal, Delivery::Owed);
                }
            }
            Err(fault) => job.fail(fault),
        }
    }

    /// Tests the counters, then charges them one by one, and undoes that if one is refused after
    /// all. Each charge but the last is a hold until then.
    ///
    /// The test spares most refusals any charge. All instances charge in the same order, so two
    /// requests that race for the last units cannot each take one and both be refused. Small limits
    /// come first and `global` last: the more clients share a limit, the more would feel a charge
    /// that is undone there.
    async fn run(&self, check: &[Op]) -> Result<Readings, Fault> {
        let is_charge = |op: &Op| op.action == Action::Charge;
        let test = |op: &Op| if is_charge(op) { op.doing(Action::Test) } else { *op };
        let tests = join_all(check.iter().map(|op| self.apply(test(op)))).await;
        let mut readings: Readings = tests.into_iter().collect::<Result<_, _>>()?;
        if is_refused(check, &readings) {
            return Ok(readings);
        }

        let mut order: Vec<usize> =
            (0..check.len()).filter(|&index| is_charge(&check[index])).collect();
        order.sort_by_key(|&index| {
            let Op { key, terms, .. } = &check[index];
            (key.tag == Tag::default(), terms.capacity, key.id)
        });
        let mut taken: Vec<(usize, Op, Reading)> = Vec::new();
        for &index in &order {
            let op = check[index];
            let is_last = order.last() == Some(&index);
            let charge = op.holding(op.terms.hold || !is_last && op.terms.refund_matters());
            match self.apply(charge).await {
                Ok(reading) if !op.is_blocked_by(&reading) => taken.push((index, charge, reading)),
                refusal => {
                    let undo = |(_, op, reading): &_| self.end(op, reading, Action::Undo);
                    let undone: Vec<Reply> = taken.iter().filter_map(undo).collect();
                    // After a fault the deadline is spent. The undoing is on its way regardless.
                    readings[index] = refusal?;
                    join_all(undone).await;
                    return Ok(readings);
                }
            }
        }
        for (index, charge, mut reading) in taken {
            if charge.terms.hold && !check[index].terms.hold {
                self.end(&charge, &reading, Action::Keep);
                reading.held -= charge.terms.cost;
                // Nobody reads the answer that would tell.
                reading.has_untold_threshold = charge.terms.thresholds.is_set();
            }
            readings[index] = reading;
        }
        Ok(readings)
    }

    async fn apply(&self, op: Op) -> Result<Reading, Fault> {
        Ok(self.send(op, Delivery::Timely).await?[0])
    }

    fn end(&self, charge: &Op, reading: &Reading, how: fn(Receipt) -> Action) -> Option<Reply> {
        Some(self.send(charge.doing(how(reading.receipt()?)), Delivery::Owed))
    }

    fn send(&self, op: Op, delivery: Delivery) -> Reply {
        let Some((job, reply)) = self.router.common.outbox.job(&[op], delivery) else {
            return Reply::OVERLOAD;
        };
        self.router.submit(Submission::new(Payload::Job(job), self.submitted));
        reply
    }
}
