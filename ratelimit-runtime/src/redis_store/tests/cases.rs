//! Histories that are known to break limiters.

use smallvec::smallvec;

use super::twins::Twins;
use super::{START, key};
use crate::algorithm::{
    Action, Algorithm, Op, Ops, Reading, Receipt, Terms, Ticket, TurnStep, Verdict,
};
use crate::quantity::{Micros, Moment, Units};

const MINUTE: Micros = Micros(60_000_000);

fn charge(algorithm: Algorithm, count: u64, window: Micros) -> Op {
    let terms = Terms { algorithm, ..Terms::sliding(Units(count), window) };
    Op { key: key(&format!("{algorithm}")), terms, action: Action::Charge }
}

impl Twins {
    pub(super) fn one(&mut self, op: Op, now: Moment) -> Reading {
        self.run(&[smallvec![op]], now)[0][0]
    }

    /// How many of `tries` fit.
    fn admitted(&mut self, op: Op, tries: usize, now: Moment) -> usize {
        let readings = self.run(&vec![smallvec![op]; tries], now);
        readings.iter().filter(|readings| readings[0].verdict == Verdict::Fits).count()
    }

    fn largest_value(&mut self) -> usize {
        self.counters().iter().map(|key| self.value(key).len()).max().unwrap()
    }
}

#[test]
fn a_burst_at_the_edge_of_a_window_gets_no_second_helping() {
    let (mut twins, op) = (Twins::start(), charge(Algorithm::Sliding, 100, MINUTE));
    assert_eq!(twins.admitted(op, 1, START), 1);
    assert_eq!(twins.admitted(op, 120, START + MINUTE - Micros(1)), 99);
    assert_eq!(twins.admitted(op, 120, START + MINUTE), 1);
}

#[test]
fn a_steady_client_at_half_its_limit_is_never_refused() {
    let (mut twins, op) = (Twins::start(), charge(Algorithm::Sliding, 1000, MINUTE));
    for step in 0..1500 {
        assert_eq!(twins.admitted(op, 1, START + Micros(step * 120_000)), 1, "step {step}");
    }
}

#[test]
fn a_filled_daily_limit_stays_small() {
    let (mut twins, day) = (Twins::start(), Micros(86_400_000_000));
    let op = charge(Algorithm::Sliding, 70_000, day);
    for step in 0..700 {
        assert_eq!(twins.admitted(op, 100, START + Micros(step * 120_000_000)), 100);
    }
    assert_eq!(twins.admitted(op, 1, START + day - Micros(1)), 0);
    assert!(twins.largest_value() <= 14 + 101 * 12);
}

#[test]
fn debt_and_a_raised_count_do_not_grow_a_log_past_its_bound() {
    let (mut twins, op) = (Twins::start(), charge(Algorithm::Sliding, 128, MINUTE));
    let mut receipts = Vec::new();
    for step in 0..590 {
        let op = if step < 400 {
            op.doing(Action::Force)
        } else {
            charge(Algorithm::Sliding, 1000, MINUTE)
        };
        let reading = twins.one(op, START + Micros(step * 100_000));
        assert_eq!(reading.used, Units(step + 1));
        assert!(twins.largest_value() <= 2048);
        receipts.push(reading.taken);
    }
    // Every receipt still finds its unit after the merges.
    let refunds: Vec<Ops> =
        receipts.iter().map(|&at| smallvec![op.doing(Action::Refund(at))]).collect();
    let readings = twins.run(&refunds, START + Micros(59_000_000));
    assert_eq!(readings.last().unwrap()[0].used, Units::ZERO);
    assert_eq!(twins.counters(), [""; 0]);
}

#[test]
fn a_bucket_sustains_its_rate_without_drift() {
    let hour = Micros(60 * MINUTE.0);
    let mut twins = Twins::start();
    for (count, window, step) in
        [(4000, Micros::SECOND, 10_007), (7, hour, 400_000_003), (1_000_000_000, MINUTE, 333_331)]
    {
        let op =
            Op { key: key(&count.to_string()), ..charge(Algorithm::TokenBucket, count, window) };
        let mut taken = 0;
        for step in (0..=200).map(|number| number * step) {
            let now = START + Micros(step);
            let room = op.terms.capacity - twins.one(op.doing(Action::Peek), now).used;
            assert_eq!(twins.one(op.costing(room), now).verdict, Verdict::Fits);
            taken += room.0;
            let refilled = u128::from(step) * u128::from(count) / u128::from(window.0);
            assert_eq!(u128::from(taken), u128::from(count) + refilled);
        }
    }
}

#[test]
fn a_refund_after_the_window_has_turned_frees_nothing() {
    let mut twins = Twins::start();
    for algorithm in [Algorithm::Sliding, Algorithm::Fixed, Algorithm::TokenBucket] {
        let (op, later) = (charge(algorithm, 2, MINUTE), START + MINUTE);
        let receipt = twins.one(op, START).taken;
        assert_eq!(twins.admitted(op, 3, later), 2);
        assert_eq!(twins.one(op.doing(Action::Refund(receipt)), later).used, Units(2));
    }
}

