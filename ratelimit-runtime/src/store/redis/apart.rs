//! All or nothing for a check whose keys cannot be in one call.

use std::sync::Weak;

use futures_util::FutureExt;
use futures_util::future::join_all;
use smallvec::smallvec;

use super::job::{Job, Work};
use super::routes::Routes;
use crate::algorithm::{Action, Op, Reading, Readings, Tag, Verdict};
use crate::store::{Fault, Reply};

/// In a task of its own, so that a client that hangs up cannot leave the check half done.
pub(super) fn start(job: Job, routes: &Weak<Routes>) {
    if let (Work::Check(ops, sender), Some(routes)) = (job.work, routes.upgrade()) {
        tokio::spawn(async move {
            let reply = check(&routes, &ops).await.map(|readings| Reply { readings, apart: true });
            let _ = sender.send(reply);
        });
    }
}

/// Tests every key, then charges them one by one, and gives back if one is refused after all.
///
/// The test spares most refusals any charge. All instances charge in the same order, so two
/// requests that race for the last units cannot each take one and both be refused. Small limits
/// come first and `global` last: the more clients share a limit, the more would feel a charge that
/// is given back there.
async fn check(routes: &Routes, check: &[Op]) -> Result<Readings, Fault> {
    let apply = |op: Op| routes.send(smallvec![op]).map(|reply| Ok(reply?.readings[0]));
    let tests = join_all(check.iter().map(|op| apply(op.doing(Action::Test)))).await;
    let mut readings: Readings = tests.into_iter().collect::<Result<_, _>>()?;
    if check.iter().zip(&readings).any(|(op, reading)| op.is_blocked_by(reading)) {
        return Ok(readings);
    }

    let mut order: Vec<usize> = (0..check.len()).collect();
    order.sort_by_key(|&index| {
        let Op { key, terms, .. } = &check[index];
        (key.tag == Tag::default(), terms.capacity, key.id)
    });
    let mut taken: Vec<(usize, Reading)> = Vec::new();
    for index in order {
        let outcome = apply(check[index]).await;
        match outcome {
            Ok(reading) if reading.verdict == Verdict::Fits => taken.push((index, reading)),
            Ok(reading) if check[index].terms.shadow => readings[index] = reading,
            _ => {
                let undo = |(index, reading): &(usize, Reading)| {
                    let op = check[*index];
                    let refund = op.doing(Action::Refund(reading.expiry));
                    let confirm = op.terms.provisional.then(|| op.doing(Action::Confirm));
                    routes.send(std::iter::once(refund).chain(confirm).collect())
                };
                let undone = join_all(taken.iter().map(undo));
                // After a fault the deadline is spent; the refunds are on their way regardless.
                readings[index] = outcome?;
                undone.await;
                return Ok(readings);
            }
        }
    }
    for (index, reading) in taken {
        readings[index] = reading;
    }
    Ok(readings)
}
