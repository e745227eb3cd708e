//! Every limit in the program, gathered at link time. It serves listing and the checks for
//! set-up mistakes; a limit that is missing from it is enforced all the same.

use std::sync::LazyLock;

use super::{Declaration, Limit, Rule, Rules};
use crate::error::{Error, ErrorKind};

inventory::collect!(Limit);
inventory::collect!(Rules);

impl Limit {
    /// Every limit in the program, from attributes and from `limit!`, ordered by name.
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

pub(crate) fn find(name: &str) -> Result<Limit, Error> {
    let name = name.trim();
    if let Some(limit) = all().iter().find(|limit| limit.name() == name) {
        return Ok(*limit);
    }
    let likeness = |limit: &Limit| {
        let (known, name) = (limit.name().to_lowercase(), name.to_lowercase());
        let path = known.split('[').next().unwrap_or_default();
        let last = path.rsplit("::").next().unwrap_or_default();
        strsim::jaro_winkler(&known, &name).max(strsim::jaro_winkler(last, &name))
    };
    let message = if name.len() > 512 {
        "no limit has so long a name".to_owned()
    } else if let Some(nearest) = all().iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        format!("no limit is named {name:?}; did you mean {:?}?", nearest.name())
    } else {
        format!("no limit is named {name:?}; this program declares none")
    };
    Err(Error::new(ErrorKind::UnknownLimit, message))
}

/// The handlers' rules that draw on the budget of `limit`, as far as they are registered.
pub(crate) fn rules_of(limit: Limit) -> impl Iterator<Item = &'static Rule> {
    let rules = inventory::iter::<Rules>.into_iter().flat_map(|rules| rules.0);
    rules.filter(move |rule| rule.limit.name() == limit.name())
}

/// What is wrong if a different limit has the same name.
#[inline]
pub(crate) fn conflict(limit: Limit) -> Option<&'static str> {
    let find = || {
        let other = all().iter().find(|other| {
            other.name() == limit.name()
                && !std::ptr::eq(other.0, limit.0)
                && differ(limit, **other)
        })?;
        Some(format!(
            "two different limits have one name, {limit} and {other}; give each a `name` of its \
             own, or declare one with `limit!` and `use` it in both places"
        ))
    };
    limit.0.names().conflict.get_or_init(find).as_deref()
}

fn differ(a: Limit, b: Limit) -> bool {
    let terms = |d: &Declaration| {
        (d.count, d.burst, d.plans, d.ban, d.shadow, d.charge_on, d.reset_on, d.on_store_error)
    };
    let shared_by_accident = a.0.declared.name.is_none() && a.location() != b.location();
    shared_by_accident
        || a.0.names().budget_id != b.0.names().budget_id
        || terms(&a.0.declared) != terms(&b.0.declared)
}
