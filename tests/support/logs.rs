//! Log lines by test, although the subscriber belongs to the whole process.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, Once};

thread_local!(static CURRENT: RefCell<Option<Logs>> = const { RefCell::new(None) });

#[derive(Clone, Default)]
pub(crate) struct Logs(Arc<Mutex<Vec<u8>>>);

impl Logs {
    /// Collects what this thread logs, at every level.
    pub(crate) fn capture() -> Self {
        static SUBSCRIBE: Once = Once::new();
        SUBSCRIBE.call_once(|| {
            let writer = || CURRENT.with_borrow(Clone::clone).unwrap_or_default();
            let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
            subscriber.with_ansi(false).with_writer(writer).init();
        });
        let logs = Self::default();
        logs.include_this_thread();
        logs
    }

    pub(crate) fn include_this_thread(&self) {
        CURRENT.set(Some(self.clone()));
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }

    /// How many lines hold `phrase`.
    pub(crate) fn count(&self, phrase: &str) -> usize {
        self.text().lines().filter(|line| line.contains(phrase)).count()
    }
}

impl Write for Logs {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
