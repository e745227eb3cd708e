//! What a caller may use.

use crate::limit::{Limit, Quota};

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Entitlements {
    pub(crate) plan: Option<String>,
    /// By the name of their limit, one for each at most.
    pub(crate) quotas: Vec<(String, Quota)>,
}

impl Entitlements {
    #[inline]
    pub(crate) fn quota(&self, limit: Limit) -> Option<&Quota> {
        self.quotas.iter().find(|(name, _)| name == limit.name()).map(|(_, quota)| quota)
    }

    /// Roughly, with its names.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + 64 + self.quotas.capacity() * (size_of::<(String, Quota)>() + 32)
    }
}
