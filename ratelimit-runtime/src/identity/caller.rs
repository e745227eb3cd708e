//! An authenticated client.

use std::fmt::{self, Display};
use std::sync::Arc;

use axum::Extension;

use super::Entitlements;
use super::entitlements::LimitName;
use super::late_caller::{note_caller_made, note_quota_made};
use crate::limit::Quota;

/// Who is calling, as the app's authentication or its API key verifier says.
///
/// It is what `key = "user"`, `key = "tenant"`, `key = "caller(…)"`, `plans(…)` and the lists of callers go by. A limit
/// takes it from its `caller` option, or else from the request's extensions, where an auth layer may
/// have put one, or else from the API key verifier.
///
/// It is also an extractor for those last two, which answers 401 if there is no caller. As an
/// `Option` it lets guests through. Neither makes a second lookup.
///
/// ```
/// # use ratelimit_runtime::{Caller, Quota};
/// let caller = Caller::new(42)
///     .tenant("acme")
///     .attribute("project", "website")
///     .plan("pro")
///     .quota("tokens", Quota::new(5_000_000));
/// ```
#[derive(PartialEq, Eq)]
pub struct Caller {
    pub(crate) id: String,
    pub(crate) tenant: Option<String>,
    pub(crate) attributes: Vec<(String, String)>,
    /// Shared with the claims of its requests.
    pub(crate) entitlements: Option<Arc<Entitlements>>,
}

impl Caller {
    /// A caller with this id: an account's or a user's, not the secret that it signed in with.
    pub fn new(id: impl Display) -> Self {
        note_caller_made();
        Self { id: id.to_string(), tenant: None, attributes: Vec::new(), entitlements: None }
    }

    /// The id that it was made with.
    #[must_use]
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What [`tenant`](Self::tenant) has set.
    #[must_use]
    pub fn tenant_id(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    /// What [`plan`](Self::plan) has set.
    #[must_use]
    pub fn plan_name(&self) -> Option<&str> {
        self.entitlements.as_ref()?.plan.as_deref()
    }

    /// What [`attribute`](Self::attribute) has set under this name.
    #[must_use]
    pub fn attribute_value(&self, name: &str) -> Option<&str> {
        let found = self.attributes.iter().find(|(own, _)| own.eq_ignore_ascii_case(name.trim()));
        found.map(|(_, value)| &**value)
    }

    /// The organisation that the caller belongs to.
    #[must_use]
    pub fn tenant(self, tenant: impl Display) -> Self {
        Self { tenant: Some(tenant.to_string()), ..self }
    }

    /// The plan that `plans(…)` picks a count by. Letter case does not matter.
    #[must_use]
    pub fn plan(mut self, plan: impl Display) -> Self {
        Arc::make_mut(self.entitlements.get_or_insert_default()).plan = Some(plan.to_string());
        self
    }

    /// A further value that the app vouches for, such as a project, for `key = "caller(project)"`. The
    /// name's letter case does not matter, and a second value replaces the first.
    ///
    /// Callers with the same value share a count. If it is unique only within a tenant, write
    /// `key = "tenant+caller(project)"`.
    #[must_use]
    pub fn attribute(mut self, name: impl Display, value: impl Display) -> Self {
        let name = name.to_string().trim().to_ascii_lowercase();
        self.attributes.retain(|(earlier, _)| *earlier != name);
        self.attributes.push((name, value.to_string()));
        self
    }

    /// The caller's own count under the limit with this name, in place of its plan's. It applies in
    /// attributes, layers and direct calls, and in [`peek`](crate::RateLimiter::peek) and
    /// [`usage`](crate::RateLimiter::usage). A handler's own `quota` comes before it.
    ///
    /// A quota for an unknown limit is logged, and so is one that appears after its limit was checked.
    #[must_use]
    pub fn quota(mut self, limit: impl Display, quota: Quota) -> Self {
        let limit = LimitName::new(&limit.to_string());
        note_quota_made(&limit);
        let quotas = &mut Arc::make_mut(self.entitlements.get_or_insert_default()).quotas;
        quotas.retain(|(earlier, _)| *earlier != limit);
        quotas.push((limit, quota));
        self
    }
}

impl Clone for Caller {
    fn clone(&self) -> Self {
        for (limit, _) in self.entitlements.iter().flat_map(|own| &own.quotas) {
            note_quota_made(limit);
        }
        note_caller_made();
        Self {
            id: self.id.clone(),
            tenant: self.tenant.clone(),
            attributes: self.attributes.clone(),
            entitlements: self.entitlements.clone(),
        }
    }
}

/// Leaves out the id, tenant and attributes, which may be an email address.
impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caller").field("plan", &self.plan_name()).finish_non_exhaustive()
    }
}

/// What the `caller` option takes.
#[diagnostic::on_unimplemented(
    message = "`caller` takes a `Caller` or an `Option<Caller>`, not `{Self}`",
    note = "make one, as in `caller = Caller::new(user.id).plan(&user.plan)`"
)]
pub trait AsCaller {
    /// `None` is a guest.
    fn as_caller(&self) -> Option<&Caller>;
}

/// Borrows the value of the `caller` option.
pub fn as_caller(value: &impl AsCaller) -> Option<&Caller> {
    value.as_caller()
}

impl AsCaller for Caller {
    fn as_caller(&self) -> Option<&Caller> {
        Some(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: AsCaller> AsCaller for Option<T> {
    fn as_caller(&self) -> Option<&Caller> {
        self.as_ref()?.as_caller()
    }
}

macro_rules! through {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: AsCaller> AsCaller for $pointer {
            fn as_caller(&self) -> Option<&Caller> {
                T::as_caller(self)
            }
        }
    )*};
}
through!(&T, Arc<T>, Box<T>, Extension<T>);
