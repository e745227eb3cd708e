//! Every algorithm, feature and interface, and harder loads. Each row is measured in turn with
//! the plain attribute, and given as a share of its rate.

use std::hint::black_box;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_runtime::{
    Builder, Caller, Charge, Limit, Override, Quota, RateLimitLayer, RateLimiter, limit, rate_limit,
};
use ratelimit_tests::{Cluster, Redis};

use crate::load::{self, Clients, Load, Sample, Servers, interleave};
use crate::ours::{self, Ours, Store};
use crate::subject::{Make, address};
use crate::{Options, median, peers, ratio, thousands};

/// The first requests make the counters before the round begins.
const MANY: Load = Load { fill: 100_000, ..Load::on(Clients::Even(10_000)) };
const MINUTE: Duration = Duration::from_mins(1);
static RENEWAL: LazyLock<SystemTime> = LazyLock::new(|| SystemTime::now() + 600 * MINUTE);
type Peer = ConnectInfo<SocketAddr>;

/// A handler with these attributes and arguments. The first limit gets the name, and is audited.
macro_rules! attribute {
    ($name:tt: ($($first:tt)*) $(($($others:tt)*))* $(|$($argument:ident: $type:ty),*|)? $(=> $body:expr)?) => {{
        #[rate_limit($($first)*, name = $name)]
        $(#[rate_limit($($others)*)])*
        async fn handler($($($argument: $type),*)?) -> &'static str {
            $($body;)?
            "ok"
        }
        Ours::handler($name, handler)
    }};
}

fn layer(limit: Limit) -> Ours {
    Ours::router(
        limit.name(),
        Router::new().route("/", get(async || "ok")).layer(RateLimitLayer::new(&limit)),
    )
}

fn direct(limit: Limit) -> Ours {
    Ours::handler(limit.name(), async move |limiter: RateLimiter, ConnectInfo(peer): Peer| {
        if limiter.check(&limit, peer).await.is_allowed() {
            Ok("ok")
        } else {
            Err(StatusCode::TOO_MANY_REQUESTS)
        }
    })
}

fn configured(url: Option<&str>) -> Builder {
    let limits = serde_json::json!({ "configured": { "count": 1000, "per": "60s" } });
    let config = serde_json::json!({ "store": url.unwrap_or("memory"), "limits": limits });
    ours::with_hooks(RateLimiter::from_config(serde_json::from_value(config).unwrap()))
}

fn with_quotas(url: Option<&str>) -> Builder {
    ours::limiter(url)
        .verify_api_key(async |key| Ok(Some(Caller::new(key).quota("bought", Quota::new(1000)))))
}

async fn usage(limiter: RateLimiter, ConnectInfo(peer): Peer) {
    let listed = |name| name == "keyed" || name == "plans";
    let usage = limiter.usage(Caller::new(peer.ip())).await.unwrap();
    assert_eq!(usage.iter().filter(|usage| listed(usage.name)).count(), 2);
}

fn stacked() -> Ours {
    attribute!("stacked": (1000, per = "60s") (10_000, per = "1h") (100_000, per = "1d", algo = "fixed"))
}

fn stacked_by_header() -> Ours {
    attribute!("stacked_by_header": (1000, per = "60s", key = "header(x-api-key)")
        (10_000, per = "1h", key = "header(x-api-key)")
        (100_000, per = "1d", algo = "fixed", key = "header(x-api-key)"))
}

type Row = (String, Ours);

fn rows<const N: usize>(rows: [(&str, Ours); N]) -> Vec<Row> {
    rows.map(|(title, ours)| (title.to_owned(), ours)).into()
}

