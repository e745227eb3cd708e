//! Waits until Redis has all that it is owed, and then deletes the records of our calls.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::io_thread::Process;
use super::node::Common;
use super::router::Router;

/// How long `shutdown` waits.
const TIMEOUT: Duration = Duration::from_secs(3);
/// The same for dropping the limiter, which blocks its thread.
const BLOCKING_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(super) async fn flush(router: Arc<Router>) {
    let started = Instant::now();
    while must_wait(&router, started, TIMEOUT) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    let deletions = router.delete_records(tokio::time::Instant::now());
    while Arc::strong_count(&deletions) > 1 && started.elapsed() < TIMEOUT {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    log_undelivered(&router);
}

/// Waits until so many of the outbox's permits have come back. Other requests may keep taking more.
pub(super) async fn deliver(router: Arc<Router>, issued: usize) {
    let Common { outbox, settings, .. } = &router.common;
    let give_up_at = tokio::time::Instant::now() + settings.deadline;
    while outbox.issued().saturating_sub(outbox.len()) < issued
        && tokio::time::Instant::now() < give_up_at
    {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

pub(super) fn flush_blocking(router: &Router) {
    block(router);
    log_undelivered(router);
}

/// Flushes when this thread ends, for a limiter in a `static`, which is never dropped. Usually
/// this is the main thread, and its end is the process's.
pub(super) fn flush_at_thread_exit(router: &Arc<Router>) {
    struct AtExit(Vec<(Weak<Router>, Process)>);
    impl Drop for AtExit {
        fn drop(&mut self) {
            let own = self.0.iter().filter(|(_, process)| *process == Process::current());
            own.filter_map(|(router, _)| router.upgrade()).for_each(|router| block(&router));
        }
    }
    thread_local!(static AT_EXIT: RefCell<AtExit> = const { RefCell::new(AtExit(Vec::new())) });
    let _ = AT_EXIT.try_with(|at_exit| {
        let routers = &mut at_exit.borrow_mut().0;
        routers.retain(|(router, _)| router.strong_count() > 0);
        routers.push((Arc::downgrade(router), Process::current()));
    });
}

fn block(router: &Router) {
    let started = Instant::now();
    while must_wait(router, started, BLOCKING_TIMEOUT) {
        std::thread::sleep(POLL_INTERVAL);
    }
    let deletions = router.delete_records(Instant::now().into());
    while Arc::strong_count(&deletions) > 1 && started.elapsed() < BLOCKING_TIMEOUT {
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn must_wait(router: &Router, started: Instant, timeout: Duration) -> bool {
    let Common { outbox, settings, .. } = &router.common;
    // A check whose request has left becomes owed when it is answered. Under steady traffic there
    // is never a moment without checks, but after two deadlines the earlier ones have an answer.
    let may_come_to_owe = !router.is_idle() && started.elapsed() < 2 * settings.deadline;
    // A prefetch that is under way can be returned only once it has been answered.
    let was_owing = outbox.len() > 0;
    if let Some(submit_the_rest) = router.before_flush.get() {
        submit_the_rest();
    }
    (may_come_to_owe || was_owing || outbox.len() > 0) && started.elapsed() < timeout
}

fn log_undelivered(router: &Router) {
    let undelivered = router.common.outbox.len();
    if undelivered > 0 {
        tracing::warn!(undelivered, "Redis did not take all that it was owed in time");
    }
}
