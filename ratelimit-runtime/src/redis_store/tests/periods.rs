//! Calendar periods, quotas that end, and windows that change.

use fastrand::Rng;
use jiff::Timestamp;
use ratelimit_syntax::Unit;
use smallvec::smallvec;

use super::twins::Twins;
use super::{START, key};
use crate::algorithm::{
    Action, Algorithm, Calendar, Op, Ops, Period, Reading, Terms, Thresholds, Verdict,
};
use crate::quantity::{Micros, Moment, Units};

const SECOND: u64 = Micros::SECOND.0;
const MINUTE: Micros = Micros(60 * SECOND);
const HOUR: Micros = Micros(3600 * SECOND);

fn at(time: &str) -> Moment {
    Moment(time.parse::<Timestamp>().unwrap().as_microsecond().try_into().unwrap())
}

fn calendar(unit: Unit, zone: &'static str) -> &'static Calendar {
    Box::leak(Box::new(Calendar::new(unit, zone)))
}

/// One of ten units.
fn charge(client: &str, algorithm: Algorithm, window: Micros, period: Period) -> Op {
    let terms = Terms { algorithm, period, ..Terms::sliding(Units(10), window) };
    Op { key: key(client), terms, action: Action::Charge }
}

fn monthly(until: Option<Moment>) -> Op {
    let month = calendar(Unit::Month, "UTC");
    let period = until.map_or(Period::Calendar(month), |end| Period::Until(end, Some(month)));
    charge("monthly", Algorithm::Fixed, Unit::Month.usual_length().into(), period)
}

fn level(reading: Reading) -> (u64, Micros) {
    (reading.used.0, reading.reset)
}

#[test]
fn the_whole_count_returns_at_each_boundary_and_not_before() {
    use Unit::{Day, Hour, Month, Week};
    let mut twins = Twins::start();
    for (unit, zone, start, end) in [
        (Month, "UTC", "2027-01-01T00:00Z", "2027-02-01T00:00Z"),
        (Month, "Asia/Tokyo", "2027-12-01T00:00+09", "2028-01-01T00:00+09"),
        (Month, "UTC", "2027-02-01T00:00Z", "2027-03-01T00:00Z"),
        // A leap day.
        (Month, "UTC", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        (Day, "UTC", "2028-02-28T00:00Z", "2028-02-29T00:00Z"),
        (Day, "UTC", "2028-02-29T00:00Z", "2028-03-01T00:00Z"),
        (Week, "UTC", "2027-12-27T00:00Z", "2028-01-03T00:00Z"),
        // Days of 23 and 25 hours, the hour that is skipped, and the one that comes twice.
        (Day, "Europe/Berlin", "2025-03-30T00:00+01", "2025-03-31T00:00+02"),
        (Day, "Europe/Berlin", "2025-10-26T00:00+02", "2025-10-27T00:00+01"),
        (Hour, "America/New_York", "2025-03-09T01:00-05", "2025-03-09T03:00-04"),
        (Hour, "America/New_York", "2025-11-02T01:00-04", "2025-11-02T01:00-05"),
        (Hour, "America/New_York", "2025-11-02T01:00-05", "2025-11-02T02:00-05"),
        (Week, "America/New_York", "2025-03-03T00:00-05", "2025-03-10T00:00-04"),
        // A day that has no midnight.
        (Day, "America/Havana", "2025-03-08T00:00-05", "2025-03-09T01:00-04"),
        (Hour, "Asia/Kathmandu", "2027-05-05T09:00+05:45", "2027-05-05T10:00+05:45"),
        (Day, "Asia/Kathmandu", "2027-05-05T00:00+05:45", "2027-05-06T00:00+05:45"),
    ] {
        println!("{zone} from {start}");
        let period = Period::Calendar(calendar(unit, zone));
        let client = format!("{unit:?}{zone}{start}");
        let op = charge(&client, Algorithm::Fixed, unit.usual_length().into(), period);
        let (start, end) = (at(start), at(end));
        assert_eq!(level(twins.one(op, start - Micros(1))), (1, Micros(1)));
        assert_eq!(level(twins.one(op.doing(Action::Peek), start)), (0, end.since(start)));
        assert_eq!(level(twins.one(op.costing(Units(10)), start)), (10, end.since(start)));
        assert_eq!(twins.one(op, end - Micros(1)).verdict, Verdict::Wait(Micros(1)));
        assert_eq!(twins.one(op, end).used, Units(1));
    }
}

#[test]
fn a_refund_gives_the_next_period_nothing_and_a_dearer_settlement_counts_in_it() {
    let (mut twins, end) = (Twins::start(), at("2027-02-01T00:00Z"));
    let op = monthly(None).costing(Units(4)).holding(true);
    let receipt = twins.one(op, end - Micros(1)).taken;
    twins.one(op, end);
    let refunded = twins.one(op.doing(Action::Refund(receipt)), end + MINUTE);
    assert_eq!((refunded.used, refunded.held), (Units(4), Units(4)));
    let settled = twins.one(op.holding(false).doing(Action::Force), end + MINUTE);
    assert_eq!(level(settled), (8, at("2027-03-01T00:00Z").since(end + MINUTE)));
}

#[test]
fn an_end_that_moves_keeps_what_was_used_and_what_is_owed_back() {
    let (mut twins, now) = (Twins::start(), at("2027-01-10T00:00Z"));
    let ends = ["2027-01-20T00:00Z", "2027-02-20T00:00Z", "2027-01-11T00:00Z"].map(at);
    let first = monthly(Some(ends[0])).holding(true);
    let receipt = twins.one(first, now).taken;
    assert_eq!(level(twins.one(monthly(Some(ends[1])), now)), (2, ends[1].since(now)));
    assert_eq!(level(twins.one(monthly(Some(ends[2])), now)), (3, ends[2].since(now)));
    let refunded = twins.one(first.doing(Action::Refund(receipt)), now);
    assert_eq!(level(refunded), (2, ends[2].since(now)));
    assert_eq!(twins.one(monthly(Some(ends[1])), ends[2]).used, Units(1));
}

#[test]
fn an_end_that_is_past_gives_way_to_the_declared_period() {
    let (mut twins, end) = (Twins::start(), at("2027-01-20T00:00Z"));
    let sliding = charge("sliding", Algorithm::Sliding, HOUR, Period::Until(end, None));
    for (op, declared) in
        [(monthly(Some(end)), at("2027-02-01T00:00Z").since(end)), (sliding, HOUR)]
    {
        assert_eq!(level(twins.one(op.costing(Units(10)), end - Micros(1))), (10, Micros(1)));
        assert_eq!(level(twins.one(op.costing(Units(10)), end)), (10, declared));
        assert_eq!(twins.one(op, end).verdict, Verdict::Wait(declared));
    }
}

#[test]
fn a_renewal_may_be_early_or_late_and_a_stale_quota_moves_no_end() {
    let mut twins = Twins::start();
    let [first, second, third] =
        ["2026-12-20T00:00Z", "2027-01-20T00:00Z", "2027-02-20T00:00Z"].map(at);
    let month = Some(calendar(Unit::Month, "UTC"));
    for (algorithm, calendar) in
        [(Algorithm::Fixed, month), (Algorithm::Fixed, None), (Algorithm::Sliding, None)]
    {
        let quotas = |client: &str| {
            let client = format!("{client}{algorithm}{calendar:?}");
            [(first, second), (second, third)].map(|(start, end)| {
                charge(&client, algorithm, HOUR, Period::Between(start, end, calendar))
            })
        };
        let ([old, new], early) = (quotas("early"), second - MINUTE);
        twins.one(old.costing(Units(10)), early);
        assert_eq!(twins.one(new, early).verdict, Verdict::Wait(MINUTE));
        assert_eq!(level(twins.one(new, second)), (1, third.since(second)));
        assert_eq!(level(twins.one(old, second)), (2, third.since(second)));

        let ([old, new], late) = (quotas("late"), second + MINUTE);
        let receipt = twins.one(old.costing(Units(4)), second).taken;
        assert_eq!(level(twins.one(new, late)), (5, third.since(late)));
        assert_eq!(
            level(twins.one(old.costing(Units(3)).doing(Action::Refund(receipt)), late)),
            (2, third.since(late))
        );
    }
}

#[test]
fn units_from_an_outage_return_when_they_were_due_to() {
    let mut twins = Twins::start();
    for algorithm in [Algorithm::Sliding, Algorithm::Fixed] {
        let op = charge(&algorithm.to_string(), algorithm, HOUR, Period::Declared);
        let minutes = |minutes: u64| START + Micros(minutes * MINUTE.0);
        twins.one(op, START);
        for (units, expiry) in [(2, 30), (4, 10), (8, 30), (16, 0), (32, 20)] {
            twins.one(op.costing(Units(units)).doing(Action::Backfill(minutes(expiry))), START);
        }
        let used =
            [9, 10, 20, 30, 60].map(|at| twins.one(op.doing(Action::Peek), minutes(at)).used.0);
        assert_eq!(used, [47, 43, 11, 1, 0]);
    }
}

#[test]
fn units_from_an_outage_do_not_outgrow_a_key() {
    let (mut twins, op) =
        (Twins::start(), charge("many", Algorithm::Sliding, HOUR, Period::Declared));
    twins.one(op, START);
    for micros in 1..=300 {
        assert_eq!(
            twins.one(op.doing(Action::Backfill(START + Micros(micros))), START).used.0,
            micros + 1
        );
    }
    let key = twins.counters().remove(0);
    assert!(twins.value(&key).len() <= 2048);
}

#[test]
fn an_end_in_the_far_future_still_limits() {
    let (mut twins, op) = (Twins::start(), monthly(Some(Moment(u64::MAX))));
    twins.one(op.costing(Units(10)), START);
    for years in 0..6 {
        let now = START + Micros(years * 365 * 24 * HOUR.0);
        assert_ne!(twins.one(op, now).verdict, Verdict::Fits);
    }
}

#[test]
fn a_window_that_changes_applies_at_once_and_returns_nothing() {
    let mut twins = Twins::start();
    for algorithm in [Algorithm::Sliding, Algorithm::Fixed, Algorithm::TokenBucket] {
        let period = Period::Variable { declared: HOUR };
        let per = |window| charge(&algorithm.to_string(), algorithm, window, period);
        twins.one(per(HOUR).costing(Units(10)), START);
        let now = START + MINUTE;
        let wait = if algorithm == Algorithm::TokenBucket { Micros(6 * SECOND) } else { MINUTE };
        assert_eq!(twins.one(per(MINUTE), now).verdict, Verdict::Wait(wait), "{algorithm}");
        assert_ne!(twins.one(per(MINUTE), now + wait - Micros(1)).verdict, Verdict::Fits);
        assert_eq!(twins.one(per(MINUTE), now + wait).verdict, Verdict::Fits);
        let back = twins.one(per(HOUR).costing(Units(10)), now + wait);
        assert_ne!(back.verdict, Verdict::Fits, "{algorithm}");
    }
}

#[test]
fn an_amendment_under_an_outdated_quota_refills_no_bucket() {
    let mut twins = Twins::start();
    let period = Period::Variable { declared: Micros::SECOND };
    for (number, amendment) in [Action::Refund, Action::Keep, |_| Action::Force].iter().enumerate()
    {
        let per = |window| charge(&number.to_string(), Algorithm::TokenBucket, window, period);
        let receipt = twins.one(per(Micros::SECOND), START).taken;
        let now = START + Micros::SECOND;
        twins.one(per(HOUR).costing(Units(10)), now);
        twins.one(per(Micros::SECOND).doing(amendment(receipt)), now);
        let used = twins.one(per(HOUR).doing(Action::Peek), now + MINUTE).used;
        assert_eq!(used, Units([10, 10, 11][number]));
    }
}

/// The end of a period, found by watching the zone's clock in steps of a quarter of an hour.
fn naive_end(unit: Unit, zone: &str, now: Moment) -> Moment {
    const STEP: u64 = 900 * SECOND;
    let local = |moment: u64| {
        Timestamp::from_microsecond(moment.try_into().unwrap()).unwrap().in_tz(zone).unwrap()
    };
    let today = local(now.0);
    let is_over = |&moment: &u64| match unit {
        Unit::Hour => local(moment).minute() == 0,
        Unit::Day => local(moment).day() != today.day(),
        Unit::Week => local(moment).iso_week_date().week() != today.date().iso_week_date().week(),
        Unit::Month => local(moment).month() != today.month(),
    };
    Moment((1..4000).map(|step| (now.0 / STEP + step) * STEP).find(is_over).unwrap())
}

/// The model is a sum, and the time when that returns to zero.
#[test]
fn periods_agree_with_the_model() {
    const ZONES: [&str; 5] =
        ["UTC", "Europe/Berlin", "America/Santiago", "Asia/Kathmandu", "Pacific/Chatham"];
    let mut twins = Twins::start();
    for seed in 0..super::seeds() {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let unit = rng.choice([Unit::Hour, Unit::Day, Unit::Week, Unit::Month]).unwrap();
        let (zone, length) = (rng.choice(ZONES).unwrap(), Micros::from(unit.usual_length()));
        let calendar = calendar(unit, zone);
        let mut now = START + Micros(rng.u64(..800 * 24 * HOUR.0));
        let (mut used, mut ends, mut calendar_end) = (0, now, now);
        let mut until = None;
        let mut owed: Option<Op> = None;
        for _ in 0..150 {
            now = match rng.u8(..20) {
                0 => now.max(ends - Micros(1)),
                1 => now.max(ends),
                _ => now + Micros(rng.u64(..length.0 / 12)),
            };
            used *= u64::from(ends > now);
            if let Some(refund @ Op { action: Action::Refund(receipt), .. }) = owed.take() {
                used -= if receipt.expiry > now { refund.terms.cost.0 } else { 0 };
                assert_eq!(twins.one(refund, now).used.0, used);
            }
            if rng.u8(..10) == 0 {
                until = rng
                    .bool()
                    .then(|| now + Micros(rng.u64(..2 * length.0)) - Micros(length.0 / 2));
            }
            if calendar_end <= now {
                calendar_end = naive_end(unit, zone, now);
            }
            ends = until.filter(|&until| until > now).unwrap_or(calendar_end);

            let period =
                until.map_or(Period::Calendar(calendar), |end| Period::Until(end, Some(calendar)));
            let op = charge(&seed.to_string(), Algorithm::Fixed, length, period);
            let op = op.costing(Units(rng.u64(..4))).holding(rng.bool());
            let reading = twins.one(op, now);
            if used + op.terms.cost.0 <= 10 {
                used += op.terms.cost.0;
                assert_eq!(reading.verdict, Verdict::Fits);
            } else {
                assert_eq!(reading.verdict, Verdict::Wait(ends.since(now)));
            }
            assert_eq!(level(reading), (used, ends.since(now)));
            let refunded = reading.receipt().filter(|_| rng.u8(..3) == 0);
            owed = refunded.map(|receipt| op.doing(Action::Refund(receipt)));
        }
    }
}

#[test]
fn the_twins_agree_while_windows_and_ends_keep_changing() {
    let mut twins = Twins::start();
    let hourly = calendar(Unit::Hour, "Asia/Kathmandu");
    for seed in 0..super::seeds() {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let algorithm = rng.choice([Algorithm::Sliding, Algorithm::Fixed, Algorithm::TokenBucket]);
        let algorithm = algorithm.unwrap();
        let count = Units(rng.choice([10, 1000]).unwrap());
        let variable = Period::Variable { declared: HOUR };
        let mut usual =
            [0, 1, 2].map(|n| charge(&format!("{seed}/{n}"), algorithm, HOUR, variable));
        if algorithm == Algorithm::Fixed {
            usual[0].terms.thresholds = Thresholds([20, 50, 100, 120, 0, 0, 0, 0]);
        }
        let (mut now, mut owed) = (START, Vec::<Op>::new());
        for _ in 0..150 {
            now += Micros(rng.u64(..10 * MINUTE.0) >> rng.u8(..8));
            let size = rng.choice([1, 1, 12]).unwrap();
            let next = |_| {
                let usual = &mut usual[rng.usize(..3)];
                let end = now + Micros(rng.u64(..HOUR.0));
                (usual.terms.window, usual.terms.period) = match (rng.u8(..40), algorithm) {
                    (0, _) => (HOUR, Period::Declared),
                    (1 | 2, _) => (Micros(MINUTE.0 << rng.u8(..8)), variable),
                    (4, Algorithm::Sliding) => {
                        (HOUR, Period::Between(end - MINUTE - MINUTE, end, None))
                    }
                    (4, Algorithm::Fixed) => {
                        (HOUR, Period::Between(end - MINUTE, end, Some(hourly)))
                    }
                    (3, Algorithm::Sliding) => (HOUR, Period::Until(end, None)),
                    (3, Algorithm::Fixed) => (HOUR, Period::Until(end, Some(hourly))),
                    _ => (usual.terms.window, usual.terms.period),
                };
                (usual.terms.count, usual.terms.capacity) = (count, count);
                if rng.u8(..6) == 0 {
                    usual.terms.overage = Units(count.0 * rng.u64(..=5) / 5);
                }
                let op = usual.costing(Units(rng.u64(..count.0 / 3))).holding(rng.u8(..3) == 0);
                smallvec![match rng.u8(..20) {
                    0..5 if !owed.is_empty() => owed.swap_remove(rng.usize(..owed.len())),
                    5 | 6 => op.doing(Action::Peek),
                    7 => op.doing(Action::Force),
                    11..14 if op.terms.thresholds.is_set() => op.doing(Action::Tell),
                    8..11 if algorithm != Algorithm::TokenBucket && op.terms.cost > Units::ZERO => {
                        op.holding(false).doing(Action::Backfill(end - MINUTE))
                    }
                    _ => op,
                }]
            };
            let checks: Vec<Ops> = (0..size).map(next).collect();
            for (check, readings) in checks.iter().zip(twins.run(&checks, now)) {
                let end = rng.choice([Action::Refund, Action::Keep]).unwrap();
                owed.extend(readings[0].receipt().map(|receipt| check[0].doing(end(receipt))));
            }
        }
    }
}
