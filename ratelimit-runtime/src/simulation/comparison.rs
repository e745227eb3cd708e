//! Plays the same traffic with prefetch on and off. A client must not be able to tell which it met.

use fastrand::Rng;
use futures_util::future::join_all;
use ratelimit_tests::Redis;

use super::scene::{CLIENT, Scene};
use super::{pass, run, seeds};
use crate::{Limit, Quota, limit};

/// Each with its window. All are `sliding` and then `fixed`.
static LIMITS: [(Limit, u64); 4] = [
    (limit!(10_000, per = "4s", name = "compared-brief", crate = crate), 4000),
    (limit!(10_000, per = "1m", name = "compared-minute", crate = crate), 60_000),
    (
        limit!(10_000, per = "4s", algo = "fixed", name = "compared-brief-fixed", crate = crate),
        4000,
    ),
    (
        limit!(10_000, per = "1m", algo = "fixed", name = "compared-minute-fixed", crate = crate),
        60_000,
    ),
];
/// How long the docs say that prefetched units can hold a request up, or stay charged.
const PROMISED: u64 = 1000;

struct Traffic {
    limit: Limit,
    count: u64,
    instances: usize,
    distance: u64,
    calls: Vec<Call>,
    /// How many of the calls are of earlier windows than the last.
    earlier: usize,
    is_flood: bool,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    time: u64,
    instance: usize,
    cost: u64,
    settles_at: Option<u64>,
}

#[derive(Debug, PartialEq)]
struct Outcome {
    statuses: Vec<u16>,
    balance: u64,
}

impl Call {
    fn most(self) -> u64 {
        self.cost.max(self.kept())
    }

    fn kept(self) -> u64 {
        self.settles_at.unwrap_or(self.cost)
    }
}

impl Traffic {
    fn draw(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (limit, window) = rng.choice(LIMITS).unwrap();
        let is_flood = seed % 8 == 7;
        let mut traffic = Self {
            limit,
            count: if is_flood { 10_000 } else { rng.u64(30_000..60_000) },
            instances: rng.choice([2, 2, 2, 3, 3, 4, 7, 16]).unwrap(),
            distance: rng.choice([0, 0, 0, 10, 150]).unwrap(),
            calls: Vec::new(),
            earlier: 0,
            is_flood,
        };
        if is_flood {
            traffic.add_flood(&mut rng);
        } else if rng.bool() {
            traffic.add_whole_count(0, &mut rng);
        } else {
            traffic.add_two_windows(window, &mut rng);
        }
        traffic
    }

    /// The second begins as soon as the promises let the client count on it.
    fn add_two_windows(&mut self, window: u64, rng: &mut Rng) {
        self.add_whole_count(0, rng);
        let last = self.calls[self.calls.len() - 1].time;
        // A call is answered, and then settled.
        let margin = 2 * self.distance + 20;
        let next = if self.limit.algorithm() == crate::Algorithm::Fixed {
            // The first call opens the window, and the rest come towards its end.
            let delay = window - last - margin - (rng.u64(..window / 2) >> rng.u8(..12));
            self.calls[1..].iter_mut().for_each(|call| call.time += delay);
            window + 10
        } else {
            last + PROMISED + margin + window + window / 100
        };
        self.earlier = self.calls.len();
        self.add_whole_count(next, rng);
    }

    /// Runs of cheap calls that keep an instance busy, and dear calls that take all the rest.
    fn add_whole_count(&mut self, mut time: u64, rng: &mut Rng) {
        let mut left = self.count;
        let has_estimates = rng.bool();
        let mut add = |calls: &mut Vec<Call>, call: Call| {
            let call = if call.most() > left {
                Call { cost: left, settles_at: None, ..call }
            } else {
                call
            };
            left -= call.most();
            calls.push(call);
        };
        // A fixed window would close again if its only charge were settled at nothing.
        add(&mut self.calls, Call { time, instance: 0, cost: 1, settles_at: None });
        for _ in 0..rng.u8(1..4) {
            let instance = rng.usize(..self.instances);
            for _ in 0..rng.u8(8..30) {
                let settles_at = (has_estimates && rng.bool()).then(|| rng.u64(..6));
                add(&mut self.calls, Call { time, instance, cost: rng.u64(1..=3), settles_at });
                time += rng.u64(..3) + self.distance / 12;
            }
            let cost = rng.u64(..self.count / 4);
            add(&mut self.calls, Call { time, instance, cost, settles_at: None });
        }
        let nearly_all =
            self.count - self.calls[self.earlier..].iter().map(|call| call.most()).sum::<u64>() - 8;
        for cost in [nearly_all, 1, 1, 2, 4] {
            add(
                &mut self.calls,
                Call { time, instance: rng.usize(..self.instances), cost, settles_at: None },
            );
            time += rng.u64(..3);
        }
    }