/// What a layer and a direct call can do too, through each of the three.
fn interfaces() -> Vec<Row> {
    macro_rules! each_way {
        ($title:literal, $name:tt, $units:literal: $($options:tt)*) => {{
            let limit = limit!($($options)*, name = $name);
            [("attribute", attribute!($name: ($($options)*))), ("layer", layer(limit)), ("direct call", direct(limit))]
                .map(|(way, ours)| (format!("{}, {way}", $title), ours.leaving($units)))
        }};
    }
    [
        each_way!("`sliding`", "s", 1: 1000, per = "60s"),
        each_way!("`fixed`", "f", 1: 1000, per = "60s", algo = "fixed"),
        each_way!("calendar month", "m", 1: 1000, per = "calendar month", zone = "Asia/Tokyo"),
        each_way!("`notify_at`", "n", 1: 1000, per = "calendar month", notify_at = [80, 100]),
        each_way!("`token_bucket`", "t", 1: 1000, per = "1d", algo = "token_bucket"),
        each_way!("`concurrent`", "c", 0: 1000, algo = "concurrent"),
        each_way!("`ban`", "b", 1: 1000, per = "60s", ban = "15m"),
    ]
    .concat()
}

/// Charges that are changed afterwards, and stacks.
fn amendments() -> Vec<Row> {
    static ESTIMATE: Limit = limit!(9000, per = "60s", cost = 9, name = "estimate");
    let settling = async |charge: Charge| charge.settle(5).await;
    let settling_layer =
        Router::new().route("/", get(settling)).layer(RateLimitLayer::new(&ESTIMATE));
    let settling_call = async |limiter: RateLimiter, ConnectInfo(peer): Peer| {
        limiter.check(&ESTIMATE, peer).estimate(9).await.settle(5).await;
    };
    let stacked_call = async |limiter: RateLimiter, ConnectInfo(peer): Peer| {
        let check = limiter.check(&limit!(1000, per = "60s", name = "first"), peer);
        let check = check.and(&limit!(10_000, per = "1h", name = "second"), peer);
        assert!(
            check
                .and(&limit!(100_000, per = "1d", algo = "fixed", name = "third"), peer)
                .await
                .is_allowed()
        );
    };
    let refunding = limit!(1000, per = "60s", charge_on = "401", name = "refunded");
    rows([
        ("`settle`, attribute", attribute!("settle": (9000, per = "60s", cost = 9) |charge: Charge| => charge.settle(5).await).leaving(5)),
        ("`add`, five times", attribute!("add": (9000, per = "60s", cost = 9) |charge: Charge| => (0..5).for_each(|_| charge.add(1))).leaving(5)),
        ("`add`, a thousand times", attribute!("adds": (9_000_000, per = "60s", algo = "fixed", cost = 1000, ban = "1m") |charge: Charge| => (0..1000).for_each(|_| charge.add(1))).leaving(1000)),
        ("`settle`, layer", Ours::router("estimate", settling_layer).leaving(5)),
        ("`settle`, direct call", Ours::handler("estimate", settling_call).leaving(5)),
        ("`charge_on`, kept", attribute!("kept": (1000, per = "60s", charge_on = "2xx"))),
        ("`charge_on`, refunded, attribute", attribute!("refunded": (1000, per = "60s", charge_on = "401")).leaving(0)),
        ("`charge_on`, refunded, layer", layer(refunding).leaving(0)),
        ("`charge_on` with `ban`", attribute!("login": (1000, per = "60s", charge_on = "401", ban = "15m")).leaving(0)),
        ("`reset_on`, every time", attribute!("reset": (1000, per = "60s", key_by = peer.ip(), reset_on = "2xx") |peer: Peer|).leaving(0)),
        ("three stacked limits, attribute", stacked()),
        ("three stacked limits, by header", stacked_by_header().layered_by_header()),
        ("three stacked limits, direct call", Ours::handler("first", stacked_call)),
    ])
}

