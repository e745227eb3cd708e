//! Tenants with billing periods, whose requests stream and hang up, on a network with every fault but a crash.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use fastrand::Rng;
use futures_util::future::{join, join_all, select};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use ratelimit_tests::Redis;
use tower::ServiceExt;

use super::billing_oracle::{Account, Notice, Renewal, Request, judge};
use super::history::Stopwatch;
use super::network::{Fault, Link, START, Server};
use super::{INSTANCES, TRAFFIC, pass, run, seeds};
use crate::{Caller, Charge, Limit, Quota, RateLimiter, limit, rate_limit};

const TENANTS: usize = 4;
const MONTH: Duration = Duration::from_secs(30 * 86_400);
/// Longer than any request, and than any fault with the recovery from it.
const CALM: u64 = 4500;

static TOKENS: Limit = limit!(
    1,
    per = "calendar month",
    key = "tenant",
    name = "tokens",
    notify_at = [50, 80, 100],
    crate = crate
);

/// What a request's handler is to do. It notes what the request has come to cost.
#[derive(Clone)]
struct Script {
    estimate: u64,
    tokens: u64,
    cost: Arc<Mutex<Option<u64>>>,
}

#[rate_limit(use = TOKENS, cost = script.estimate, crate = crate)]
async fn plain(script: Extension<Script>) {
    *script.cost.lock() = Some(script.estimate);
}

#[rate_limit(use = TOKENS, cost = script.estimate, crate = crate)]
async fn settled(script: Extension<Script>, charge: Charge) {
    *script.cost.lock() = Some(script.estimate);
    pass(script.tokens * 10).await;
    *script.cost.lock() = Some(script.tokens);
    charge.settle(script.tokens).await;
}

#[rate_limit(use = TOKENS, cost = script.estimate, crate = crate)]
async fn streamed(Extension(script): Extension<Script>, charge: Charge) -> Body {
    *script.cost.lock() = Some(0);
    charge.add(0);
    let tokens = stream::iter(1..=script.tokens / 10).then(|tens| async move {
        pass(100).await;
        tens
    });
    Body::from_stream(tokens.map(move |tens| {
        *script.cost.lock() = Some(tens * 10);
        charge.add(10);
        Ok::<_, Infallible>("ten tokens")
    }))
}

struct Instance {
    link: Arc<Link>,
    limiter: RateLimiter,
    router: Router,
}

struct World {
    clock: Stopwatch,
    instances: Vec<Instance>,
    accounts: Vec<Arc<Mutex<Account>>>,
}

impl World {
    async fn start(redis: &Redis, seed: u64, rng: &mut Rng) -> Self {
        let clock = Stopwatch::start();
        let server = Server::new(redis, clock, seed.is_multiple_of(3));
        let accounts: Vec<_> =
            (0..TENANTS).map(|_| Arc::new(Mutex::new(random_account(rng)))).collect();
        let mut instances = Vec::new();
        for _ in 0..INSTANCES {
            let ((link, network), accounts) = (Link::open(&server, rng.fork()), accounts.clone());
            let builder =
                RateLimiter::simulated(network).max_memory(4_000_000).on_threshold(move |event| {
                    let notice = Notice {
                        percent: event.percent().into(),
                        used: event.used(),
                        at: clock.now(),
                    };
                    accounts[event.client().parse::<usize>().unwrap()].lock().notices.push(notice);
                });
            let limiter = builder.build().unwrap();
            limiter.connect().await.unwrap();
            let routes = Router::new().route("/plain", get(plain)).route("/settled", get(settled));
            let app = routes.route("/streamed", get(streamed)).layer(limiter.clone());
            instances.push(Instance { link, limiter, router: app });
        }
        Self { clock, instances, accounts }
    }

    /// As the billing system has it now.
    fn caller(&self, tenant: usize, lag: u64) -> Caller {
        let (account, now) = (self.accounts[tenant].lock(), self.clock.now());
        let time = |millis| {
            SystemTime::UNIX_EPOCH + Duration::from_micros(START) + Duration::from_millis(millis)
        };
        let (start, end) = match account.renewal {
            None => (time(0) - MONTH, time(0) + MONTH),
            Some(Renewal { due, recorded }) if now < recorded + lag => {
                (time(due) - MONTH, time(due))
            }
            Some(Renewal { due, .. }) => (time(due), time(due) + MONTH),
        };
        let quota = Quota::new(account.count_at(now)).between(start, end).overage(account.overage);
        Caller::new("someone").tenant(tenant).quota("tokens", quota)
    }

