//! One client that is busy on all instances, so that they prefetch, while its count is changed and reset.
//!
//! The traffic comes in two acts, about one window apart, so that the second meets the first's expiry.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join_all, join3};
use parking_lot::Mutex;
use ratelimit_tests::Redis;
use tokio::time::{advance, timeout};

use super::app::Fleet;
use super::busy_oracle::{Answer, Call, HOUR, LARGEST_COUNT, Log, Period};
use super::faults::trouble;
use super::history::{History, Stopwatch};
use super::network::Server;
use super::{INSTANCES, pass};
use crate::{Limit, Override, Quota, limit};

static SECONDS: Limit = limit!(20_000, per = "2s", name = "busy-seconds", crate = crate);
static MINUTE: Limit = limit!(20_000, per = "1m", name = "busy-minute", crate = crate);
static HOURLY: Limit = limit!(20_000, per = "1h", name = "busy-hour", crate = crate);
/// It is never prefetched.
static CALENDAR: Limit =
    limit!(20_000, per = "calendar hour", name = "busy-calendar", crate = crate);
/// Stacked on some calls, to refuse them after they have drawn on a prefetch.
static BESIDE: Limit = limit!(2, per = "1s", name = "busy-beside", crate = crate);

const CLIENT: &str = "tenant";
const ACT: u64 = 2000;
/// Longer than any fault, and the recovery from it.
const CALM: u64 = 4000;

struct Scene {
    fleet: Fleet,
    clock: Stopwatch,
    limit: Limit,
    /// The count that the app's database has for the client.
    quota: AtomicU64,
    /// Of all quotas and overrides so far.
    largest_count: AtomicU64,
    log: Mutex<Log>,
}

pub(super) async fn simulate(seed: u64, redis: &Redis) -> Log {
    let mut rng = Rng::with_seed(seed);
    let clock = Stopwatch::start();
    let fleet = Fleet::start(Server::new(redis, clock, seed.is_multiple_of(3)), rng.fork()).await;
    let (limit, period, second_act) = match rng.u8(..4) {
        0 => (SECONDS, Period::Sliding(2000), ACT),
        1 => (MINUTE, Period::Sliding(60_000), 60_000 - rng.u64(..500)),
        2 => (HOURLY, Period::Sliding(HOUR), 20_000),
        _ => (CALENDAR, Period::CalendarHour, HOUR - rng.u64(..ACT)),
    };
    let log = Log {
        period,
        calls: Vec::new(),
        resets: Vec::new(),
        faults: Vec::new(),
        balance: 0,
        ended: 0,
    };
    let scene = Arc::new(Scene {
        fleet,
        clock,
        limit,
        quota: 20_000.into(),
        largest_count: 20_000.into(),
        log: log.into(),
    });
    let (has_faults, has_operator) = (rng.bool(), rng.bool());

    let history = Mutex::<History>::default();
    for start in [0, second_act] {
        if start > clock.now() + CALM {
            pass(CALM).await;
            advance(Duration::from_millis(start - clock.now())).await;
        }
        let end = clock.now() + ACT;
        let places = (0..INSTANCES).filter(|_| has_faults);
        let troubles = join_all(
            places.map(|place| trouble(&scene.fleet, place, rng.fork(), end, &history, clock)),
        );
        let operator = OptionFuture::from(has_operator.then(|| scene.operate(rng.fork())));
        let crowd = tokio::spawn(Arc::clone(&scene).crowd(rng.fork(), end, has_faults));
        join3(troubles, operator, crowd).await.2.unwrap();
    }
    pass(CALM).await;

    let balance =
        scene.fleet.instance(0).limiter.peek(&limit, CLIENT).await.unwrap().used().unwrap();
    let (history, mut log) = (history.lock(), scene.log.lock().clone());
    log.faults.extend(history.troubles.iter().map(|trouble| trouble.from..trouble.to));
    log.faults.extend(history.crashes.iter().map(|&(_, time)| time..u64::MAX / 2));
    Log { balance, ended: clock.now(), ..log }
}

