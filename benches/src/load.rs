//! Calls a router in this process from many tasks, and checks what it decided.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::http::HeaderValue;
use axum::response::Response;
use futures_util::future::{join_all, try_join_all};
use ratelimit_tests::{Cluster, Proxy, Redis};
use tower::{Layer, Service};

use crate::subject::{Make, Subject, address};

const WARM_UP: Duration = Duration::from_millis(250);
const ROUND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) enum Clients {
    /// So many, taken in turn.
    Even(u32),
    /// So many, of which the nth sends about 1/n as many requests as the first.
    Zipf(u32),
    /// One at a time, replaced every 50,000 requests because no peer admits more than 65,535.
    Hot,
    /// So many, all over their limit of this count.
    Refused(u32, u32),
}

#[derive(Clone, Copy)]
pub(crate) struct Load {
    /// Of the app, each with a limiter and a connection of its own. They share the tasks.
    pub(crate) instances: usize,
    pub(crate) tasks: u32,
    pub(crate) clients: Clients,
    /// Each request names its client in `X-Api-Key`.
    pub(crate) by_header: bool,
    /// Requests to send before the warm-up.
    pub(crate) fill: u32,
    /// The limit's window, if that is so short that units return during a round.
    pub(crate) short_window: Option<Duration>,
}

impl Load {
    pub(crate) const fn on(clients: Clients) -> Self {
        Self { instances: 1, tasks: 256, clients, by_header: false, fill: 0, short_window: None }
    }
}

pub(crate) enum Servers {
    Single(Redis),
    Distant(Redis, Proxy),
    Cluster(Cluster),
}

impl Servers {
    /// Behind a proxy that delays each reply.
    pub(crate) fn distant(delay: Duration) -> Self {
        let redis = Redis::start();
        let proxy = Proxy::start(redis.port, delay);
        Self::Distant(redis, proxy)
    }

    pub(crate) fn url(&self) -> String {
        match self {
            Self::Single(redis) => redis.url(),
            Self::Distant(_, proxy) => proxy.url(),
            Self::Cluster(cluster) => cluster.url(),
        }
    }

    pub(crate) fn nodes(&self) -> &[Redis] {
        match self {
            Self::Single(redis) | Self::Distant(redis, _) => std::slice::from_ref(redis),
            Self::Cluster(cluster) => &cluster.nodes,
        }
    }

    pub(crate) fn run(&self, command: &[&str]) {
        self.nodes().iter().for_each(|node| node.run(command));
    }

    fn cpu_seconds(&self) -> f64 {
        let of = |node: &Redis| {
            ["used_cpu_sys", "used_cpu_user"].map(|field| node.info(field).parse::<f64>().unwrap())
        };
        self.nodes().iter().flat_map(of).sum()
    }
}

pub(crate) struct Sample {
    pub(crate) rate: f64,
    /// Microseconds of Redis's CPU for each request.
    pub(crate) redis_cpu: f64,
    /// Script calls for each request.
    pub(crate) calls: f64,
}

/// For each contender, a sample from each round. The order rotates from round to round.
pub(crate) async fn interleave<T>(
    contenders: &[&Make],
    servers: &Servers,
    rounds: usize,
    measure: impl AsyncFn(&Make) -> T,
) -> Vec<Vec<T>> {
    let mut samples: Vec<Vec<T>> = contenders.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for index in (0..contenders.len()).map(|offset| (round + offset) % contenders.len()) {
            servers.run(&["FLUSHALL"]);
            samples[index].push(measure(contenders[index]).await);
            crate::assert_no_fallback();
        }
    }
    samples
}

pub(crate) async fn measure(make: &Make, load: Load, servers: &Servers) -> Sample {
    let instances = join_all((0..load.instances).map(|_| make(servers.url()))).await;
    let mut driver = Driver { instances, load, sent: 0, total: Tally::default() };
    let fill = if let Clients::Refused(clients, count) = load.clients {
        2 * clients * count
    } else {
        load.fill
    };
    driver.run(Duration::from_mins(1), fill).await;
    driver.run(WARM_UP, u32::MAX).await;

    servers.run(&["CONFIG", "RESETSTAT"]);
    let (cpu, start) = (servers.cpu_seconds(), Instant::now());
    let tally = driver.run(ROUND, u32::MAX).await;
    let (elapsed, requests) = (start.elapsed(), f64::from(tally.admitted + tally.refused));
    let redis_cpu = (servers.cpu_seconds() - cpu) * 1e6 / requests;
    let calls: u64 =
        servers.nodes().iter().map(|node| node.calls("evalsha") + node.calls("eval")).sum();

    driver.verify().await;
    Sample { rate: requests / elapsed.as_secs_f64(), redis_cpu, calls: calls as f64 / requests }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    admitted: u32,
    refused: u32,
}

