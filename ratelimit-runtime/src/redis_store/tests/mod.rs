//! Tests on an injected clock. The Lua and the Rust twins go through random histories, worked cases
//! and the stored format.

mod cases;
mod format;
mod model;
mod periods;
mod property;
mod twins;

use crate::algorithm::{Ban, CounterKey};
use crate::digest::Digest;
use crate::quantity::{Micros, Moment};

const START: Moment = Moment(1_800_000_000_123_456);

fn ban(steps: &[Micros]) -> Ban {
    if steps.is_empty() {
        Ban::NONE
    } else {
        Ban::new(Box::leak(Box::new(&*steps.to_vec().leak())))
    }
}

fn seeds() -> u64 {
    std::env::var("PROPERTY_SEEDS").map_or(24, |seeds| seeds.parse().unwrap())
}

fn key(client: &str) -> CounterKey {
    CounterKey::new(Digest::default(), None, Digest::default().then("test", client.as_bytes()))
}