#[test]
fn the_largest_debt_saturates_and_ends() {
    let mut twins = Twins::start();
    for algorithm in [Algorithm::Sliding, Algorithm::Fixed, Algorithm::TokenBucket] {
        let op = charge(algorithm, 1, MINUTE);
        for _ in 0..3 {
            assert_eq!(
                twins.one(op.costing(Units::MAX).doing(Action::Force), START).used,
                Units::MAX
            );
        }
        let wait = if algorithm == Algorithm::TokenBucket { Micros::MAX } else { MINUTE };
        assert_eq!(twins.one(op, START).verdict, Verdict::Wait(wait));
    }
}

/// Values that are nearly right get furthest into the script.
#[test]
fn damaged_values_never_fail_a_call_or_disturb_other_keys() {
    let (mut twins, mut rng) = (Twins::start(), fastrand::Rng::with_seed(7));
    for algorithm in [Algorithm::Sliding, Algorithm::Fixed, Algorithm::TokenBucket] {
        twins.redis.run(&["FLUSHALL"]);
        let mut op = charge(algorithm, 50, MINUTE);
        (op.terms.ban, op.terms.hold) = (super::ban(&[MINUTE]), true);
        let receipts: Vec<Receipt> =
            (0..5).map(|n| twins.one(op, START + Micros(n * 9_000_000)).taken).collect();
        twins.one(op.holding(false).doing(Action::Refund(receipts[4])), START + Micros(36_000_000));
        let stored: Vec<_> =
            twins.counters().into_iter().map(|name| (twins.value(&name), name)).collect();
        let bystander =
            Op { key: key("bystander"), ..charge(Algorithm::Fixed, 10_000, Micros(9 * MINUTE.0)) };
        for round in 1..=600 {
            for (whole, name) in &stored {
                twins.set(name, whole);
            }
            let (whole, name) = rng.choice(&stored).unwrap();
            let mut value = whole[rng.choice([0, 21]).unwrap()..].to_vec();
            for _ in 0..rng.u8(1..4) {
                let at = rng.usize(..value.len());
                value[at] = rng.choice([0, 255, rng.clone().u8(..)]).unwrap();
            }
            value.truncate(value.len().saturating_sub(rng.choice([0, 0, 0, 1, 12]).unwrap()));
            twins.set(name, &value);
            let refund = op.doing(Action::Refund(*rng.choice(&receipts).unwrap()));
            let ops = [
                op.costing(Units(50)),
                refund,
                op.doing(Action::Force),
                op,
                op.holding(false),
                bystander,
            ];
            let checks = ops.map(|op| smallvec![op]);
            let readings = twins.run_lua(&checks, START + Micros(rng.u64(40_000_000..100_000_000)));
            assert_eq!(readings[5].used, Units(round));
        }
    }
}

#[test]
fn a_bucket_does_not_refill_a_hold_until_it_is_kept_or_lapses() {
    let mut twins = Twins::start();
    let op = charge(Algorithm::TokenBucket, 20, MINUTE).costing(Units(5)).holding(true);
    let [kept, refunded, _lapsing] = [(); 3].map(|()| twins.one(op, START).taken);
    let later = START + Micros(50_000_000);
    assert_eq!(twins.one(op.doing(Action::Peek), later).used, Units(15));
    assert_eq!(twins.one(op.doing(Action::Keep(kept)), later).used, Units(10));
    assert_eq!(twins.one(op.doing(Action::Refund(refunded)), later).used, Units(5));
    assert_eq!(
        twins.one(op.doing(Action::Peek), START + MINUTE + Micros(5_000_000)).used,
        Units::ZERO
    );
}

#[test]
fn a_late_refund_among_quick_ones_adds_nothing_to_a_burst() {
    let (mut twins, op) = (Twins::start(), charge(Algorithm::TokenBucket, 20, MINUTE));
    let quick: Vec<Receipt> = (0..19).map(|_| twins.one(op, START).taken).collect();
    let slow = twins.one(op, START).taken;
    for receipt in quick {
        twins.one(op.doing(Action::Refund(receipt)), START + Micros(1000));
    }
    let later = START + Micros(10_000_000);
    assert_eq!(twins.admitted(op, 21, later), 20);
    assert_eq!(twins.one(op.doing(Action::Refund(slow)), later).used, Units(20));
}

#[test]
fn each_hold_delays_a_ban_by_its_own_window_at_most() {
    let (mut twins, mut op) = (Twins::start(), charge(Algorithm::Sliding, 2, MINUTE).holding(true));
    op.terms.ban = super::ban(&[MINUTE]);
    let guess = |twins: &mut Twins, second: u64| {
        let now = START + Micros(second * 1_000_000);
        let reading = twins.one(op, now);
        reading.receipt().map(|receipt| twins.one(op.doing(Action::Keep(receipt)), now));
        (reading.verdict == Verdict::Fits, reading.banned > Micros::ZERO)
    };
    twins.one(op, START);
    let guesses = [30, 59, 61, 62].map(|second| guess(&mut twins, second));
    assert_eq!(guesses, [(true, false), (false, false), (true, false), (false, true)]);
}

