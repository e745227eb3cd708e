//! Whether a limit is enforced. This is part of the stored format.

use serde::{Deserialize, Serialize};

use crate::limit::Limit;

/// What a limit does with a request that is over it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Refuse it.
    Enforce,
    /// Report it, and let it through.
    Shadow,
    /// Do not even count.
    Off,
}

impl Mode {
    pub(crate) fn declared(limit: Limit) -> Self {
        if limit.0.declared.shadow { Self::Shadow } else { Self::Enforce }
    }
}
