//! Three instances of an app, a bad network and a real Redis, all on one simulated clock.
//!
//! Each seed draws its own requests and faults, and the `oracle` then judges what the clients saw.
//! `SIMULATION_SEEDS=0..10000 cargo test --release --lib simulation` looks harder.

mod app;
mod billing;
mod billing_oracle;
mod busy;
mod busy_oracle;
mod calendar;
mod clients;
mod comparison;
mod connection;
mod documents;
mod faults;
mod history;
mod logins;
mod network;
mod oracle;
mod prefetch;
mod scene;
mod waiting;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use ratelimit_tests::Redis;
use tokio::time::sleep;

use self::app::Fleet;
use self::busy_oracle::Answer;
use self::faults::trouble;
use self::history::{Balance, History, Stopwatch};
use self::network::Server;

const INSTANCES: usize = 3;
/// In milliseconds, like all times here.
const TRAFFIC: u64 = 10_000;
/// Longer than any request, fault or slot's lease.
const AFTERMATH: u64 = 16_000;

async fn pass(milliseconds: u64) {
    sleep(Duration::from_millis(milliseconds)).await;
}

async fn simulate(seed: u64, redis: &Redis) -> History {
    let mut rng = Rng::with_seed(seed);
    let clock = Stopwatch::start();
    let server = Server::new(redis, clock, seed.is_multiple_of(3));
    let fleet = Arc::new(Fleet::start(server, rng.fork()).await);
    let history = Arc::<Mutex<History>>::default();

    let troubles = join_all(
        (0..INSTANCES).map(|place| trouble(&fleet, place, rng.fork(), TRAFFIC, &history, clock)),
    );
    let crowd = clients::crowd(&fleet, rng.fork(), &history, clock);
    let patient = join_all(
        (0..3).map(|number| clients::patient(number, &fleet, rng.fork(), &history, clock)),
    );
    futures_util::future::join3(troubles, crowd, patient).await;
    pass(AFTERMATH).await;

    let limiter = fleet.instance(0).limiter.clone();
    for (limit, client) in oracle::balances_wanted() {
        let found = limiter.peek(limit, clients::address(client)).await.unwrap();
        let balance =
            Balance { limit, client, remaining: found.remaining(), is_banned: found.is_banned() };
        history.lock().balances.push(balance);
    }
    std::mem::take(&mut history.lock())
}

fn seeds() -> Range<u64> {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..12".to_owned());
    let (first, end) = seeds.split_once("..").expect("a range, such as 0..10000");
    first.parse().unwrap()..end.parse().unwrap()
}

/// On an empty Redis and a fresh clock.
fn run<T>(redis: &Redis, simulation: impl Future<Output = T>) -> T {
    redis.run(&["FLUSHALL"]);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(simulation)
}

#[test]
fn the_promises_hold_through_every_fault() {
    let redis = Redis::start();
    let mut statuses = std::collections::BTreeMap::<Option<u16>, u64>::new();
    for seed in seeds() {
        let history = run(&redis, simulate(seed, &redis));
        if let Err(violation) = oracle::judge(&history).and_then(|()| logins::judge(&history)) {
            panic!(
                "seed {seed}: {violation}\n{:?}\ncrashes {:?}",
                history.troubles, history.crashes
            );
        }
        for request in &history.requests {
            *statuses.entry(request.status).or_default() += 1;
        }
    }
    println!("requests by status: {statuses:?}");
    // An oracle that is shown no trouble proves nothing.
    for status in [None, Some(200), Some(401), Some(429), Some(503), Some(504)] {
        assert!(statuses.contains_key(&status), "no request ended with {status:?}");
    }
}

#[test]
fn the_promises_hold_for_a_busy_client() {
    let redis = Redis::start();
    let (mut admitted, mut at_once, mut refused) = (0, 0, 0);
    for seed in seeds() {
        let log = run(&redis, busy::simulate(seed, &redis));
        if let Err(violation) = busy_oracle::judge(&log) {
            panic!(
                "seed {seed}: {violation}\n{:?}\n{:?}\n{:?}",
                log.period, log.faults, log.resets
            );
        }
        for call in &log.calls {
            admitted += u64::from(call.answer == Answer::Admitted);
            at_once += u64::from(call.answer == Answer::Admitted && call.was_immediate);
            refused += u64::from(call.answer == Answer::Refused);
        }
    }
    println!("{admitted} admitted, {at_once} of them from prefetches, and {refused} refused");
    assert!(at_once > admitted / 10 && refused > admitted / 10);
}
