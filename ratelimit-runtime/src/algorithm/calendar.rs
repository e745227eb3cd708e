//! Where the hours, days, weeks and months of a time zone end.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ToSpan};
use ratelimit_syntax::Unit;

use crate::quantity::{Micros, Moment};

const HOUR: u64 = 60 * 60;
/// Enough for the seconds of a month.
const LENGTH_BITS: u32 = 24;

/// A kind of calendar period in one time zone. A week starts on Monday.
pub struct Calendar {
    unit: Unit,
    zone_name: &'static str,
    zone: OnceLock<TimeZone>,
    /// The last answer: the second when the period ends, and then how many seconds before that
    /// are known to be in it.
    last_answer: AtomicU64,
}

impl Calendar {
    /// The name must have passed `ratelimit_syntax::zone`.
    #[must_use]
    pub const fn new(unit: Unit, zone_name: &'static str) -> Self {
        Self { unit, zone_name, zone: OnceLock::new(), last_answer: AtomicU64::new(0) }
    }

    pub(crate) fn unit(&self) -> Unit {
        self.unit
    }

    pub(crate) fn zone_name(&self) -> &'static str {
        self.zone_name
    }

    /// When the period that holds `now` ends.
    pub(crate) fn end(&self, now: Moment) -> Moment {
        let second = now.0 / Micros::SECOND.0;
        let last_answer = self.last_answer.load(Ordering::Relaxed);
        let mut end = last_answer >> LENGTH_BITS;
        let known_from = end - last_answer % (1 << LENGTH_BITS);
        if !(known_from..end).contains(&second) {
            // The library fails only past the year 9999.
            end = self.look_up(second).unwrap_or(second + HOUR);
            self.last_answer.store(end << LENGTH_BITS | (end - second), Ordering::Relaxed);
        }
        Moment(end * Micros::SECOND.0)
    }

    fn look_up(&self, second: u64) -> Option<u64> {
        // The host's own database may lack the name, or differ between instances.
        let bundled = || TimeZoneDatabase::bundled().get(self.zone_name);
        let zone = self.zone.get_or_init(|| bundled().expect("the name is from this database"));
        let local = zone.to_datetime(Timestamp::from_second(second.try_into().ok()?).ok()?);
        let last_day = match self.unit {
            // Counted from now, since the hour on the clock can come twice.
            Unit::Hour => {
                let passed = i64::from(local.minute()) * 60 + i64::from(local.second());
                return Some(second + HOUR - passed.unsigned_abs());
            }
            Unit::Day => local.date(),
            Unit::Week => {
                let days_left = 6 - local.weekday().to_monday_zero_offset();
                local.date().checked_add(days_left.days()).ok()?
            }
            Unit::Month => local.date().last_of_month(),
        };
        let end = zone.to_timestamp(last_day.tomorrow().ok()?.into()).ok()?;
        end.as_second().try_into().ok().filter(|&end| end > second)
    }
}

impl PartialEq for Calendar {
    fn eq(&self, other: &Self) -> bool {
        (self.unit, self.zone_name) == (other.unit, other.zone_name)
    }
}

impl Eq for Calendar {}

impl Hash for Calendar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.unit.hash(state);
    }
}

/// This is part of the stored format.
impl fmt::Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "calendar {} in {}", self.unit.word(), self.zone_name)
    }
}

impl fmt::Debug for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
