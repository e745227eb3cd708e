//! Every limit in the program, gathered at link time. It serves listing and the checks for
//! set-up mistakes; a limit that is missing from it is enforced all the same.

use std::sync::LazyLock;

use super::{Declaration, Limit, Rule, Rules};
use crate::error::{Error, ErrorKind};

inventory::collect!(Limit);
inventory::collect!(Rules);

impl Limit {
    /// Every limit in the program, from attributes and from `limit!`, ordered by name. Built ones are not among them.
    #[must_use]
    pub fn all() -> &'static [Self] {
        all()
    }
}

fn all() -> &'static [Limit] {
    static ALL: LazyLock<Vec<Limit>> = LazyLock::new(|| {
        // `debug_handler` type-checks a copy of the handler, which is never called.
        let is_copy = |limit: &Limit| (limit.0.declared.site)().contains("__axum_macros_check");
        let mut all: Vec<Limit> =
            inventory::iter.into_iter().copied().filter(|l| !is_copy(l)).collect();
        all.sort_by_key(|limit| (limit.name(), limit.location()));
        all
    });
    &ALL
}

/// Says that no limit has this name, and which of the `known` ones may be meant.
pub(super) fn unknown(name: &str, known: &[Limit]) -> Error {
    let likeness = |limit: &Limit| {
        let (whole, name) = (limit.name().to_lowercase(), name.to_lowercase());
        let path = whole.split('[').next().unwrap_or_default();
        let last = path.rsplit("::").next().unwrap_or_default();
        strsim::jaro_winkler(&whole, &name).max(strsim::jaro_winkler(last, &name))
    };
    let message = if name.len() > 512 {
        "no limit has so long a name".to_owned()
    } else if let Some(nearest) = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        format!("no limit is named {name:?}; did you mean {:?}?", nearest.name())
    } else {
        format!("no limit is named {name:?}; this program declares none")
    };
    Error::new(ErrorKind::UnknownLimit, message)
}

/// The handlers' rules that draw on the budget of `limit`, as far as they are registered.
pub(crate) fn rules_of(limit: Limit) -> impl Iterator<Item = &'static Rule> {
    let rules = inventory::iter::<Rules>.into_iter().flat_map(|rules| rules.0);
    rules.filter(move |rule| rule.limit.name() == limit.name())
}

/// What is wrong if a different limit has the same name.
#[inline]
pub(crate) fn conflict(limit: Limit) -> Option<&'static str> {
    limit.0.names().conflict.get_or_init(|| conflict_among(limit, all())).as_deref()
}

pub(super) fn conflict_among(limit: Limit, others: &[Limit]) -> Option<String> {
    let other = others
        .iter()
        .find(|&&other| other.name() == limit.name() && other != limit && differ(limit, other))?;
    Some(format!(
        "two different limits have one name, {limit} and {other}; give each a `name` of its \
         own, or declare one with `limit!` and `use` it in both places"
    ))
}

fn differ(a: Limit, b: Limit) -> bool {
    let terms = |d: &Declaration| {
        (
            d.count,
            d.burst,
            d.plans,
            d.ban,
            d.shadow,
            d.charge_on,
            d.reset_on,
            d.on_store_error,
            d.notify_at,
        )
    };
    let shared_by_accident = a.0.declared.name.is_none() && a.location() != b.location();
    shared_by_accident
        || a.0.names().as_declared.budget_id != b.0.names().as_declared.budget_id
        || terms(&a.0.declared) != terms(&b.0.declared)
}
