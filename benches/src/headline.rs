//! The attribute with default settings, against the peers.

use ratelimit_tests::Redis;

use crate::load::{self, Clients, Load, Sample, Servers, interleave};
use crate::ours::{self, Ours, Store};
use crate::subject::Make;
use crate::{Options, chart, compile, http, median, memory, peers, ratio, thousands};

const OURS: &str = "#[rate_limit]";
const CRATE: &str = "tower-rate-limit-redis";
const KIT: &str = "throttle-kit";
const RECIPE: &str = "INCR/EXPIRE/TTL";
const NONE: &str = "no limiter";

fn on_redis(ours: Make, count: u16) -> Vec<(&'static str, Make)> {
    vec![
        (OURS, ours),
        (CRATE, peers::tower_rate_limit_redis(count)),
        (KIT, peers::throttle_kit(count)),
        (RECIPE, peers::recipe(count)),
    ]
}

pub(crate) async fn run(options: &Options) {
    let servers = Servers::Single(Redis::start());
    let thousand = Ours::handler(ours::thousand).audited("thousand");
    let roomy = Ours::handler(ours::roomy).audited("roomy");
    let with_none = |mut contenders: Vec<_>| {
        contenders.push((NONE, peers::no_limiter()));
        contenders
    };
    let many = Load::on(Clients::Even(10_000));
    let loads = [
        ("10,000 keys", many, with_none(on_redis(thousand.on(Store::Redis), 1000))),
        ("One hot key", Load::on(Clients::Hot), on_redis(roomy.on(Store::Redis), 60_000)),
        (
            "Refused flood",
            Load::on(Clients::Refused(100, 100)),
            on_redis(Ours::handler(ours::hundred).on(Store::Redis), 100),
        ),
        ("Lone caller", Load { tasks: 1, ..many }, on_redis(thousand.on(Store::Redis), 1000)),
        (
            "In memory",
            many,
            vec![
                (OURS, thousand.on(Store::Memory)),
                ("tower_governor", peers::tower_governor(1000)),
            ],
        ),
    ];

    println!("Redis {}, {} rounds\n", servers.nodes()[0].info("redis_version"), options.rounds);
    println!(
        "| Load | Limiter | Requests/s | Ours is | Redis CPU, µs | Ours is | Script calls per 1,000 |\n|---|---|--:|--:|--:|--:|--:|"
    );
    let mut bars = Vec::new();
    for (title, load, contenders) in loads.iter().filter(|(title, ..)| options.wants(title)) {
        let makes: Vec<&Make> = contenders.iter().map(|(_, make)| make).collect();
        let measure = async |subject| load::measure(subject, *load, &servers).await;
        let samples = interleave(&makes, &servers, options.rounds, measure).await;
        for ((name, _), theirs) in contenders.iter().zip(&samples) {
            let of = |figure: fn(&Sample) -> f64| {
                (median(theirs.iter().map(figure)), ratio(&samples[0], theirs, figure))
            };
            let ((rate, faster), (cpu, share)) =
                (of(|sample| sample.rate), of(|sample| sample.redis_cpu));
            let redis = if *name == NONE || *title == "In memory" {
                "| |".to_owned()
            } else {
                format!("{cpu:.2} | {share:.2}× | {:.2}", of(|sample| sample.calls).0 * 1000.0)
            };
            println!("| {title} | {name} | {} | {faster:.2}× | {redis} |", thousands(rate));
            bars.push((*title, *name, rate));
        }
    }

    if options.wants("Real HTTP") {
        let contenders = with_none(on_redis(thousand.on(Store::RedisBehindProxy), 1000));
        let makes: Vec<&Make> = contenders.iter().map(|(_, make)| make).collect();
        let samples = interleave(&makes, &servers, options.rounds, http::measure).await;
        println!(
            "\n| Real HTTP | Requests/s | Ours is | p99, ms | Ours is |\n|---|--:|--:|--:|--:|"
        );
        for ((name, _), theirs) in contenders.iter().zip(&samples) {
            let of = |figure: fn(&http::Sample) -> f64| {
                (median(theirs.iter().map(figure)), ratio(&samples[0], theirs, figure))
            };
            let ((rate, faster), (p99, share)) =
                (of(|sample| sample.rate), of(|sample| sample.p99_millis));
            println!("| {name} | {} | {faster:.2}× | {p99:.1} | {share:.2}× |", thousands(rate));
            bars.push(("Real HTTP", *name, rate));
        }
    }

    if options.only.is_empty() {
        println!("\n{}\n\n{}", memory::in_redis().await, compile::report(options));
        bars.retain(|(title, name, _)| *name != NONE || *title == "Real HTTP");
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.svg");
        std::fs::write(path, chart::draw(&bars, OURS)).unwrap();
    }
}
