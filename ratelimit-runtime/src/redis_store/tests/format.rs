//! Values in format 1. They are in users' Redis servers: if this fails, the format needs a new
//! version and a migration, and these bytes must still open. `tests/redis/format.rs` has the keys.

use smallvec::smallvec;

use super::twins::Twins;
use super::{START, key};
use crate::algorithm::{Action, Algorithm, Op, Terms, Verdict};
use crate::quantity::{Micros, Units};

const SECOND: u64 = Micros::SECOND.0;

/// The value that commit 9b3fc06 wrote after charges of 2 and 3 units ten seconds apart, under 5 a minute, and the wait
/// for one more unit a second later. The last has a ban, and two units await their outcome.
const FIXTURES: [(Algorithm, bool, &str, u64); 4] = [
    (
        Algorithm::Sliding,
        false,
        "a1 050000000000 40e92d2c176506 c07fc62c176506 0300000000 40e92d2c176506 0200000000",
        49,
    ),
    (Algorithm::Fixed, false, "a1 050000000000 40e92d2c176506 40e92d2c176506 0500000000", 49),
    (Algorithm::TokenBucket, false, "a2 050000000000 80f0fa020000 c0f83229176506 0500000000", 1),
    (
        Algorithm::Sliding,
        true,
        "a3 0024e75e176506 020000000000 c07fc62c176506 \
         a1 050000000000 40e92d2c176506 c07fc62c176506 0300000000 40e92d2c176506 0200000000",
        900,
    ),
];

fn charge(algorithm: Algorithm, banning: bool) -> Op {
    let ban = super::ban(if banning { &[Micros(900 * SECOND)] } else { &[] });
    let usual = Terms::sliding(Units(5), Micros(60 * SECOND));
    let terms = Terms { algorithm, ban, hold: banning, ..usual };
    Op { key: key("fixture"), terms, action: Action::Charge }
}

fn bytes(hex: &str) -> Vec<u8> {
    let digits: String = hex.split_whitespace().collect();
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

#[test]
fn format_1_is_what_is_written_and_opens_whole() {
    for (algorithm, banning, hex, wait) in FIXTURES {
        let (mut twins, op) = (Twins::start(), charge(algorithm, banning));
        let later = START + Micros(11 * SECOND);
        let first = twins.one(op.costing(Units(2)), START).taken;
        let second = twins.one(op.costing(Units(3)), START + Micros(10 * SECOND)).taken;
        if banning {
            twins.one(op.doing(Action::Keep(first)).costing(Units(2)), later);
            twins.one(op.doing(Action::Keep(second)), later);
            twins.one(op.costing(Units(3)), later);
        }
        let name = twins.counters().remove(0);
        assert_eq!(twins.value(&name), bytes(hex), "{algorithm} is written differently");

        twins.redis.run(&["FLUSHALL"]);
        twins.set(&name, &bytes(hex));
        let reading = twins.run_lua(&[smallvec![op]], later)[0];
        assert_eq!(
            (reading.used, reading.verdict),
            (Units(5), Verdict::Wait(Micros(wait * SECOND)))
        );
    }
}
