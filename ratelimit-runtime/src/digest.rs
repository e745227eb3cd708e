//! The hash that stands in for a client or a budget wherever one is stored.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::BitXor;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The first 128 bits of a SHA-256. The default is the start of every chain.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Digest([u8; 16]);

impl Digest {
    /// Extends the chain by one value. Only the value has no stated length, and it comes last,
    /// so different chains never hash the same bytes.
    #[must_use]
    pub(crate) fn then(self, label: &str, value: &[u8]) -> Self {
        let hash = Sha256::new()
            .chain_update(self.0)
            .chain_update(label)
            .chain_update([0xff]) // Ends the label: it occurs in no UTF-8 text.
            .chain_update(value)
            .finalize();
        let mut first = [0; 16];
        first.copy_from_slice(&hash[..16]);
        Self(first)
    }

    pub(crate) fn bytes(self) -> [u8; 16] {
        self.0
    }

    fn number(self) -> u128 {
        u128::from_be_bytes(self.0)
    }
}

impl BitXor for Digest {
    type Output = Self;

    fn bitxor(self, other: Self) -> Self {
        Self((self.number() ^ other.number()).to_be_bytes())
    }
}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_ne_bytes(self.0));
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.number())
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        format!("{digest:?}")
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&hex, 16).map(|number| Self(number.to_be_bytes()))
    }
}
