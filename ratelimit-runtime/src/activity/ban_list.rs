//! The fleet's newest bans, with the names of their clients. This is part of the stored format.
//!
//! The list is kept in a few pages of bounded size, which instances edit by compare-and-swap. It only says
//! where to look: whether a client is still banned is for its counter to say.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Sender;
use crate::digest::Digest;
use crate::identity::{KeySecret, Label, Part, StoredClient};
use crate::limit::Limit;
use crate::quantity::{Micros, Moment};
use crate::store::{BAN_PAGES, Exchange, Fault, PageSwap, ResilientStore, Revision};

const BANS_IN_A_PAGE: usize = 32;
/// In one turn. Under a flood of bans, other instances may keep getting in first.
const MAX_SWAPS: usize = 4;
/// An instance knows the store's time only to within a few seconds.
const SLACK: Micros = Micros(10 * Micros::SECOND.0);

#[derive(Default)]
pub(crate) struct BanList {
    /// The bans that this instance has yet to add, by the number of their page.
    unwritten: Mutex<BTreeMap<u8, Page>>,
    /// A reader must wait for the bans that are on their way.
    writing: tokio::sync::Mutex<()>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ListedBan {
    pub(crate) limit: String,
    pub(crate) client: StoredClient,
    pub(crate) label: Label,
    /// The hash of each value that the label hides.
    pub(crate) hidden: Vec<StoredClient>,
    began: Moment,
    ends: Moment,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Page {
    /// Newest first.
    bans: Vec<ListedBan>,
    /// When the last ban ends that was left out for lack of room.
    cut_until: Moment,
}

impl BanList {
    /// Takes note of a ban that has just begun.
    pub(crate) fn note(
        &self,
        limit: Limit,
        sender: Sender,
        length: Micros,
        secret: KeySecret,
        now: Moment,
    ) {
        let hash = |part: &Part| match part {
            Part::Hidden(value) => Some(secret.conceal(*value)),
            _ => None,
        };
        let ban = ListedBan {
            limit: limit.name().to_owned(),
            client: sender.client,
            label: sender.label.clone(),
            hidden: sender.label.0.iter().filter_map(hash).collect(),
            began: now,
            ends: now + length + SLACK,
        };
        let [.., number] = sender.key.id.bytes();
        let page = Page { bans: vec![ban], ..Page::default() };
        self.unwritten.lock().entry(number % BAN_PAGES).or_default().merge(page, now);
    }

    /// Adds this instance's new bans to the store's list. It keeps those that it could not add.
    pub(crate) async fn write(&self, store: &ResilientStore) -> Result<(), Fault> {
        let _writing = self.writing.lock().await;
        // Most pages are empty, so the first swap assumes that.
        let mut stored = BTreeMap::<u8, Vec<u8>>::new();
        for _ in 0..MAX_SWAPS {
            let (unwritten, now) = (self.unwritten.lock().clone(), store.now());
            if unwritten.is_empty() {
                break;
            }
            let swap = |(&number, ours): (&u8, &Page)| {
                let known = stored.get(&number).map_or(&[][..], Vec::as_slice);
                let mut page = Page::decode(known);
                page.merge(ours.clone(), now);
                let lasts = page.ends().since(now).max(Micros::SECOND);
                PageSwap { number, known: Revision::of(known), page: page.encode(), lasts }
            };
            let swaps = unwritten.iter().map(swap).collect();
            let answers = store.exchange(Exchange::SwapBans(swaps)).await?.values;
            for ((number, written), answer) in unwritten.into_iter().zip(answers) {
                match answer {
                    Some(current) => drop(stored.insert(number, current)),
                    None => self.forget(number, &written),
                }
            }
        }
        Ok(())
    }

    /// A page that has gained bans meanwhile is written again.
    fn forget(&self, number: u8, written: &Page) {
        let mut unwritten = self.unwritten.lock();
        if unwritten.get(&number) == Some(written) {
            unwritten.remove(&number);
        }
    }

    /// The bans that may still be in force, newest first, and whether any such has been left out.
    pub(crate) async fn read(
        &self,
        store: &ResilientStore,
    ) -> Result<(Vec<ListedBan>, bool), Fault> {
        self.write(store).await?;
        let (stored, now) = (store.exchange(Exchange::ReadBans).await?.values, store.now());
        let pages: Vec<Page> = stored.iter().flatten().map(|bytes| Page::decode(bytes)).collect();
        let is_cut_short = pages.iter().any(|page| page.cut_until > now + SLACK);
        let mut bans: Vec<_> = pages.into_iter().flat_map(|page| page.bans).collect();
        bans.retain(|ban| ban.ends > now);
        bans.sort_by_key(|ban| Reverse(ban.began));
        Ok((bans, is_cut_short))
    }
}

impl Page {
    fn merge(&mut self, other: Self, now: Moment) {
        let mut all = std::mem::take(&mut self.bans);
        all.splice(..0, other.bans);
        all.sort_by_key(|ban| Reverse(ban.began));
        self.cut_until = self.cut_until.max(other.cut_until);
        for ban in all.into_iter().filter(|ban| ban.ends > now) {
            if self.bans.iter().any(|newer| newer.client == ban.client && newer.limit == ban.limit)
            {
                continue;
            }
            if self.bans.len() < BANS_IN_A_PAGE {
                self.bans.push(ban);
            } else {
                self.cut_until = self.cut_until.max(ban.ends);
            }
        }
    }

    fn ends(&self) -> Moment {
        self.bans.iter().map(|ban| ban.ends).fold(self.cut_until, Moment::max)
    }

    /// A revision, and then JSON.
    fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).unwrap_or_default();
        [String::from(Digest::default().then("bans", &json)).into_bytes(), json].concat()
    }

    /// Foreign data is an empty page.
    fn decode(bytes: &[u8]) -> Self {
        serde_json::from_slice(bytes.get(Revision::LENGTH..).unwrap_or_default())
            .unwrap_or_default()
    }
}