impl std::ops::Add for Tally {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { admitted: self.admitted + other.admitted, refused: self.refused + other.refused }
    }
}

struct Driver {
    instances: Vec<Subject>,
    load: Load,
    /// Requests so far, so that each phase goes on with the next client.
    sent: u32,
    total: Tally,
}

impl Driver {
    async fn run(&mut self, time: Duration, requests: u32) -> Tally {
        let load = self.load;
        let tasks = (0..load.tasks).zip(self.instances.iter().cycle()).map(|(task, subject)| {
            let Subject { router, limiter, is_layered, .. } = subject;
            let keyed = subject.keyed || load.by_header;
            let numbers =
                (self.sent + task..self.sent.saturating_add(requests)).step_by(load.tasks as usize);
            let (end, router) = (Instant::now() + time, router.clone().with_state(()));
            match limiter.as_ref().filter(|_| !is_layered) {
                Some(limiter) => {
                    tokio::spawn(send(limiter.layer(router), numbers, load.clients, keyed, end))
                }
                None => tokio::spawn(send(router, numbers, load.clients, keyed, end)),
            }
        });
        let tallies = try_join_all(tasks).await.unwrap();
        let furthest =
            tallies.iter().map(|tally| tally.admitted + tally.refused).max().unwrap_or(0);
        let tally = tallies.into_iter().fold(Tally::default(), |sum, tally| sum + tally);
        (self.sent, self.total) = (self.sent + furthest * load.tasks, self.total + tally);
        tally
    }

    async fn verify(&mut self) {
        if let Some(window) = self.load.short_window {
            tokio::time::sleep(window + window / 10).await;
            self.total = Tally::default();
            self.run(window / 10, u32::MAX).await;
        }
        let Tally { admitted, refused } = self.total;
        let clients = match self.load.clients {
            Clients::Even(clients) => clients.min(self.sent),
            Clients::Zipf(clients) | Clients::Refused(clients, _) => clients,
            Clients::Hot => self.sent / 50_000 + 1,
        };
        let Subject { limiter, ledger, .. } = &self.instances[0];
        if let Clients::Refused(_, count) = self.load.clients {
            // The peers' buckets refill a little during the round; a window does not.
            let slack = if limiter.is_some() { 0 } else { 5 * clients };
            let expected = clients * count..=clients * count + slack;
            assert!(expected.contains(&admitted), "{admitted} were admitted");
        } else {
            assert_eq!(refused, 0, "every request should have been admitted");
        }
        for other in self.instances[1..].iter().filter_map(|other| other.limiter.as_ref()) {
            other.shutdown().await;
        }
        if let (Some(limiter), Some(ledger)) = (limiter, ledger) {
            ledger.audit(limiter, clients, admitted).await;
        }
    }
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is below `clients`")]
fn zipf(clients: u32) -> u32 {
    f64::from(clients + 1).powf(fastrand::f64()) as u32 - 1
}

async fn send(
    mut service: impl Service<Request, Response = Response, Error = Infallible>,
    numbers: impl Iterator<Item = u32>,
    clients: Clients,
    keyed: bool,
    end: Instant,
) -> Tally {
    let mut tally = Tally::default();
    for (turn, number) in numbers.enumerate() {
        if turn % 16 == 15 && Instant::now() > end {
            break;
        }
        // Contenders that never wait would otherwise keep the other tasks from running.
        tokio::task::coop::consume_budget().await;
        let client = match clients {
            Clients::Even(clients) | Clients::Refused(clients, _) => number % clients,
            Clients::Zipf(clients) => zipf(clients),
            Clients::Hot => number / 50_000,
        };
        let mut request = Request::new(Body::empty());
        request.extensions_mut().insert(ConnectInfo(SocketAddr::new(address(client), 40_000)));
        if keyed {
            request.headers_mut().insert("x-api-key", HeaderValue::from(client));
        }
        let Ok(response) = service.call(request).await;
        match response.status().as_u16() {
            200 => tally.admitted += 1,
            429 => tally.refused += 1,
            status => panic!("a request got {status}"),
        }
    }
    tally
}
