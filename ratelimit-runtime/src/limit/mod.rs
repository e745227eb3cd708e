//! Limits as static data: what the macros generate, and the names derived from it.

mod budget;
mod names;
mod quota;
pub(crate) mod registry;
mod rule;
mod source;

use std::fmt;
use std::time::Duration;

pub use self::budget::{Budget, Declaration, count, is_among, plan_count};
pub(crate) use self::names::Names;
pub use self::quota::Quota;
pub use self::rule::Rule;
pub use self::source::Source;
use crate::algorithm::Algorithm;

/// A declared limit. Make one with [`limit!`](crate::limit!).
#[derive(Clone, Copy)]
pub struct Limit(pub(crate) &'static Budget);

impl Limit {
    /// Every limit in the program, from attributes and from `limit!`, ordered by name.
    #[must_use]
    pub fn all() -> &'static [Self] {
        registry::all()
    }

    /// The `name` option, or else a name made from the path of the handler or static.
    #[must_use]
    pub fn name(&self) -> &'static str {
        &self.0.names().label
    }

    /// The declared count.
    #[must_use]
    pub fn count(&self) -> u64 {
        self.0.declared.count.get()
    }

    /// The window, which a `concurrent` limit does not have.
    #[must_use]
    pub fn window(&self) -> Option<Duration> {
        (self.algorithm() != Algorithm::Concurrent).then(|| self.0.declared.window.into())
    }

    /// How the limit counts.
    #[must_use]
    pub fn algorithm(&self) -> Algorithm {
        self.0.declared.algorithm
    }

    /// Who is counted, such as `api_key|ip`.
    #[must_use]
    pub fn key(&self) -> &'static str {
        &self.0.names().sources
    }

    /// The source file and line of the declaration.
    #[must_use]
    pub fn location(&self) -> (&'static str, u32) {
        (self.0.declared.file, self.0.declared.line)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, line) = self.location();
        write!(f, "`{}` ({file}:{line})", self.name())
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Limit({self})")
    }
}

/// What to do with a request while the store cannot be reached. Ordered from the most lenient
/// to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum OnStoreError {
    /// Let it through.
    Open,
    /// Go on enforcing the same limit in this instance's memory.
    #[default]
    Local,
    /// Answer 503.
    Closed,
}