fn options() -> Vec<Row> {
    let waiting = async |limiter: RateLimiter, ConnectInfo(peer): Peer| {
        let check = limiter.check(&limit!(1000, per = "60s", name = "waiting"), peer);
        assert!(check.wait_up_to(Duration::from_secs(1)).await.is_allowed());
    };
    let caller = attribute!("caller": (1000, per = "60s", key = "user|ip", caller = Caller::new(peer.ip())) |peer: Peer|);
    rows([
        ("direct call that may wait", Ours::handler("waiting", waiting)),
        ("`api_key`", attribute!("keyed": (1000, per = "60s", key = "api_key|ip")).with_api_keys()),
        (
            "`api_key` with `plans`",
            attribute!("plans": (1000, per = "60s", key = "api_key", plans(pro = 5000)))
                .with_api_keys(),
        ),
        ("`key_by`", attribute!("key_by": (1000, per = "60s", key_by = peer.ip()) |peer: Peer|)),
        ("`caller`", caller.by_caller(|client| Caller::new(address(client)))),
        (
            "the same handler without `caller`",
            attribute!("made": (1000, per = "60s") |peer: Peer| => black_box(Caller::new(peer.ip()))),
        ),
        (
            "`cost` expression",
            attribute!("cost": (5000, per = "60s", cost = black_box(5))).leaving(5),
        ),
        ("`quota`", attribute!("quota": (5, per = "60s", quota = Some(Quota::new(1000))))),
        (
            "`quota` with a billing period and overage",
            attribute!("until": (5, per = "calendar month", quota = Some(Quota::new(1000).between(SystemTime::UNIX_EPOCH, *RENEWAL).overage(100)))),
        ),
        (
            "`quota` with a window",
            attribute!("per": (5, per = "1s", quota = Some(Quota::new(1000).per(MINUTE)))),
        ),
        (
            "a caller's quota",
            attribute!("bought": (5, per = "60s", key = "api_key|ip"))
                .with_api_keys()
                .with_limiter(with_quotas),
        ),
        ("growing `ban`", attribute!("bans": (1000, per = "60s", ban = ["15m", "1h"]))),
        ("`shadow`", attribute!("shadow": (1000, per = "60s", shadow))),
        ("`usage` of two limits", Ours::handler("thousand", usage).leaving(0)),
    ])
}

fn settings() -> Vec<Row> {
    let with = |limiter| Ours::plain().with_limiter(limiter);
    let built = Limit::builder("built", 1000, MINUTE).build().unwrap();
    let doubled =
        |url: Option<&str>| ours::limiter(url).overrides([Override::of("scaled").scale(2)]);
    rows([
        ("count 10^9, which is prefetched", Ours::handler("billion", ours::billion)),
        ("`name_clients`", with(|url| ours::limiter(url).name_clients())),
        ("empty `on_decision` hook", with(|url| ours::limiter(url).on_decision(|_| {}))),
        ("1,000 blocks", Ours::plain().with_blocks(1000)),
        ("`key_secret`", with(|url| ours::limiter(url).key_secret("for the benchmark"))),
        (
            "configured count and window",
            attribute!("configured": (5, per = "1s")).with_limiter(configured),
        ),
        ("built at run time, layer", layer(built)),
        ("built at run time, direct call", direct(built)),
        ("override that scales", attribute!("scaled": (500, per = "60s")).with_limiter(doubled)),
    ])
}

fn loads() -> Vec<(&'static str, Ours, Load)> {
    let even = |clients| Load::on(Clients::Even(clients));
    let filled = |clients| Load { fill: clients, ..even(clients) };
    // Each key is hit in nearly every hundredth of the window, so its log has 100 entries.
    let full_logs = |clients| Load {
        fill: 300_000,
        short_window: Some(Duration::from_secs(1)),
        ..even(clients)
    };
    let full = attribute!("full": (1_000_000, per = "1s"));
    let bucket = attribute!("wide": (1, per = "1d", algo = "token_bucket", burst = 1_000_000_000));
    vec![
        ("1 key, count 10^9", Ours::handler("billion", ours::billion), even(1)),
        ("1 key, `token_bucket` of 10^9", bucket, even(1)),
        ("100,000 keys", Ours::plain(), filled(100_000)),
        ("500,000 keys", Ours::plain(), filled(500_000)),
        ("count 100, 100,000 keys", Ours::handler("hundred", ours::hundred), filled(100_000)),
        ("full logs, 1,000 keys", full.clone(), full_logs(1000)),
        ("full logs, 100 keys", full, full_logs(100)),
    ]
}