    /// Waves of cheap calls, from which one instance after another drops out.
    fn add_flood(&mut self, rng: &mut Rng) {
        let cost = rng.u64(6800..7300);
        self.calls.push(Call { time: 0, instance: 0, cost, settles_at: None });
        let mut time = 5;
        for wave in 0..40 {
            let busy = self.instances - self.instances * wave / 40;
            for _ in 0..if wave < 24 { 15 } else { 200 } {
                self.calls.push(Call {
                    time,
                    instance: rng.usize(..busy),
                    cost: 1,
                    settles_at: None,
                });
            }
            time += if wave < 24 { 3 + self.distance / 8 } else { rng.u64(..3) };
        }
    }

    /// Also tells how many calls were admitted without a round trip.
    async fn play(&self, redis: &Redis, prefetch: bool) -> (Outcome, u64) {
        let scene = Scene::on(redis);
        let fleet = scene.instances(self.instances, prefetch).await;
        scene.each_link(|link| link.set_pace(self.distance, 0));
        let quota = Quota::new(self.count);
        let send = async |call: &Call| {
            pass(call.time).await;
            let check = fleet[call.instance].check(&self.limit, CLIENT).quota(quota);
            let check = if call.settles_at.is_some() {
                check.estimate(call.cost)
            } else {
                check.cost(call.cost)
            };
            let (decision, _) = scene.time(check).await;
            if let Some(actual) = call.settles_at {
                decision.settle(actual).await;
            }
            match (decision.is_allowed(), decision.is_unavailable()) {
                (true, _) => 200,
                (_, true) => 503,
                _ => 429,
            }
        };
        let statuses = join_all(self.calls.iter().map(send)).await;
        pass(PROMISED).await;
        let peek = fleet[0].peek(&self.limit, CLIENT).quota(quota).await.unwrap();
        (Outcome { statuses, balance: peek.used().unwrap() }, scene.prefetched())
    }

    fn judge(&self, on: &Outcome, off: &Outcome) -> Result<(), String> {
        let admitted = |outcome: &Outcome| {
            let last_window = self.calls.iter().zip(&outcome.statuses).skip(self.earlier);
            last_window
                .filter(|(_, status)| **status == 200)
                .map(|(call, _)| call.kept())
                .collect::<Vec<_>>()
        };
        let (passed, passed_without) = (admitted(on), admitted(off));
        let kept: u64 = passed.iter().sum();
        if kept != on.balance || kept > self.count {
            return Err(format!(
                "{kept} of {} were kept, and Redis has {}",
                self.count, on.balance
            ));
        }
        if !self.is_flood && (on != off || on.statuses.iter().any(|&status| status != 200)) {
            return Err(format!("{on:?} with prefetch, {off:?} without, for {:?}", self.calls));
        }
        if 100 * passed.len() < 99 * passed_without.len() {
            return Err(format!(
                "{} passed, and {} without prefetch",
                passed.len(),
                passed_without.len()
            ));
        }
        Ok(())
    }
}

#[test]
fn a_client_meets_the_same_with_prefetch_as_without() {
    let redis = Redis::start();
    let mut seeds_with_prefetch = 0;
    for seed in seeds() {
        let traffic = Traffic::draw(seed);
        let [(on, prefetched), (off, _)] =
            [true, false].map(|is_on| run(&redis, traffic.play(&redis, is_on)));
        if let Err(violation) = traffic.judge(&on, &off) {
            let Traffic { limit, instances, distance, .. } = traffic;
            panic!("seed {seed}, {limit} on {instances} instances {distance} ms away: {violation}");
        }
        seeds_with_prefetch += usize::from(prefetched > 0);
    }
    println!("{seeds_with_prefetch} seeds admitted from a prefetch");
    assert!(2 * seeds_with_prefetch > seeds().count());
}
