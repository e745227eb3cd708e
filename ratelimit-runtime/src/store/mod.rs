//! Where counters live. Nothing here knows of HTTP.

mod backend;
mod document;
mod fallback;
mod health;
mod memory;
#[cfg(feature = "redis")]
pub(crate) mod redis;
mod refusals;
mod shared;
mod switch;
mod table;

use futures_util::future::Either;

pub(crate) use self::backend::{Backend, Pending, Reply};
pub(crate) use self::document::{Exchange, Revision, Snapshot};
pub use self::health::Health;
pub(crate) use self::memory::MemoryStore;
pub(crate) use self::shared::{Question, SharedStore};
pub use self::switch::FaultSwitch;
use crate::algorithm::{Check, Op, Readings};
use crate::error::{Error, ErrorKind};
use crate::quantity::Moment;

pub(crate) enum Store {
    Memory(MemoryStore),
    Shared(Box<SharedStore>),
}

/// Who answered a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Memory,
    Shared,
    /// A refusal that the shared store gave a moment ago.
    Remembered,
    /// This instance, standing in for the shared store.
    Fallback,
}

impl Origin {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Shared => "redis",
            Self::Remembered => "cache",
            Self::Fallback => "fallback",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Outage,
    /// The store answers, but our queue for it is full. Falling back now would let a flood switch
    /// the shared limit off.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    Overload,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let message = match fault {
            Fault::Outage => "the store cannot be reached",
            Fault::Overload => "too many checks are waiting for the store",
        };
        Self::new(ErrorKind::StoreUnavailable, message)
    }
}

/// The shortcuts that a check allows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Leeway {
    /// Decide in this instance during an outage.
    pub(crate) fall_back: bool,
    /// Nothing will undo a refusal, so it may be remembered.
    pub(crate) remember: bool,
}

pub(crate) type Answer = Result<(Readings, Origin), Fault>;

pub(crate) enum Progress {
    Answered(Readings, Origin),
    /// Await the question, and pass its reply to [`Store::finish`].
    Asked(Question),
}

impl Store {
    /// Charges all or nothing. This is not an `async fn`, so that all that a request
    /// holds while it waits is a [`Question`].
    pub(crate) fn begin(&self, check: &[Op], leeway: Leeway) -> Progress {
        match self {
            Self::Memory(memory) => Progress::Answered(memory.run(check), Origin::Memory),
            Self::Shared(shared) => shared.begin(check, leeway),
        }
    }

    pub(crate) fn finish(
        &self,
        check: &[Op],
        leeway: Leeway,
        asked: Moment,
        reply: Result<Reply, Fault>,
    ) -> Answer {
        match self {
            Self::Memory(_) => unreachable!("the memory store answers at once"),
            Self::Shared(shared) => shared.finish(check, leeway, asked, reply),
        }
    }

    /// Looks at one counter or changes it after the fact, in the store that `origin` names. The
    /// change is on its way when this returns, and ahead of any later check, whether or not the
    /// future is awaited.
    pub(crate) fn amend(&self, check: Check, origin: Origin) -> impl Future<Output = Answer> {
        match self {
            Self::Memory(memory) => {
                Either::Left(std::future::ready(Ok((memory.run(&check), Origin::Memory))))
            }
            Self::Shared(shared) => Either::Right(shared.amend(check, origin)),
        }
    }

    pub(crate) async fn exchange(&self, exchange: Exchange) -> Result<Snapshot, Fault> {
        match self {
            Self::Memory(memory) => Ok(memory.exchange(exchange)),
            Self::Shared(shared) => shared.backend.exchange(exchange).await,
        }
    }

    #[cfg(feature = "redis")]
    pub(crate) fn redis(&self) -> Option<&redis::RedisStore> {
        let Self::Shared(shared) = self else { return None };
        let Backend::Redis(redis) = &shared.backend else { return None };
        Some(redis)
    }

    pub(crate) fn health(&self) -> Health {
        match self {
            Self::Memory(_) => Health::Healthy,
            Self::Shared(shared) => shared.backend.health(),
        }
    }
}
