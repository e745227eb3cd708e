//! What an instance tells the others of its last few minutes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Answer, Counts, Histogram};
use crate::digest::Digest;
use crate::identity::{Label, StoredClient};

/// How many clients each list has at most.
pub(super) const TOP: usize = 50;
const MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Report {
    /// By name.
    pub(crate) limits: BTreeMap<String, Traffic>,
    pub(super) clients: Vec<ReportedClient>,
}

/// Of one limit.
#[derive(Default)]
pub(crate) struct Traffic {
    /// Each step of the chart, by its number since 1970.
    pub(crate) steps: BTreeMap<u64, Counts>,
    pub(crate) usage: Histogram,
}

/// This is part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ReportedClient {
    pub(super) limit: String,
    pub(super) counter: Digest,
    pub(super) client: StoredClient,
    pub(super) label: Label,
    requests: u64,
    refused: u64,
    #[serde(default)]
    shadow_refused: u64,
    #[serde(default)]
    blocked: u64,
}

/// This is part of the stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredReport {
    /// For each limit and step: the allowed and the refused requests.
    traffic: BTreeMap<String, BTreeMap<u64, [u64; 2]>>,
    /// The same for shadow refusals and blocked requests.
    more_traffic: BTreeMap<String, BTreeMap<u64, [u64; 2]>>,
    usage: BTreeMap<String, Histogram>,
    clients: Vec<ReportedClient>,
}

impl ReportedClient {
    pub(super) fn new(limit: &str, counter: Digest, client: StoredClient, label: Label) -> Self {
        let limit = limit.to_owned();
        Self {
            limit,
            counter,
            client,
            label,
            requests: 0,
            refused: 0,
            shadow_refused: 0,
            blocked: 0,
        }
    }

    pub(super) fn counts(&self) -> Counts {
        let mut counts = Counts([0, self.refused, self.shadow_refused, self.blocked]);
        counts.0[Answer::Allowed as usize] = self.requests.saturating_sub(counts.total());
        counts
    }

    pub(super) fn add(&mut self, mut counts: Counts) {
        counts += self.counts();
        [_, self.refused, self.shadow_refused, self.blocked] = counts.0;
        self.requests = counts.total();
    }
}

impl Report {
    /// Adds another instance's figures.
    pub(super) fn merge(&mut self, other: Self) {
        for (limit, Traffic { steps, usage }) in other.limits {
            let ours = self.limits.entry(limit).or_default();
            ours.usage += usage;
            for (step, counts) in steps {
                *ours.steps.entry(step).or_default() += counts;
            }
        }
        for row in other.clients {
            match self.clients.iter_mut().find(|ours| ours.counter == row.counter) {
                Some(ours) => ours.add(row.counts()),
                None => self.clients.push(row),
            }
        }
    }

    /// The instance's id, and then JSON. Where that is too long, the least busy are left out.
    pub(super) fn encode(mut self, instance: Digest) -> Vec<u8> {
        self.clients.sort_by_key(|row| Reverse((row.refused, row.requests)));
        let mut limits: Vec<_> = self.limits.iter().collect();
        limits.sort_by_cached_key(|(_, traffic)| {
            Reverse(traffic.steps.values().map(|counts| counts.total()).sum::<u64>())
        });
        loop {
            let json = serde_json::to_vec(&StoredReport::new(&limits, &self.clients));
            let bytes = [&instance.bytes()[..], &json.unwrap_or_default()].concat();
            if bytes.len() <= MAX_BYTES {
                return bytes;
            }
            limits.truncate(limits.len() * 3 / 4);
            self.clients.truncate(self.clients.len() * 7 / 8);
        }
    }

    /// The instance's id and its report. `None` for foreign data.
    pub(super) fn decode(bytes: &[u8]) -> Option<([u8; 16], Self)> {
        let (instance, json) = bytes.split_first_chunk()?;
        let StoredReport { traffic, more_traffic, usage, clients } =
            serde_json::from_slice(json).ok()?;
        let mut limits = BTreeMap::<String, Traffic>::new();
        for (half, stored) in [traffic, more_traffic].into_iter().enumerate() {
            for (limit, steps) in stored {
                let ours = &mut limits.entry(limit).or_default().steps;
                for (step, pair) in steps {
                    ours.entry(step).or_default().0.as_chunks_mut().0[half] = pair;
                }
            }
        }
        for (limit, usage) in usage {
            limits.entry(limit).or_default().usage = usage;
        }
        Some((*instance, Self { limits, clients }))
    }
}

impl StoredReport {
    fn new(limits: &[(&String, &Traffic)], clients: &[ReportedClient]) -> Self {
        let mut stored = Self { clients: clients.to_vec(), ..Self::default() };
        for &(limit, traffic) in limits {
            for (&step, counts) in &traffic.steps {
                let halves = [&mut stored.traffic, &mut stored.more_traffic];
                for (half, &pair) in halves.into_iter().zip(counts.0.as_chunks().0) {
                    if pair != [0, 0] {
                        half.entry(limit.clone()).or_default().insert(step, pair);
                    }
                }
            }
            stored.usage.insert(limit.clone(), traffic.usage);
        }
        stored
    }
}
