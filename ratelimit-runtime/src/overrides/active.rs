//! Changes that need no deploy: overrides of limits, and blocks.
//!
//! They are JSON documents in the store. Each instance keeps a copy, which is all that
//! requests read, and edits the documents by compare-and-swap.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::{ArcSwap, Guard};
use serde::Serialize;

use super::blocks::ActiveBlocks;
use super::document::{Copies, Entries};

use super::{ActiveBlock, Blocked, Edit, Edited, Entry, Mode, StoredOverride, Version};
use crate::clock::Clock;
use crate::digest::Digest;
use crate::error::{Error, ErrorKind};
use crate::identity::StoredClient;
use crate::limit::{Limit, Names};
use crate::quantity::{Micros, Moment, Scale, Units};
use crate::store::{Documents, Exchange, ResilientStore, Revision};

/// Keeps the document small enough for Redis to hand over at once.
const MAX_OVERRIDES: usize = 1000;
const MAX_BLOCKS: usize = 2000;
const MAX_SWAPS: usize = 64;

/// An override that is in force. See [`RateLimiter::overrides`](crate::RateLimiter::overrides).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ActiveOverride {
    /// The limit's name.
    pub limit: String,
    /// The hash of the one client that it is for.
    pub client: Option<String>,
    /// That client in words, under [`name_clients`](crate::Builder::name_clients).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_name: Option<String>,
    /// The one plan that it is for.
    pub plan: Option<String>,
    /// The count in place of the declared one.
    pub count: Option<u64>,
    /// The factor on the count.
    pub scale: Option<f64>,
    /// The mode in place of the declared one.
    pub mode: Option<Mode>,
    /// The seconds that it has left, if it expires.
    pub expires_in: Option<u64>,
    /// Whether it came from this instance's builder rather than from the store.
    pub configured: bool,
    #[serde(skip)]
    pub(crate) version: Version,
}

/// A scale is never NaN.
impl Eq for ActiveOverride {}

/// What an override does to the count.
#[derive(Clone, Copy)]
pub(crate) enum Amount {
    Count(Units),
    Scale(Scale),
}

impl Amount {
    fn of(entry: &StoredOverride) -> Option<Self> {
        entry.count.map(|count| Self::Count(Units::new(count))).or(entry.scale.map(Self::Scale))
    }
}

/// What the overrides change for one request.
#[derive(Default)]
pub(crate) struct Change {
    pub(crate) amount: Option<Amount>,
    pub(crate) mode: Option<Mode>,
}

/// By limit and client: those for a plan first, and those from the store before configured ones.
type Active =
    HashMap<(Digest, Option<StoredClient>), Vec<ActiveEntry>, foldhash::fast::RandomState>;

struct ActiveEntry {
    entry: StoredOverride,
    is_configured: bool,
}

pub(crate) struct Overrides {
    clock: Clock,
    configured: Vec<StoredOverride>,
    copies: tokio::sync::Mutex<Copies>,
    active: ArcSwap<Active>,
    any: AtomicBool,
    blocks: ArcSwap<ActiveBlocks>,
    any_blocks: AtomicBool,
}

impl Overrides {
    /// Each configured entry comes with how long it lasts.
    pub(crate) fn new(configured: Vec<(StoredOverride, Option<Micros>)>) -> Self {
        let clock = Clock::new();
        let dated = |(entry, lasts): (StoredOverride, Option<Micros>)| StoredOverride {
            until: lasts.map(|l| clock.now() + l),
            ..entry
        };
        let configured = configured.into_iter().map(dated).collect();
        let overrides = Self {
            clock,
            configured,
            copies: <_>::default(),
            active: <_>::default(),
            any: false.into(),
            blocks: <_>::default(),
            any_blocks: false.into(),
        };
        overrides.activate(Entries::default(), Moment::default());
        overrides
    }

    /// The client's own override comes before its plan's, and that before the one for everyone.
    #[inline]
    pub(crate) fn find(
        &self,
        limit: Limit,
        client: Option<StoredClient>,
        plan: Option<&str>,
    ) -> Change {
        if self.any.load(Ordering::Relaxed) {
            self.search(limit, client, plan)
        } else {
            Change::default()
        }
    }

    fn search(&self, limit: Limit, client: Option<StoredClient>, plan: Option<&str>) -> Change {
        let (active, label) = (self.active.load(), limit.0.names().name_digest);
        let found = [client, None].into_iter().filter_map(|client| active.get(&(label, client)));
        let applies = |entry: &&StoredOverride| {
            let is_on = |name: &String| plan.is_some_and(|plan| plan.eq_ignore_ascii_case(name));
            entry.plan.as_ref().is_none_or(is_on)
                && entry.until.is_none_or(|until| until > self.clock.now())
        };
        let entries = found.flatten().map(|active| &active.entry).filter(applies);
        entries.fold(Change::default(), |change, entry| Change {
            amount: change.amount.or(Amount::of(entry)),
            mode: change.mode.or(entry.mode),
        })
    }

    pub(crate) fn list(&self) -> Vec<ActiveOverride> {
        let (active, now) = (self.active.load(), self.clock.now());
        let live = active.values().flatten().filter(|active| active.entry.is_live(now));
        let describe = |ActiveEntry { entry, is_configured }: &ActiveEntry| ActiveOverride {
            limit: entry.limit.clone(),
            client: entry.client.map(|client| client.0.into()),
            client_name: entry.client_name.clone(),
            version: entry.version,
            plan: entry.plan.clone(),
            count: entry.count,
            scale: entry.scale.map(|scale| scale.0),
            mode: entry.mode,
            expires_in: entry.until.map(|until| until.since(now).seconds_rounded_up()),
            configured: *is_configured,
        };
        let mut list: Vec<_> = live.map(describe).collect();
        list.sort_by_cached_key(|entry| {
            (entry.limit.clone(), entry.client.clone(), entry.plan.clone(), entry.configured)
        });
        list
    }