pub(crate) async fn run(options: &Options) {
    let servers = Servers::Single(Redis::start());
    println!(
        "| Case | On Redis | Of plain | Redis CPU, µs | In memory | Of plain |\n|---|--:|--:|--:|--:|--:|"
    );
    let features = [interfaces(), amendments(), self::options(), settings()].concat();
    let features = features.into_iter().map(|(title, ours)| (title, ours, MANY));
    let loads = loads().into_iter().map(|(title, ours, load)| (title.to_owned(), ours, load));
    for (title, ours, load) in features.chain(loads).filter(|(title, ..)| options.wants(title)) {
        let mut cells = Vec::new();
        for store in [Store::Redis, Store::Memory] {
            let (mut these, mut plains) = (Vec::new(), Vec::new());
            for _ in 0..options.rounds {
                plains.push(sample(&ours.baseline().on(store), MANY, &servers).await);
                these.push(sample(&ours.on(store), load, &servers).await);
            }
            cells.push(thousands(median(these.iter().map(|sample| sample.rate))));
            cells.push(format!("{:.2}", ratio(&these, &plains, |sample| sample.rate)));
            if let Store::Redis = store {
                cells.push(format!("{:.1}", median(these.iter().map(|sample| sample.redis_cpu))));
            }
        }
        println!("| {title} | {} |", cells.join(" | "));
    }
    topologies(options).await;
}

async fn sample(make: &Make, load: Load, servers: &Servers) -> Sample {
    let measure = async |make: &Make| load::measure(make, load, servers).await;
    interleave(&[make], servers, 1, measure).await.remove(0).remove(0)
}

async fn topologies(options: &Options) {
    let distant = || Servers::distant(Duration::from_millis(1));
    let cluster = || Servers::Cluster(Cluster::start());
    let small = Ours::handler("hundred", ours::hundred);
    let spanning =
        attribute!("spanning": (100, per = "60s") (1_000_000_000, per = "60s", key = "global"));
    let cold = Load::on(Clients::Even(100_000));
    println!(
        "\n| Redis | Requests/s | Redis CPU, µs | Script calls for each request | Against tower-rate-limit-redis |\n|---|--:|--:|--:|--:|"
    );
    let rows: [(_, &dyn Fn() -> Servers, _, _); 9] = [
        ("1 ms away, 16 tasks", &distant, &Ours::plain(), Load { tasks: 16, ..MANY }),
        ("1 ms away, 256 tasks", &distant, &Ours::plain(), MANY),
        ("Cluster, 10,000 keys", &cluster, &Ours::plain(), MANY),
        (
            "Cluster, skewed keys",
            &cluster,
            &Ours::handler("billion", ours::billion),
            Load::on(Clients::Zipf(100_000)),
        ),
        ("Cluster, cold keys", &cluster, &small, cold),
        ("Cluster, three stacked limits", &cluster, &stacked(), MANY),
        (
            "Cluster, the stack on 5,000 keys",
            &cluster,
            &stacked(),
            Load { clients: Clients::Even(5000), ..MANY },
        ),
        ("Cluster, cold keys under a global limit", &cluster, &spanning, cold),
        ("Cluster, the same with one task", &cluster, &spanning, Load { tasks: 1, ..cold }),
    ];
    for (title, servers, ours, load) in rows.into_iter().filter(|(title, ..)| options.wants(title))
    {
        let (servers, ours, peer) =
            (servers(), ours.on(Store::Redis), peers::tower_rate_limit_redis(1000));
        // The peer has no Cluster support.
        let contenders =
            if let Servers::Cluster(_) = servers { vec![&ours] } else { vec![&ours, &peer] };
        let measure = async |make: &Make| load::measure(make, load, &servers).await;
        let samples = interleave(&contenders, &servers, options.rounds, measure).await;
        let of = |figure: fn(&Sample) -> f64| median(samples[0].iter().map(figure));
        let (rate, cpu, calls) = (
            thousands(of(|sample| sample.rate)),
            of(|sample| sample.redis_cpu),
            of(|sample| sample.calls),
        );
        let against = samples
            .get(1)
            .map(|theirs| format!("{:.2}×", ratio(&samples[0], theirs, |sample| sample.rate)));
        println!("| {title} | {rate} | {cpu:.1} | {calls:.2} | {} |", against.unwrap_or_default());
    }
}
