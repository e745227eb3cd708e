//! What a caller may use.

use smallvec::SmallVec;

use crate::limit::{Limit, Quota};

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Entitlements {
    pub(crate) plan: Option<String>,
    /// By the name of their limit, one for each at most.
    pub(crate) quotas: Vec<(LimitName, Quota)>,
}

/// A short one lies beside its quota, which spares each request a cache miss.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct LimitName(SmallVec<[u8; 24]>);

impl LimitName {
    pub(super) fn new(name: &str) -> Self {
        Self(name.trim().as_bytes().into())
    }

    #[inline]
    pub(crate) fn is_of(&self, limit: Limit) -> bool {
        *self.0 == *limit.name().as_bytes()
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl Entitlements {
    #[inline]
    pub(crate) fn quota(&self, limit: Limit) -> Option<&Quota> {
        self.quotas.iter().find(|(name, _)| name.is_of(limit)).map(|(_, quota)| quota)
    }

    /// Roughly, with its names.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + 64 + self.quotas.capacity() * (size_of::<(LimitName, Quota)>() + 32)
    }
}
