//! The rules for a limit's name and numbers.

use std::ops::RangeInclusive;

/// The largest count, burst or cost.
pub const MAX_COUNT: u64 = 1_000_000_000_000;
/// The largest count of a `concurrent` limit.
pub const MAX_IN_FLIGHT: u64 = 10_000;

/// The mistake of a `burst` on any other algorithm.
pub const ONLY_A_BUCKET_BURSTS: &str =
    "only a token bucket has a `burst`; add `algo = \"token_bucket\"`, or remove it";

/// A name goes into Redis keys, headers and metric labels without escaping.
pub fn name(written: &str) -> Result<String, String> {
    let plain = written.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/".contains(c));
    if plain && (1..=64).contains(&written.len()) {
        Ok(written.to_owned())
    } else {
        Err("a name is 1 to 64 ASCII letters, digits and `-_.:/`, as in `\"sign-up\"`".to_owned())
    }
}

/// Checks a number, which is `None` if what was written is no whole number.
pub fn number(what: &str, number: Option<u64>, range: RangeInclusive<u64>) -> Result<u64, String> {
    number.filter(|number| range.contains(number)).ok_or_else(|| {
        let (least, most) = range.into_inner();
        let most = if most == MAX_COUNT { "10^12".to_owned() } else { most.to_string() };
        format!("{what} must be a whole number from {least} to {most}")
    })
}
