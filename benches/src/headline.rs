//! The attribute with default settings, against the peers.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use ratelimit_runtime::{RateLimitLayer, limit};
use ratelimit_tests::Redis;

use crate::load::{self, Clients, Load, Sample, Servers, interleave};
use crate::ours::{self, Ours, Store};
use crate::subject::Make;
use crate::{Options, chart, http, median, peers, ratio, thousands};

const OURS: &str = "#[rate_limit]";
const CRATE: &str = "tower-rate-limit-redis";
const NONE: &str = "no limiter";
/// The most in a minute that tower-rate-limit-redis takes.
const PEERS_LARGEST: u16 = 60_000;

type Contenders = Vec<(&'static str, Make)>;
/// A load, a limiter and its rate.
type Bar = (&'static str, &'static str, f64);

fn on_redis(ours: Make, count: u16) -> Contenders {
    vec![
        (OURS, ours),
        (CRATE, peers::tower_rate_limit_redis(count)),
        ("throttle-kit", peers::throttle_kit(count)),
        ("INCR/EXPIRE/TTL", peers::recipe(count)),
    ]
}

fn loads() -> Vec<(&'static str, Load, Contenders)> {
    let large =
        || on_redis(Ours::handler("billion", ours::billion).on(Store::Redis), PEERS_LARGEST);
    let thousand = || on_redis(Ours::plain().on(Store::Redis), 1000);
    let hundred = || on_redis(Ours::handler("hundred", ours::hundred).on(Store::Redis), 100);
    let layer = RateLimitLayer::new(&limit!(100, per = "60s", name = "floor"));
    let layered = Ours::router("floor", Router::new().route("/", get(ours::billion)).layer(layer));
    let in_memory = vec![
        (OURS, Ours::plain().on(Store::Memory)),
        ("tower_governor", peers::tower_governor(1000)),
    ];

    let (hot, skewed) =
        (Load::on(Clients::Hot), Load { fill: 300_000, ..Load::on(Clients::Zipf(100_000)) });
    let (many, cold) = (Load::on(Clients::Even(10_000)), Load::on(Clients::Even(1_000_000)));
    let flood = Load::on(Clients::Refused(100, 100));
    [
        ("One hot key", hot, large()),
        ("One hot key, one task", Load { tasks: 1, ..hot }, large()),
        ("100,000 skewed keys", skewed, large()),
        ("Skewed keys, 16 instances", Load { instances: 16, tasks: 64, ..skewed }, large()),
        ("10,000 keys", many, thousand()),
        ("A million cold keys", cold, hundred()),
        ("Cold keys, one task", Load { tasks: 1, ..cold }, hundred()),
        ("Cold keys, one task, 1 ms away", Load { tasks: 1, ..cold }, hundred()),
        ("Refused flood", flood, hundred()),
        ("Refused flood at a layer", flood, on_redis(layered.on(Store::Redis), 100)),
        ("In memory", many, in_memory),
    ]
    .into_iter()
    .chain(by_header([hot, flood, many]))
    .chain(ordinary_clients(cold))
    .collect()
}

/// The limiter is installed with `.layer(limiter)`, and a header names the client.
fn by_header(loads: [Load; 3]) -> [(&'static str, Load, Contenders); 4] {
    let [hot, flood, many] = loads.map(|load| Load { by_header: true, ..load });
    let on = |ours: Ours, store| (OURS, ours.layered_by_header().on(store));
    let large = on(Ours::handler("billion_by_header", ours::billion_by_header), Store::Redis);
    let small = on(Ours::handler("hundred_by_header", ours::hundred_by_header), Store::Redis);
    let local = on(Ours::handler("thousand_by_header", ours::thousand_by_header), Store::Memory);
    let limit = limit!(100, per = "60s", key = "header(x-api-key)", name = "floor_by_header");
    let router =
        Router::new().route("/", get(ours::billion_by_header)).layer(RateLimitLayer::new(&limit));
    let layered = on(Ours::router("floor_by_header", router), Store::Redis);
    let peer = |count| (CRATE, peers::tower_rate_limit_redis(count));
    [
        ("One hot key, by header", hot, vec![large, peer(PEERS_LARGEST)]),
        ("Refused flood, by header", flood, vec![small, peer(100)]),
        ("Refused flood at a layer, by header", flood, vec![layered, peer(100)]),
        (
            "In memory, by header",
            many,
            vec![local, ("tower_governor", peers::tower_governor_by_header(1000))],
        ),
    ]
}

/// A million clients at 100 a minute, named by a header.
fn ordinary_clients(cold: Load) -> [(&'static str, Load, Contenders); 4] {
    [
        ("Ordinary clients, 16 instances", 16, 64),
        ("Ordinary clients, one instance", 1, 256),
        ("Ordinary clients, one task", 1, 1),
        ("Ordinary clients, one task, 1 ms away", 1, 1),
    ]
    .map(|(title, instances, tasks)| {
        let ours = Ours::handler("hundred_by_header", ours::hundred_by_header).layered_by_header();
        let contenders =
            vec![(OURS, ours.on(Store::Redis)), (CRATE, peers::tower_rate_limit_redis(100))];
        (title, Load { instances, tasks, by_header: true, ..cold }, contenders)
    })
}

pub(crate) async fn run(options: &Options) {
    let mut bars = in_process(options).await;
    bars.extend(over_http(options).await);
    if options.only.is_empty() && !options.alone {
        bars.retain(|(_, name, _)| [OURS, CRATE, "tower_governor"].contains(name));
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.svg");
        std::fs::write(path, chart::draw(&bars, OURS)).unwrap();
    }
}

async fn in_process(options: &Options) -> Vec<Bar> {
    println!("Redis {}, {} rounds\n", Redis::start().info("redis_version"), options.rounds);
    println!(
        "| Load | Limiter | Requests/s | Ours is | In the worst round | Redis CPU, µs | Script calls per 1,000 |\n|---|---|--:|--:|--:|--:|--:|"
    );
    let mut bars = Vec::new();
    for (title, load, mut contenders) in
        loads().into_iter().filter(|(title, ..)| options.wants(title))
    {
        let servers = if title.ends_with("1 ms away") {
            Servers::distant(Duration::from_millis(1))
        } else {
            Servers::Single(Redis::start())
        };
        if options.alone {
            contenders.truncate(1);
        }
        let makes: Vec<&Make> = contenders.iter().map(|(_, make)| make).collect();
        let measure = async |make: &Make| load::measure(make, load, &servers).await;
        let samples = interleave(&makes, &servers, options.rounds, measure).await;
        for ((name, _), theirs) in contenders.iter().zip(&samples) {
            let of = |figure: fn(&Sample) -> f64| median(theirs.iter().map(figure));
            let rate = of(|sample| sample.rate);
            let ratios =
                samples[0].iter().zip(theirs).map(|(ours, theirs)| ours.rate / theirs.rate);
            let (usual, worst) = (median(ratios.clone()), ratios.fold(f64::MAX, f64::min));
            let (cpu, calls) = (of(|sample| sample.redis_cpu), 1000.0 * of(|sample| sample.calls));
            println!(
                "| {title} | {name} | {} | {usual:.2}× | {worst:.2}× | {cpu:.2} | {calls:.2} |",
                thousands(rate)
            );
            bars.push((title, *name, rate));
        }
    }
    bars
}

async fn over_http(options: &Options) -> Vec<Bar> {
    println!("\n| Load | Limiter | Requests/s | Ours is | p99, ms |\n|---|---|--:|--:|--:|");
    let servers = Servers::Single(Redis::start());
    let mut bars = Vec::new();
    for (title, clients, ours, count) in [
        ("Real HTTP, 100 busy keys", 100, Ours::handler("billion", ours::billion), PEERS_LARGEST),
        ("Real HTTP, 10,000 keys", 10_000, Ours::plain(), 1000),
    ] {
        if !options.wants(title) {
            continue;
        }
        let mut contenders = on_redis(ours.on(Store::RedisBehindProxy), count);
        contenders.push((NONE, peers::no_limiter()));
        let makes: Vec<&Make> = contenders.iter().map(|(_, make)| make).collect();
        let measure = async |make: &Make| http::measure(make(servers.url()).await, clients).await;
        let samples = interleave(&makes, &servers, options.rounds, measure).await;
        for ((name, _), theirs) in contenders.iter().zip(&samples) {
            let rate = median(theirs.iter().map(|sample| sample.rate));
            let p99 = median(theirs.iter().map(|sample| sample.p99_millis));
            let ours = ratio(&samples[0], theirs, |sample| sample.rate);
            println!("| {title} | {name} | {} | {ours:.2}× | {p99:.1} |", thousands(rate));
            bars.push((title, *name, rate));
        }
    }
    bars
}