impl Scene {
    /// Runs of calls on one instance, so that it prefetches and may then go quiet, and bursts of dearer ones on all.
    async fn crowd(self: Arc<Self>, mut rng: Rng, end: u64, may_pause: bool) {
        let mut calls = Vec::new();
        while self.clock.now() < end {
            let is_burst = rng.u8(..8) == 0;
            let (place, gap) = (rng.usize(..INSTANCES), rng.choice([1, 3, 10, 40]).unwrap());
            for _ in 0..if is_burst { rng.u8(20..120) } else { rng.u8(10..50) } {
                let place = if is_burst { rng.usize(..INSTANCES) } else { place };
                calls.push(tokio::spawn(Arc::clone(&self).call(place, is_burst, rng.fork())));
                if !is_burst {
                    pass(gap).await;
                }
                // All processes are paused, wherever they are, while Redis's clock goes on.
                if may_pause && rng.u16(..400) == 0 {
                    let from = self.clock.now();
                    advance(Duration::from_millis(rng.u64(100..1500))).await;
                    self.log.lock().faults.push(from..self.clock.now());
                }
            }
        }
        for call in join_all(calls).await {
            call.unwrap();
        }
    }

    async fn call(self: Arc<Self>, place: usize, is_dear: bool, mut rng: Rng) {
        let limiter = &self.fleet.instance(place).limiter;
        let cost = if is_dear {
            rng.u64(8..1600) >> rng.u8(..4)
        } else {
            rng.choice([1, 1, 1, 1, 1, 2]).unwrap()
        };
        let sent = self.clock.now();
        let mut check = limiter.check(&self.limit, CLIENT).estimate(cost);
        check = check.quota(Quota::new(self.quota.load(Relaxed)));
        if rng.u8(..10) == 0 {
            check = check.and(&BESIDE, rng.u8(..2));
        }
        let patience = Duration::from_millis(if rng.u8(..40) == 0 { 1 } else { 60_000 });
        let mut check = Box::pin(timeout(patience, check));
        let immediate = (&mut check).now_or_never();
        let was_immediate = immediate.is_some();
        let decision = match immediate {
            Some(decision) => decision,
            None => check.await,
        };
        let decided = self.clock.now();
        let count = decision.as_ref().ok().and_then(crate::Decision::limit);
        let answer = match decision {
            Ok(decision) if decision.is_allowed() && rng.u8(..8) == 0 => {
                pass(rng.choice([0, 5, 700]).unwrap()).await;
                decision.refund().await;
                Answer::Undone
            }
            Ok(decision) if decision.is_allowed() => {
                decision.settle(cost).await;
                Answer::Admitted
            }
            Ok(_) if count.is_some_and(|count| count > BESIDE.count()) => Answer::Refused,
            _ => Answer::Undone,
        };
        // A stack tells the count of its tightest limit.
        let count = count
            .filter(|&count| count > BESIDE.count())
            .unwrap_or(self.largest_count.load(Relaxed));
        let call =
            Call { cost, count, sent, decided, ended: self.clock.now(), answer, was_immediate };
        self.log.lock().calls.push(call);
    }

    async fn operate(&self, mut rng: Rng) {
        for _ in 0..2 {
            pass(rng.u64(..ACT / 2)).await;
            let limiter = &self.fleet.instance(rng.usize(..INSTANCES)).limiter;
            let count = rng.u64(13_000..=LARGEST_COUNT);
            let change = rng.u8(..3);
            if change < 2 {
                self.largest_count.fetch_max(count, Relaxed);
            }
            match change {
                0 => self.quota.store(count, Relaxed),
                1 => drop(limiter.set_override(Override::of(&self.limit).count(count)).await),
                _ => {
                    let sent = self.clock.now();
                    // One that has failed may still be run until its deadline.
                    let doubt =
                        if limiter.reset(&self.limit, CLIENT).await.is_ok() { 0 } else { 250 };
                    self.log.lock().resets.push(sent..self.clock.now() + doubt);
                }
            }
        }
    }
}
