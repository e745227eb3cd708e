//! The name of a counter.

use crate::digest::Digest;

/// Names one client's counter in one budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CounterKey {
    pub(crate) id: Digest,
    /// Depends on the client alone, so that a client's counters share a Cluster slot.
    pub(crate) tag: Tag,
    pub(crate) budget: BudgetTag,
    /// The budget's name, if it was given one, for people who look into Redis.
    pub(crate) name: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Tag(pub(crate) [u8; 2]);

/// Tells budgets apart, so that each gets its share of a table in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct BudgetTag([u8; 4]);

#[cfg(feature = "redis")]
impl Tag {
    #[cfg(feature = "cluster")]
    pub(crate) const COUNT: usize = 1 << 16;

    pub(crate) fn index(self) -> usize {
        u16::from_be_bytes(self.0).into()
    }

    pub(crate) fn from_index(index: usize) -> Self {
        let [.., first, second] = index.to_be_bytes();
        Self([first, second])
    }
}

impl CounterKey {
    #[inline]
    pub(crate) fn new(budget: Digest, name: Option<&'static str>, client: Digest) -> Self {
        let [first, second, ..] = client.bytes();
        let [.., a, b, c, d] = budget.bytes();
        Self {
            id: budget ^ client,
            tag: Tag([first, second]),
            budget: BudgetTag([a, b, c, d]),
            name,
        }
    }

    /// Six bytes of the client's hash, which all its counters share.
    pub(crate) fn client(&self) -> (Tag, u32) {
        let [.., a, b, c, d] = self.id.bytes();
        (self.tag, u32::from_be_bytes([a, b, c, d]) ^ u32::from_be_bytes(self.budget.0))
    }

    /// Spreads counters evenly over up to 65,536 things that they share.
    pub(crate) fn stripe(&self, stripes: usize) -> usize {
        let [.., high, low] = self.id.bytes();
        usize::from(u16::from_be_bytes([high, low])) % stripes
    }
}

impl std::hash::Hash for CounterKey {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