    async fn trouble(&self, instance: &Instance, mut rng: Rng, until: u64) {
        while self.clock.now() < until {
            pass(rng.u64(500..3000)).await;
            instance.link.set(rng.choice(Fault::ALL));
            pass(rng.choice([30, 200, 400, 1500]).unwrap()).await;
            instance.link.set(None);
        }
    }

    async fn send(&self, tenant: usize, mut rng: Rng) {
        let place = rng.usize(..INSTANCES);
        let script =
            Script { estimate: rng.u64(1..100), tokens: rng.u64(..130), cost: Arc::default() };
        let path = rng.choice(["/plain", "/settled", "/streamed"]).unwrap();
        // Each instance hears of a renewal at its own time.
        let request =
            axum::http::Request::get(path).extension(self.caller(tenant, 300 * place as u64));
        let request = request.extension(script.clone()).body(Body::empty()).unwrap();
        let patience =
            if rng.u8(..4) == 0 { rng.choice([0, 1, 2, 50, 300, 700]).unwrap() } else { 60_000 };

        let sent = self.clock.now();
        let exchange = async {
            let response = self.instances[place].router.clone().oneshot(request).await.unwrap();
            assert_eq!(response.status() == StatusCode::OK, script.cost.lock().is_some());
            axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
        };
        select(pin!(pass(patience)), pin!(exchange)).await;
        let final_at_once = if path == "/plain" { script.estimate } else { 0 };
        let request =
            Request { sent, ended: self.clock.now(), cost: *script.cost.lock(), final_at_once };
        self.accounts[tenant].lock().requests.push(request);
    }

    /// Some tenants pause around their renewal and their top-up, so that it is certain what came before.
    async fn traffic(&self, tenant: usize, mut rng: Rng, pauses: bool) {
        let changes = self.accounts[tenant].lock().changes();
        let is_paused = |at: u64| {
            pauses
                && changes
                    .iter()
                    .any(|&change| (change.saturating_sub(CALM)..change + 20).contains(&at))
        };
        let mut times: Vec<u64> = (0..rng.usize(10..40)).map(|_| rng.u64(..2 * TRAFFIC)).collect();
        times.retain(|&at| !is_paused(at));
        let at_its_time = |at| {
            let rng = rng.fork();
            async move {
                pass(at - self.clock.now().min(at)).await;
                self.send(tenant, rng).await;
            }
        };
        join_all(times.into_iter().map(at_its_time)).await;
    }
}

fn random_account(rng: &mut Rng) -> Account {
    let (count, at) = (rng.u64(300..1200), rng.u64(7000..11_000));
    let mut account =
        Account { count, overage: rng.choice([0, 500]).unwrap(), ..Account::default() };
    match rng.u8(..4) {
        0 => account.renewal = Some(Renewal { due: at, recorded: at - rng.u64(..6500) }),
        1 => account.renewal = Some(Renewal { due: at, recorded: at + rng.u64(..3000) }),
        2 => account.top_up = Some((at, count + rng.u64(1..count))),
        _ => {}
    }
    account
}

async fn simulate(seed: u64, redis: &Redis) -> Vec<Account> {
    let mut rng = Rng::with_seed(seed);
    let world = World::start(redis, seed, &mut rng).await;
    let troubles = join_all(
        world.instances.iter().map(|instance| world.trouble(instance, rng.fork(), 2 * TRAFFIC)),
    );
    let traffic =
        join_all((0..TENANTS).map(|tenant| world.traffic(tenant, rng.fork(), tenant > 0)));
    join(troubles, traffic).await;
    pass(CALM).await;
    for tenant in 0..TENANTS {
        let peek = world.instances[0].limiter.peek(&TOKENS, world.caller(tenant, 0)).await.unwrap();
        world.accounts[tenant].lock().used = peek.used().unwrap();
    }
    world.accounts.iter().map(|account| std::mem::take(&mut *account.lock())).collect()
}

#[test]
fn usage_and_thresholds_are_right_through_every_fault() {
    let redis = Redis::start();
    let (mut accounts, mut exact, mut notices, mut doubtful) = (0, 0, 0, 0);
    for seed in seeds() {
        for account in run(&redis, simulate(seed, &redis)) {
            let findings = judge(&account, CALM)
                .unwrap_or_else(|violation| panic!("seed {seed}: {violation}\n{account:#?}"));
            accounts += 1;
            exact += usize::from(findings.is_exact);
            notices += account.notices.len();
            doubtful += findings.doubtful_notices;
        }
    }
    println!(
        "{exact} of {accounts} accounts had one right usage; of {notices} notices, {doubtful} rested on a charge that was undone"
    );
    assert!(4 * exact >= 3 * accounts && notices > accounts);
}