#[test]
fn undoing_a_charge_lifts_the_ban_that_it_led_to_and_no_earlier_one() {
    let (mut twins, mut op) = (Twins::start(), charge(Algorithm::Sliding, 1, MINUTE));
    op.terms.ban = super::ban(&[MINUTE]);
    let phantom = twins.one(op, START).taken;
    assert_eq!(twins.one(op, START + Micros(5)).banned, MINUTE);
    let forced = twins.one(op.doing(Action::Force), START + Micros(6)).taken;
    let later = START + Micros(10);
    twins.one(op.doing(Action::Undo(forced)), later);
    assert_ne!(twins.one(op.doing(Action::Peek), later).banned, Micros::ZERO);
    twins.one(op.doing(Action::Undo(phantom)), later);
    assert_eq!(twins.one(op, later).verdict, Verdict::Fits);
}

#[test]
fn undoing_a_hold_does_not_lift_a_ban_that_began_in_spite_of_it() {
    let (mut twins, mut op) = (Twins::start(), charge(Algorithm::Sliding, 3, MINUTE));
    op.terms.ban = super::ban(&[MINUTE]);
    let held = twins.one(op.holding(true), START).taken;
    twins.one(op.costing(Units(2)), START);
    assert_eq!(twins.one(op.costing(Units(2)), START).banned, MINUTE);
    twins.one(op.holding(true).doing(Action::Undo(held)), START);
    assert_eq!(twins.one(op, START).banned, MINUTE);
}

#[test]
fn forgiving_spares_the_holds_and_in_a_sliding_log_what_came_later() {
    let mut twins = Twins::start();
    for (algorithm, count, spared) in [
        (Algorithm::Sliding, 10, 6),
        (Algorithm::Sliding, 1000, 6),
        (Algorithm::Fixed, 10, 2),
        (Algorithm::TokenBucket, 10, 2),
    ] {
        let op = Op {
            key: key(&format!("{algorithm}{count}")),
            ..charge(algorithm, count, Micros(60 * MINUTE.0))
        };
        twins.one(op.costing(Units(3)), START);
        let in_flight = twins.one(op.holding(true), START).taken;
        let login = twins.one(op.holding(true), START + Micros(1)).taken;
        twins.one(op.costing(Units(4)), START + MINUTE);
        let forgiven = twins.one(op.doing(Action::Forgive(login)), START + MINUTE);
        assert_eq!((forgiven.used, forgiven.held), (Units(spared), Units(2)), "{algorithm}");
        let refunded = twins.one(op.holding(true).doing(Action::Refund(in_flight)), START + MINUTE);
        assert_eq!(refunded.used, Units(spared - 1));
    }
}

#[test]
fn the_twins_agree_on_whose_turn_it_is() {
    let (mut twins, mut rng, mut now) = (Twins::start(), fastrand::Rng::with_seed(0), START);
    let op = charge(Algorithm::Sliding, 1000, MINUTE);
    let mut yielded = 0;
    for _ in 0..400 {
        now += Micros(rng.choice([0, 0, 1, 700_000]).unwrap());
        let step = rng.choice([TurnStep::Ask, TurnStep::Mark, TurnStep::Unmark]).unwrap();
        let ticket = Ticket { id: (1 << 52) + rng.u64(..3), waited: Micros(rng.u64(..3)) };
        let before = twins.one(op.doing(Action::Peek), now).used;
        let readings = twins.run(&[smallvec![Op::turn(op.key, step, ticket), op]], now).remove(0);
        let has_yielded = readings[0].verdict != Verdict::Fits;
        assert_eq!(readings[1].used, before + Units((!has_yielded).into()));
        yielded += u32::from(has_yielded);
    }
    assert!((50..350).contains(&yielded), "{yielded}");
}

#[test]
fn bans_grow_until_a_quiet_time_and_one_that_is_undone_does_not_count() {
    let (mut twins, mut op) = (Twins::start(), charge(Algorithm::Sliding, 1, MINUTE));
    let minutes = |minutes| Micros(minutes * MINUTE.0);
    op.terms.ban = super::ban(&[2, 5, 10].map(minutes));
    let mut now = START;
    for (quiet, length, is_undone) in [
        (Micros::ZERO, 2, false),
        (Micros::ZERO, 5, true),
        (Micros::ZERO, 5, false),
        (minutes(10) - Micros(1), 10, false),
        (Micros::ZERO, 10, false),
        (minutes(10), 2, false),
    ] {
        now += quiet;
        let receipt = twins.one(op, now).taken;
        assert_eq!(twins.one(op, now).banned, minutes(length));
        if is_undone {
            twins.one(op.doing(Action::Undo(receipt)), now);
        } else {
            now += minutes(length);
        }
    }
}
