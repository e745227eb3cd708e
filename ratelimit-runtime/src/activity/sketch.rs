//! Finds the clients with the most requests in a fixed amount of memory.
//!
//! Clients are spread over Misra-Gries summaries. A newcomer to a full one takes a vote from all in it, and
//! gets the place of one that has none left. So whoever sends more than a fifth of a summary's
//! requests stays, which is about one in 1,300 of all. A count is never too high.

use super::{Answer, Counts, Sender};
use crate::digest::Digest;
use crate::identity::{Label, StoredClient};
use crate::limit::Limit;

const SUMMARIES: usize = 256;
const PLACES: usize = 4;

pub(super) struct Sketch(Box<[Summary]>);

#[derive(Default)]
struct Summary {
    ids: [Digest; PLACES],
    votes: [u32; PLACES],
    tallies: [Option<Tally>; PLACES],
}

#[derive(Clone)]
pub(super) struct Tally {
    pub(super) limit: Limit,
    pub(super) client: StoredClient,
    pub(super) label: Label,
    pub(super) counts: Counts,
}

impl Sketch {
    pub(super) fn new() -> Self {
        Self((0..SUMMARIES).map(|_| Summary::default()).collect())
    }

    pub(super) fn count(&mut self, limit: Limit, sender: Sender, answer: Answer) {
        let Sender { key, client, label } = sender;
        let Summary { ids, votes, tallies } = &mut self.0[key.stripe(SUMMARIES)];
        if let Some(place) = ids.iter().position(|&id| id == key.id)
            && let Some(tally) = &mut tallies[place]
        {
            votes[place] = votes[place].saturating_add(1);
            tally.counts.add_one(answer);
        } else if let Some(place) = votes.iter().position(|&votes| votes == 0) {
            ids[place] = key.id;
            votes[place] = 1;
            let tally = Tally { limit, client, label: label.clone(), counts: Counts::default() };
            tallies[place].insert(tally).counts.add_one(answer);
        } else {
            *votes = votes.map(|votes| votes - 1);
        }
    }

    /// Starts afresh, and gives what was counted, by the id of its counter.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = (Digest, Tally)> {
        self.0.iter_mut().flat_map(|summary| {
            let Summary { ids, tallies, .. } = std::mem::take(summary);
            ids.into_iter().zip(tallies).filter_map(|(id, tally)| Some((id, tally?)))
        })
    }
}
