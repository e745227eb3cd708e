//! Live blocks, as an app states them.

use std::fmt::{self, Display};
use std::time::Duration;

use super::RateLimiter;
use crate::activity::TopClient;
use crate::error::Error;
use crate::identity::{Part, range};
use crate::overrides::{ActiveBlock, Blocked, Edit, Edited, Expected, StoredBlock, Version};

const MAX_ID_BYTES: usize = 256;
const MAX_NOTE_CHARACTERS: usize = 256;

/// Clients that are to get a 403 on every limited route, even if they are on the allowlist. Direct
/// calls are not affected.
///
/// ```
/// # use std::time::Duration;
/// # use ratelimit_runtime::Block;
/// let scraper = Block::range("203.0.113.0/24").expires_in(Duration::from_secs(3600));
/// let unpaid = Block::tenant("acme").note("Until the invoice is settled");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Block {
    blocked: Result<Blocked, Error>,
    note: Option<String>,
    expires_in: Option<Duration>,
}

impl Block {
    /// An address, or a range like `203.0.113.0/24`.
    pub fn range(written: impl Display) -> Self {
        let range = range(written.to_string().trim()).map(|range| Blocked::Range(range.trunc()));
        Self::of(range.ok_or_else(|| {
            Error::invalid("a block needs an address, or a range like \"203.0.113.0/24\"")
        }))
    }

    /// The [`Caller`](crate::Caller) with this id.
    pub fn caller(id: impl Display) -> Self {
        Self::of(checked_id(id).map(Blocked::Caller))
    }

    /// All callers of this tenant.
    pub fn tenant(id: impl Display) -> Self {
        Self::of(checked_id(id).map(Blocked::Tenant))
    }

    /// A top client's caller, or else its address, or else its tenant. A client that has none of those
    /// is blocked wherever its own limit applies.
    pub fn client(client: &TopClient) -> Self {
        Self::of(client.block().ok_or_else(|| {
            Error::invalid("that client is everyone; override the limit's count instead")
        }))
    }

    /// Ends by itself after this long.
    pub fn expires_in(self, duration: Duration) -> Self {
        Self { expires_in: Some(duration), ..self }
    }

    /// Says why, for other operators. It has 256 characters at most, and the client never sees it.
    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    fn of(blocked: Result<Blocked, Error>) -> Self {
        Self { blocked, note: None, expires_in: None }
    }

    /// By the `kind` and `value` of an [`ActiveBlock`].
    pub(crate) fn listed(kind: &str, value: &str) -> Self {
        match kind {
            "range" => Self::range(value),
            "caller" => Self::caller(value),
            "tenant" => Self::tenant(value),
            _ => {
                let counter = value.to_owned().try_into().ok().filter(|_| kind == "counter");
                let mistake =
                    || Error::invalid("a block's `kind` is `range`, `caller` or `tenant`");
                Self::of(counter.map(Blocked::Counter).ok_or_else(mistake))
            }
        }
    }
}

/// The same block, to be lifted or renewed.
impl From<&ActiveBlock> for Block {
    fn from(active: &ActiveBlock) -> Self {
        Self { note: active.note.clone(), ..Self::listed(active.kind, &active.value) }
    }
}

fn checked_id(id: impl Display) -> Result<String, Error> {
    let id = id.to_string().trim().to_owned();
    let is_valid = (1..=MAX_ID_BYTES).contains(&id.len());
    is_valid
        .then_some(id)
        .ok_or_else(|| Error::invalid(format!("a blocked id has 1 to {MAX_ID_BYTES} bytes")))
}

/// Leaves out whom it blocks.
impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Block").field("expires_in", &self.expires_in).finish_non_exhaustive()
    }
}

impl RateLimiter {
    /// Stores a block, in place of any of the same clients. It applies here at once and on other
    /// instances within 2 s, and outlasts restarts and outages. The range or id is stored as it is.
    ///
    /// # Errors
    ///
    /// If the block is malformed, its id is an address or an API key, there are 2,000 already, or the store cannot be
    /// reached.
    pub async fn block(&self, block: Block) -> Result<(), Error> {
        self.block_if(block, Expected::Anything).await.map(drop)
    }

    pub(crate) async fn block_if(&self, block: Block, expected: Expected) -> Result<Edited, Error> {
        let Block { blocked, note, expires_in } = block;
        if note.as_ref().is_some_and(|note| note.chars().count() > MAX_NOTE_CHARACTERS) {
            return Err(Error::invalid(format!(
                "a block's note has {MAX_NOTE_CHARACTERS} characters at most"
            )));
        }
        if expires_in == Some(Duration::ZERO) {
            return Err(Error::invalid("the block would expire at once"));
        }
        let entry = StoredBlock { block: blocked?, note, until: None, version: Version::default() };
        let id = match &entry.block {
            Blocked::Caller(id) => Some(Part::Caller(id.as_str().into())),
            Blocked::Tenant(id) => Some(Part::Tenant(id.as_str().into())),
            Blocked::Range(_) | Blocked::Counter(_) => None,
        };
        self.0.identities.check_ids(id.as_slice()).await?;
        let is_replaced = &|old: &StoredBlock| old.block == entry.block;
        self.edit(Edit { is_replaced, new: Some((&entry, expires_in.map(Into::into))), expected })
            .await
    }

    /// Lifts the block of exactly these clients, and tells whether there was one.
    ///
    /// # Errors
    ///
    /// If the block is malformed, or the store cannot be reached.
    pub async fn unblock(&self, block: Block) -> Result<bool, Error> {
        self.unblock_if(block, Expected::Anything).await.map(Edited::has_replaced_one)
    }

    pub(crate) async fn unblock_if(
        &self,
        block: Block,
        expected: Expected,
    ) -> Result<Edited, Error> {
        let blocked = block.blocked?;
        self.edit(Edit {
            is_replaced: &|old: &StoredBlock| old.block == blocked,
            new: None,
            expected,
        })
        .await
    }

    /// The blocks that are in force on this instance, oldest first.
    #[must_use]
    pub fn blocks(&self) -> Vec<ActiveBlock> {
        let Some(engine) = &self.0.engine else { return Vec::new() };
        engine.poller.wake();
        engine.overrides.list_blocks(|_| true)
    }
}
