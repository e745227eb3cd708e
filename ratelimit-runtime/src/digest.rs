//! The hash that stands in for a client or a budget wherever one is stored.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::BitXor;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The first 128 bits of a SHA-256. The default is the start of every chain.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Digest([u64; 2]);

impl Digest {
    pub(crate) const ONE: Self = Self([0, 1]);

    /// Extends the chain by one value. Only the value has no stated length, and it comes last,
    /// so different chains never hash the same bytes.
    #[must_use]
    #[inline]
    pub(crate) fn then(self, label: &str, value: &[u8]) -> Self {
        let mut hash = Sha256::new();
        hash.update(self.bytes());
        hash.update(label);
        hash.update([0xff]); // Ends the label: it occurs in no UTF-8 text.
        hash.update(value);
        let hash = hash.finalize();
        let words = hash.as_chunks().0;
        Self([u64::from_be_bytes(words[0]), u64::from_be_bytes(words[1])])
    }

    pub(crate) fn bytes(self) -> [u8; 16] {
        self.number().to_be_bytes()
    }

    fn number(self) -> u128 {
        u128::from(self.0[0]) << 64 | u128::from(self.0[1])
    }
}

impl BitXor for Digest {
    type Output = Self;

    fn bitxor(self, other: Self) -> Self {
        Self([self.0[0] ^ other.0[0], self.0[1] ^ other.0[1]])
    }
}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(self.number());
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
        let (high, low) = hex.split_at_checked(16).unwrap_or_default();
        Ok(Self([u64::from_str_radix(high, 16)?, u64::from_str_radix(low, 16)?]))
    }
}
