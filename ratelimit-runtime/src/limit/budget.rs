//! A declared limit, and the public handle to it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;
use std::time::Duration;

use super::declaration::whole;
use super::{Declaration, Names};
use crate::algorithm::Algorithm;
use crate::quantity::Units;

/// A declaration with what is worked out from it once.
#[derive(Debug)]
pub struct Budget {
    pub(crate) declared: Declaration,
    names: OnceLock<Names>,
}

impl Budget {
    /// Wraps a declaration.
    #[must_use]
    pub const fn new(declared: Declaration) -> Self {
        Self { declared, names: OnceLock::new() }
    }

    /// Sets the `cost` of a `limit!`.
    #[must_use]
    #[track_caller]
    pub const fn costing(mut self, cost: i128) -> Self {
        let cost = whole(cost, Units::MAX_COUNT, "a cost must be from 0 to 10^12");
        self.declared.assert_fits(cost);
        self.declared.cost = Some(cost);
        self
    }

    /// The public handle.
    #[must_use]
    pub const fn limit(&'static self) -> Limit {
        Limit(self)
    }

    #[inline]
    pub(crate) fn names(&self) -> &Names {
        self.names.get_or_init(|| Names::of(&self.declared))
    }
}

/// A declared limit. Make one with [`limit!`](crate::limit!), or at run time with [`Limit::builder`].
#[derive(Clone, Copy)]
pub struct Limit(pub(crate) &'static Budget);

impl Limit {
    /// The `name` option, or else a name made from the path of the handler or static.
    #[must_use]
    pub fn name(&self) -> &'static str {
        &self.0.names().name
    }

    /// The declared count.
    #[must_use]
    pub fn count(&self) -> u64 {
        self.0.declared.count.get()
    }

    /// The declared window. A calendar period and a `concurrent` limit have none.
    #[must_use]
    pub fn window(&self) -> Option<Duration> {
        let declared = &self.0.declared;
        let has_window = declared.algorithm != Algorithm::Concurrent && declared.calendar.is_none();
        has_window.then(|| declared.window.into())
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

    /// Whether `name` is its name, or the word of its own headers.
    pub(crate) fn answers_to(self, name: &str) -> bool {
        let word = self.0.declared.headers.map(|headers| headers.word);
        self.name() == name || word.is_some_and(|word| word.eq_ignore_ascii_case(name))
    }

    /// The source file and line of the declaration.
    #[must_use]
    pub fn location(&self) -> (&'static str, u32) {
        (self.0.declared.file, self.0.declared.line)
    }
}

/// Limits are equal if they come from the same declaration.
impl PartialEq for Limit {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Limit {}

impl Hash for Limit {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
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
