//! The thread that talks to Redis.
//!
//! On the app's runtime, a connection could not tell a silent Redis from handlers that hog the
//! workers, and it would end with that runtime while refunds were still owed.

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use super::Connector;
use crate::error::{Error, ErrorKind};

pub(super) struct IoThread {
    pub(super) runtime: Handle,
    /// Dropping this ends the thread, and every task on it.
    stop: Mutex<Option<oneshot::Sender<()>>>,
    process: Process,
}

/// The process that started a thread. One that is forked from it does not have the thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Process(u32);

impl Process {
    pub(super) fn current() -> Self {
        Self(std::process::id())
    }
}

impl IoThread {
    #[cfg_attr(not(test), allow(unused_variables))]
    pub(super) fn spawn(connector: &Connector) -> Result<Self, Error> {
        let process = Process::current();
        // A simulation's one runtime has the only clock.
        #[cfg(test)]
        if connector.simulated.is_some() {
            return Ok(Self { runtime: Handle::current(), stop: Mutex::default(), process });
        }
        let failed = |error| {
            Error::new(ErrorKind::StoreUnavailable, "cannot start the thread for Redis")
                .caused_by(error)
        };
        let (stop, stopped) = oneshot::channel();
        let (started, start) = std::sync::mpsc::channel();
        let subscriber = tracing::dispatcher::get_default(Dispatch::clone);
        let run = move || {
            // The thread logs where its creator does. Otherwise a later global subscriber applies.
            let _logging = (!subscriber.is::<NoSubscriber>())
                .then(|| tracing::dispatcher::set_default(&subscriber));
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = started.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                    // A name lookup that hangs must not keep the thread.
                    runtime.shutdown_background();
                }
                Err(error) => drop(started.send(Err(error))),
            }
        };
        std::thread::Builder::new().name("ratelimit-io".to_owned()).spawn(run).map_err(failed)?;
        let runtime = start.recv().map_err(std::io::Error::other).and_then(|runtime| runtime);
        Ok(Self { runtime: runtime.map_err(failed)?, stop: Mutex::new(Some(stop)), process })
    }

    /// The time on this thread, which an app that pauses tokio's clock does not move.
    #[cfg_attr(not(test), allow(clippy::unused_self))]
    pub(super) fn now(&self) -> Instant {
        #[cfg(test)]
        if !self.is_running() {
            return Instant::now();
        }
        std::time::Instant::now().into()
    }

    pub(super) fn is_in_this_process(&self) -> bool {
        self.process == Process::current()
    }

    pub(super) fn is_running(&self) -> bool {
        self.stop.lock().is_some()
    }

    pub(super) fn stop(&self) {
        self.stop.lock().take();
    }
}