    /// Runs `test` against the blocks, if there are any. A failure counts only if none has expired,
    /// which spares all other requests a look at the clock.
    #[inline]
    pub(crate) fn check_blocks<E>(
        &self,
        mut test: impl FnMut(&ActiveBlocks) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.any_blocks.load(Ordering::Relaxed) {
            return Ok(());
        }
        let blocks = self.blocks.load();
        test(&blocks).or_else(|failure| match self.drop_expired(&blocks) {
            Some(current) => test(&current),
            None => Err(failure),
        })
    }

    /// `None` if none has expired.
    fn drop_expired(&self, blocks: &Guard<Arc<ActiveBlocks>>) -> Option<Arc<ActiveBlocks>> {
        let now = Some(self.clock.now()).filter(|&now| now >= blocks.valid_until)?;
        let current = Arc::new(ActiveBlocks::new(blocks.entries.iter().cloned(), now));
        self.blocks.compare_and_swap(blocks, Arc::clone(&current));
        Some(current)
    }

    pub(crate) fn list_blocks(&self, is_wanted: impl Fn(&Blocked) -> bool) -> Vec<ActiveBlock> {
        self.blocks.load().list(self.clock.now(), is_wanted)
    }

    /// Catches up with the store, and gives its time. What the store has lost is put back.
    pub(crate) async fn refresh(&self, store: &ResilientStore) -> Result<Moment, Error> {
        let mut copies = self.copies.lock().await;
        let now = self.exchange(store, &mut copies, None).await?;
        if !copies.need_restoring() {
            return Ok(now);
        }
        let documents = copies.restored(now);
        self.exchange(store, &mut copies, Some(documents)).await
    }

    pub(crate) async fn edit<E: Entry>(
        &self,
        store: &ResilientStore,
        edit: Edit<'_, E>,
    ) -> Result<Edited, Error> {
        let mut copies = self.copies.lock().await;
        let mut now = self.exchange(store, &mut copies, None).await?;
        let mut earlier = None;
        for _ in 0..MAX_SWAPS {
            let mut entries = copies.live_entries(now);
            let edited = edit.apply(&mut entries, now, earlier);
            if matches!(edited, Edited::Conflict(_) | Edited::Done(None, None)) {
                return Ok(edited);
            }
            if entries.blocks.len() > MAX_BLOCKS {
                return Err(Error::invalid(format!(
                    "there can be {MAX_BLOCKS} blocks at most; keep lasting ones in `deny_ranges` and `deny_callers`"
                )));
            }
            if entries.overrides.len() > MAX_OVERRIDES {
                return Err(Error::invalid(format!(
                    "there can be {MAX_OVERRIDES} overrides at most; keep per-client counts in a `quota`"
                )));
            }
            let documents = copies.edited(&entries, now);
            let ours = documents.each_ref().map(|document| Revision::of(document));
            now = self.exchange(store, &mut copies, Some(documents)).await?;
            if copies.revisions() == ours {
                return Ok(edited);
            }
            earlier = Some(edited);
        }
        Err(Error::new(
            ErrorKind::StoreUnavailable,
            "others keep changing the overrides; try again",
        ))
    }

    /// Gives the store's time.
    async fn exchange(
        &self,
        store: &ResilientStore,
        copies: &mut Copies,
        replacements: Option<Documents<Vec<u8>>>,
    ) -> Result<Moment, Error> {
        let snapshot =
            store.exchange(Exchange::Documents { known: copies.revisions(), replacements }).await?;
        for (copy, document) in copies.0.iter_mut().zip(&snapshot.values) {
            if let Some(document) = document {
                copy.read(document, snapshot.now);
            }
        }
        if snapshot.values.iter().any(Option::is_some) {
            self.activate(copies.live_entries(snapshot.now), snapshot.now);
            store.wakeups.send_to_all();
        }
        Ok(snapshot.now)
    }

    fn activate(&self, mut stored: Entries, store_now: Moment) {
        let now = self.clock.now();
        let of_overrides = stored.overrides.iter_mut().map(|entry| &mut entry.until);
        for until in
            of_overrides.chain(stored.blocks.iter_mut().map(|entry| &mut entry.until)).flatten()
        {
            *until = now + until.since(store_now);
        }
        let any_blocks = !stored.blocks.is_empty();
        self.blocks.store(Arc::new(ActiveBlocks::new(stored.blocks, now)));
        self.any_blocks.store(any_blocks, Ordering::Relaxed);

        let stored = stored.overrides.into_iter().map(|entry| (entry, false));
        // The last that the configuration lists for a subject comes first.
        let configured = self.configured.iter().rev().map(|entry| (entry.clone(), true));
        let mut active = Active::default();
        for (entry, is_configured) in stored.chain(configured) {
            let entries = active.entry((Names::digest_of(&entry.limit), entry.client)).or_default();
            entries.push(ActiveEntry { entry, is_configured });
            entries.sort_by_key(|active| active.entry.plan.is_none());
        }
        let any = !active.is_empty();
        self.active.store(Arc::new(active));
        self.any.store(any, Ordering::Relaxed);
    }
}
