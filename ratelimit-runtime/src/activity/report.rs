//! What an instance tells the others of its last few minutes. This is part of the stored format.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::identity::{Label, StoredClient};

/// How many clients each list has at most.
pub(super) const TOP: usize = 50;
const MAX_BYTES: usize = 64 << 10;

/// For each limit, and each step of the chart by its number since 1970: allowed and refused requests.
pub(crate) type Traffic = BTreeMap<String, BTreeMap<u64, [u64; 2]>>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) traffic: Traffic,
    pub(super) clients: Vec<ReportedClient>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ReportedClient {
    pub(super) limit: String,
    pub(super) counter: Digest,
    pub(super) client: StoredClient,
    pub(super) label: Label,
    pub(super) requests: u64,
    pub(super) refused: u64,
}

impl Report {
    /// Adds another instance's figures.
    pub(super) fn merge(&mut self, other: Self) {
        for (limit, steps) in other.traffic {
            let ours = self.traffic.entry(limit).or_default();
            for (step, [allowed, refused]) in steps {
                let sums = ours.entry(step).or_default();
                *sums = [sums[0].saturating_add(allowed), sums[1].saturating_add(refused)];
            }
        }
        for row in other.clients {
            match self.clients.iter_mut().find(|ours| ours.counter == row.counter) {
                Some(ours) => {
                    ours.requests = ours.requests.saturating_add(row.requests);
                    ours.refused = ours.refused.saturating_add(row.refused);
                }
                None => self.clients.push(row),
            }
        }
    }

    /// The instance's id, and then JSON. Where that is too long, the least busy are left out.
    pub(super) fn encode(mut self, instance: Digest) -> Vec<u8> {
        self.clients.sort_by_key(|row| Reverse((row.refused, row.requests)));
        loop {
            let bytes =
                [&instance.bytes()[..], &serde_json::to_vec(&self).unwrap_or_default()].concat();
            if bytes.len() <= MAX_BYTES {
                return bytes;
            }
            let total = |steps: &BTreeMap<u64, [u64; 2]>| steps.values().flatten().sum::<u64>();
            let mut limits: Vec<_> = std::mem::take(&mut self.traffic).into_iter().collect();
            limits.sort_by_key(|(_, steps)| Reverse(total(steps)));
            limits.truncate(limits.len() * 3 / 4);
            self.traffic = limits.into_iter().collect();
            self.clients.truncate(self.clients.len() * 7 / 8);
        }
    }

    /// The instance's id and its report. `None` for foreign data.
    pub(super) fn decode(bytes: &[u8]) -> Option<([u8; 16], Self)> {
        let (instance, json) = bytes.split_first_chunk()?;
        Some((*instance, serde_json::from_slice(json).ok()?))
    }
}
