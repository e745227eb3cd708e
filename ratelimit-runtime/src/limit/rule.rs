//! How one handler or layer draws on a limit.

use axum::http::request::Parts;

use super::{Catalogue, ChargeOn, Limit};
use crate::quantity::Units;

/// A handler's rules, registered if one has a `quota`, a literal `cost` or a `use`.
#[derive(Debug)]
pub struct Rules(pub &'static [Rule]);

/// A limit, with the options that may stand beside `use`.
#[derive(Clone, Copy, Debug)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Rule {
    pub(crate) limit: Limit,
    /// `Some` whenever a `cost` is written, even one that is computed later.
    pub(crate) cost: Option<Units>,
    pub(crate) skip_if: Option<fn(&Parts) -> bool>,
    /// What to call the `key_by` value when it is blank.
    pub(crate) key_by: Option<&'static str>,
    pub(crate) has_caller: bool,
    /// Another rule of the handler has a `caller`, which serves this one if it needs one.
    pub(crate) is_beside_caller: bool,
    pub(crate) has_quota: bool,
    /// The rule waits for the extractors.
    pub(crate) is_deferred: bool,
}

impl Rule {
    /// The limit as it is declared.
    #[must_use]
    pub const fn new(limit: Limit) -> Self {
        Self {
            limit,
            cost: limit.0.declared.cost,
            skip_if: None,
            key_by: None,
            has_caller: false,
            is_beside_caller: false,
            has_quota: false,
            is_deferred: false,
        }
    }

    /// A literal cost.
    #[must_use]
    #[track_caller]
    pub const fn costing(self, cost: u64) -> Self {
        self.limit.0.declared.assert_fits(Units::new(cost));
        Self { cost: Some(Units::new(cost)), ..self }
    }

    /// A cost that is supplied after the extractors.
    #[must_use]
    pub const fn priced_later(self) -> Self {
        Self { cost: Some(Units::ONE), ..self }
    }

    /// A condition besides the limit's own.
    #[must_use]
    pub const fn skip_if(self, skip: fn(&Parts) -> bool) -> Self {
        Self { skip_if: Some(skip), ..self }
    }

    /// A key that is supplied after the extractors.
    #[must_use]
    pub const fn key_by(self, subject: &'static str) -> Self {
        Self { key_by: Some(subject), ..self }
    }

    /// Checks that the limit can do without a `key_by`.
    ///
    /// # Panics
    ///
    /// During compilation, if it cannot.
    #[must_use]
    #[track_caller]
    pub const fn without_key_by(self) -> Self {
        assert!(!self.limit.0.declared.resets_across_accounts(), "{}", Self::NEEDS_AN_ACCOUNT);
        self
    }

    pub(crate) const NEEDS_AN_ACCOUNT: &str = "with `reset_on` and this key, logging in to one \
        account would clear the guesses at another; use the limit on a handler, with the account \
        as its `key_by`";

    /// A caller that is supplied after the extractors.
    #[must_use]
    pub const fn with_caller(self) -> Self {
        Self { has_caller: true, ..self }
    }

    /// The handler has one `caller`, on another rule.
    #[must_use]
    pub const fn beside_caller(self) -> Self {
        Self { is_beside_caller: true, ..self }
    }

    /// A quota that is supplied after the extractors.
    #[must_use]
    pub const fn with_quota(self) -> Self {
        Self { has_quota: true, ..self }
    }

    /// Checked after the extractors.
    #[must_use]
    pub const fn deferred(self) -> Self {
        Self { is_deferred: true, ..self }
    }

    /// With the handler's `caller`, if it needs one. A limit that guards the extractors stays before them.
    #[inline]
    pub(crate) fn sharing_caller(&self, limits: &Catalogue) -> Self {
        let takes_it = self.is_beside_caller
            && (self.is_deferred || !matches!(self.limit.0.declared.charge_on, ChargeOn::Any))
            && (self.limit.0.names().needs_caller || limits.has_plans(self.limit));
        if takes_it { self.with_caller().deferred() } else { *self }
    }

    pub(crate) fn skips(&self, parts: &Parts) -> bool {
        self.skip_if.is_some_and(|skip| skip(parts))
            || self.limit.0.declared.skip_if.is_some_and(|skip| skip(parts))
    }
}
