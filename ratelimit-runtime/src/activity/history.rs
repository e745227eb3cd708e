//! The last few minutes of one instance's requests.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::counts::Latest;
use super::report::{ReportedClient, TOP};
use super::sketch::Tally;
use super::{Answer, Counts, Histogram, Report};
use crate::digest::Digest;
use crate::quantity::{Micros, Moment};

/// A multiple of the publishing interval, so that each step of the chart gets as many turns.
pub(crate) const STEP: Micros = Micros(4 * Micros::SECOND.0);
pub(crate) const STEPS: u64 = 30;
pub(super) const MINUTE: u64 = 60 * Micros::SECOND.0;
/// The top clients and the usage cover so many minutes, the current one among them.
const MINUTES: u64 = 5;
/// For each minute and each list.
const CLIENTS_KEPT: usize = 512;

/// Steps and minutes go by their number since 1970, and limits by their name.
#[derive(Default)]
pub(super) struct History {
    steps: BTreeMap<(u64, &'static str), Counts>,
    minutes: BTreeMap<u64, Minute>,
}

#[derive(Default)]
struct Minute {
    usage: HashMap<&'static str, Histogram>,
    /// What each sketch found.
    clients: [Tallies; 2],
}

/// By the id of their counter.
type Tallies = HashMap<Digest, Tally>;

impl History {
    pub(super) fn add(&mut self, latest: &mut Latest, now: Moment) {
        let minute = self.minutes.entry(now.0 / MINUTE).or_default();
        for (_, (limit, counts, usage)) in latest.limits.drain() {
            *self.steps.entry((now.0 / STEP.0, limit.name())).or_default() += counts;
            *minute.usage.entry(limit.name()).or_default() += usage;
        }
        for (sketch, tallies) in latest.sketches.iter_mut().flatten().zip(&mut minute.clients) {
            for (id, tally) in sketch.drain() {
                add(tallies, id, &tally);
            }
        }
    }

    /// Forgets what is too old, and the clients with the fewest requests.
    pub(super) fn trim(&mut self, now: Moment) {
        self.steps.retain(|&(step, _), _| step + STEPS > now.0 / STEP.0);
        self.minutes.retain(|&minute, _| minute + MINUTES > now.0 / MINUTE);
        let lists = self.minutes.values_mut().flat_map(|minute| &mut minute.clients);
        for tallies in lists.filter(|tallies| tallies.len() > CLIENTS_KEPT) {
            let kept = highest(tallies, CLIENTS_KEPT, Counts::total);
            tallies.retain(|id, _| kept.contains(id));
            tallies.shrink_to_fit();
        }
    }

    pub(super) fn report(&self) -> Report {
        let mut report = Report { clients: self.top_clients(), ..Report::default() };
        for (&(step, limit), &counts) in &self.steps {
            report.limits.entry(limit.to_owned()).or_default().steps.insert(step, counts);
        }
        for (&limit, &usage) in self.minutes.values().flat_map(|minute| &minute.usage) {
            report.limits.entry(limit.to_owned()).or_default().usage += usage;
        }
        report
    }

    fn top_clients(&self) -> Vec<ReportedClient> {
        let [requests, stopped] = [0, 1].map(|list| {
            let mut sums = Tallies::default();
            for (id, tally) in self.minutes.values().flat_map(|minute| &minute.clients[list]) {
                add(&mut sums, *id, tally);
            }
            sums
        });
        let row = |counter: Digest| {
            let found = [&requests, &stopped].map(|tallies| tallies.get(&counter));
            let Tally { limit, client, label, .. } = found[0].or(found[1])?.clone();
            // Neither sketch ever counts too much.
            let [first, second] = found.map(|tally| tally.map_or([0; 4], |tally| tally.counts.0));
            let mut row = ReportedClient::new(limit.name(), counter, client, label);
            row.add(Counts(std::array::from_fn(|answer| first[answer].max(second[answer]))));
            Some(row)
        };
        let mut top = highest(&requests, TOP, Counts::total);
        top.extend(highest(&stopped, TOP, Counts::total));
        top.extend(highest(&stopped, TOP, |counts| counts[Answer::Refused]));
        top.into_iter().filter_map(row).collect()
    }
}

fn add(tallies: &mut Tallies, id: Digest, more: &Tally) {
    tallies
        .entry(id)
        .and_modify(|tally| tally.counts += more.counts)
        .or_insert_with(|| more.clone());
}

fn highest(tallies: &Tallies, how_many: usize, count: fn(Counts) -> u64) -> BTreeSet<Digest> {
    let mut counts: Vec<_> =
        tallies.iter().map(|(&id, tally)| (Reverse(count(tally.counts)), id)).collect();
    counts.sort_unstable();
    counts.into_iter().take(how_many).map(|(_, id)| id).collect()
}
