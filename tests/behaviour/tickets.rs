//! Why is this customer refused? The admin router's search, the list of bans, and acts that name a version.

use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::http::{Method, StatusCode};
use axum::routing::get;
use ratelimit_runtime::{
    Block, Builder, Caller, ErrorKind, Override, Quota, RateLimiter, rate_limit,
};
use ratelimit_tests::Redis;
use serde_json::{Value, json};

use crate::support::{Answer, App, pass, verifying, within};

#[rate_limit(10, per = "1h", key = "api_key|ip", plans(pro = 600), name = "desk-api")]
#[rate_limit(1000, per = "1d", key = "tenant|ip", name = "desk-daily")]
async fn api() {}

#[rate_limit(1, per = "1m", key = "ip", key_by = email, charge_on = "401", ban = "1h", name = "desk-login")]
async fn login(Path(email): Path<String>) -> StatusCode {
    StatusCode::UNAUTHORIZED
}

#[rate_limit(10, per = "1h", name = "desk-trial", shadow)]
async fn trial() {}

#[rate_limit(100, per = "1h", key = "global", cost = 30, plans(pro = 200), name = "desk-all")]
async fn dear() {}

const ANN: &str = "ann/acme/pro/secret";

fn app(builder: Builder) -> App {
    let routes = Router::new().route("/", get(api)).route("/login/{email}", get(login));
    let builder =
        verifying(builder).name_clients().key_secret("pepper").deadline(Duration::from_secs(5));
    let mut app = App::new(builder, routes.route("/trial", get(trial)).route("/dear", get(dear)));
    app.router = app.router.nest_service("/admin", app.limiter.admin_router(|_| true));
    app
}

fn finding(builder: Builder) -> Builder {
    builder.find_caller(|id| async move {
        let ann =
            Caller::new("ann").tenant("acme").plan("pro").quota("desk-daily", Quota::new(5000));
        match &*id {
            "ann" | "ann@acme.example" | "acme" => Ok(Some(ann)),
            "broken" => Err("the database is down".into()),
            _ => Ok(None),
        }
    })
}

async fn on_both_stores(test: impl AsyncFn(App)) {
    test(app(finding(RateLimiter::in_memory()))).await;
    let redis = Redis::start();
    test(app(finding(RateLimiter::redis(redis.url())))).await;
}

async fn admin(app: &App, method: Method, path: &str, body: Value) -> Answer {
    app.get(&format!("/admin/{path}")).json(body).method(method).send().await
}

async fn search(app: &App, text: &str) -> Value {
    admin(app, Method::POST, "search", json!({ "text": text })).await.json()
}

/// These fields of each row of the limit.
async fn rows(app: &App, text: &str, limit: &str, fields: &[&str]) -> Value {
    let found = search(app, text).await;
    let rows = found["rows"].as_array().unwrap_or_else(|| panic!("{found}")).iter();
    let pick = |row: &Value| fields.iter().map(|field| row[field].clone()).collect::<Value>();
    rows.filter(|row| row["limit"] == limit).map(pick).collect()
}

#[tokio::test]
async fn a_customer_is_judged_by_its_own_plan_and_quota() {
    on_both_stores(async |app| {
        assert_eq!(app.get("/").key(ANN).times().await, [200; 20]);
        let fields = ["client", "verdict", "used", "count"];
        for text in ["ann", " \"ann\", ", "Ann <ann@acme.example>", ANN] {
            assert_eq!(
                rows(&app, text, "desk-api", &fields).await,
                json!([["ann", "allowed", 20, 600]]),
                "{text}"
            );
        }
        assert_eq!(
            rows(&app, "ann", "desk-daily", &fields).await,
            json!([["acme", "allowed", 20, 5000]])
        );
        assert!(!search(&app, ANN).await.to_string().contains(ANN));
        let peek =
            admin(&app, Method::POST, "peek", json!({ "limit": "desk-api", "client": "ann" }))
                .await;
        assert_eq!(
            (&peek.json()["allowed"], &peek.json()["remaining"]),
            (&json!(true), &json!(580))
        );
    })
    .await;
}

#[tokio::test]
async fn there_is_no_verdict_that_a_plan_could_change() {
    for (builder, id) in
        [(RateLimiter::in_memory(), "ann"), (finding(RateLimiter::in_memory()), "broken")]
    {
        let app = app(builder);
        app.get("/").key(&format!("{id}/beta/pro/s")).times::<20>().await;
        app.get("/").times::<11>().await;
        let fields = ["verdict", "used", "count", "remaining"];
        assert_eq!(rows(&app, id, "desk-api", &fields).await, json!([["unknown", 20, null, null]]));
        assert_eq!(
            rows(&app, "beta", "desk-daily", &fields).await,
            json!([["unknown", 20, null, null]])
        );
        assert_eq!(
            rows(&app, "192.0.2.1", "desk-api", &fields).await,
            json!([["refused", 10, 10, 0]])
        );
        assert_eq!(search(&app, id).await["has_failed_lookup"], id == "broken");
        let peek = admin(&app, Method::POST, "peek", json!({ "limit": "desk-api", "client": id }))
            .await
            .json();
        assert!(
            peek["allowed"].is_null() && peek["unknown"].as_str().unwrap().contains("find_caller")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn blocks_and_lists_come_before_the_count() {
    let app = app(finding(RateLimiter::in_memory())
        .allow_ranges(["10.0.0.0/8"])
        .deny_ranges(["10.9.0.0/16"]));
    let scraping =
        Block::range("203.0.113.0/24").note("Scraping").expires_in(Duration::from_secs(90));
    for block in [scraping, Block::tenant("acme")] {
        app.limiter.block(block).await.unwrap();
    }
    for (text, verdict, remaining) in [
        ("[::ffff:203.0.113.9]:443", "blocked", json!(0)),
        ("ann", "blocked", json!(0)),
        ("10.9.0.1", "denied", json!(0)),
        ("10.0.0.1", "not_limited", json!(null)),
    ] {
        assert_eq!(
            rows(&app, text, "desk-api", &["verdict", "remaining"]).await,
            json!([[verdict, remaining]])
        );
    }
    let peek =
        admin(&app, Method::POST, "peek", json!({ "limit": "desk-api", "client": "203.0.113.9" }))
            .await
            .json();
    assert_eq!((&peek["allowed"], &peek["blocks"][0]["note"]), (&json!(false), &json!("Scraping")));
    assert_eq!(search(&app, "203.0.0.0/16").await["blocks"][0]["expires_in"], 90);
}

#[tokio::test]
async fn a_verdict_goes_by_the_cost_and_by_exactly_who_was_searched_for() {
    let app = app(finding(RateLimiter::in_memory()).deny_ranges(["2001:db8::7"]));
    let verdict = async |text, limit| rows(&app, text, limit, &["verdict"]).await[0][0].clone();
    assert_eq!(app.get("/dear").key(ANN).times().await, [200; 6]);
    assert_eq!(
        rows(&app, "ann", "desk-all", &["verdict", "remaining"]).await,
        json!([["refused", 20]])
    );
    for block in [Block::caller("ann"), Block::range("2001:db8::5")] {
        app.limiter.block(block).await.unwrap();
    }
    for (text, limit, expected) in [
        ("ann", "desk-all", "blocked"),
        ("acme", "desk-daily", "allowed"),
        ("2001:db8::5", "desk-api", "blocked"),
        ("2001:db8::6", "desk-api", "allowed"),
        ("2001:db8::7", "desk-api", "denied"),
    ] {
        assert_eq!(verdict(text, limit).await, expected, "{text}");
    }
}

#[tokio::test]
async fn an_act_on_what_only_finds_a_caller_is_an_error() {
    let app = app(finding(RateLimiter::in_memory()));
    for text in ["ann@acme.example", "acme", ANN, &format!("Bearer {ANN}")] {
        assert_eq!(
            app.limiter.block(Block::caller(text)).await.unwrap_err().kind(),
            ErrorKind::Invalid
        );
        let reset =
            admin(&app, Method::POST, "reset", json!({ "limit": "desk-api", "client": text }))
                .await;
        assert_eq!(reset.status, 422, "{text}");
    }
}

#[tokio::test]
async fn a_ban_on_a_pair_is_found_by_either_half_or_its_name_and_lifted() {
    on_both_stores(async |app| {
        let guess = app.get("/login/bo+shop@example.com");
        assert_eq!(guess.times().await, [401, 429]);
        let name = app.limiter.bans().await.unwrap()[0].client().to_owned();
        let pair = "bo+shop@example.com + 192.0.2.1";
        for text in ["Bo+Shop@example.com", "192.0.2.1", "192.0.2.0/24", &name, &name[12..], pair] {
            assert_eq!(
                rows(&app, text, "desk-login", &["client", "verdict"]).await,
                json!([[name, "banned"]]),
                "{text}"
            );
        }
        assert_eq!(rows(&app, "other@example.com", "desk-login", &["client"]).await, json!([]));
        assert!(
            search(&app, "#00000000").await["detail"].as_str().unwrap().contains("hidden value")
        );

        let reset = async |client| {
            admin(&app, Method::POST, "reset", json!({ "limit": "desk-login", "client": client }))
                .await
                .status
        };
        assert_eq!(reset(json!(name.split(" + ").collect::<Vec<_>>())).await, 422);
        assert_eq!(
            reset(json!({ "hash": rows(&app, &name, "desk-login", &["hash"]).await[0][0] })).await,
            204
        );
        assert!(app.limiter.bans().await.unwrap().is_empty());
        assert_eq!(guess.status().await, 401);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_ban_is_listed_for_as_long_as_it_lasts() {
    let app = app(RateLimiter::in_memory());
    for email in ["a@example.com", "b@example.com"] {
        app.get(&format!("/login/{email}")).times::<3>().await;
        pass(1_500_000).await;
    }
    let bans = app.limiter.bans().await.unwrap();
    assert_eq!(bans.iter().map(|ban| ban.expires_in().as_secs()).collect::<Vec<_>>(), [2100, 600]);
    app.limiter.unban(bans[0].limit(), &bans[0]).await.unwrap();
    assert_eq!(rows(&app, "a@example.com", "desk-login", &["banned_for"]).await, json!([[600]]));
    pass(600_000).await;
    assert!(app.limiter.bans().await.unwrap().is_empty());
    let error = App::in_memory(Router::new()).limiter.bans().await.unwrap_err();
    assert!(error.to_string().contains("`.name_clients()`"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_shares_its_bans_and_a_flood_of_them_is_bounded_and_cut_short() {
    let redis = Redis::start();
    let fleet = [0, 1].map(|_| app(RateLimiter::redis(redis.url())));
    let ban = async |number: u32| {
        fleet[number as usize % 2].get("/login/x@example.com").client(number).times::<2>().await
    };
    let listed = async || fleet[0].get("/admin/bans").send().await.json();
    futures_util::future::join_all((0..200).map(ban)).await;
    within(10, "both instances have listed theirs", async || {
        listed().await["bans"].as_array().unwrap().len() == 200
    })
    .await;
    assert_eq!(listed().await["is_cut_short"], false);

    futures_util::future::join_all((200..3000).map(ban)).await;
    pass(20).await;
    ban(3000).await;
    let flooded = listed().await;
    assert_eq!(flooded["is_cut_short"], true);
    assert!(flooded["bans"].as_array().unwrap().len() <= 1024);
    assert!(flooded["bans"][0]["client"].as_str().unwrap().starts_with("10.0.11.184 + #"));
    let pages: Vec<_> = redis.keys().into_iter().filter(|key| key.contains(":bans:")).collect();
    assert!(
        pages.iter().map(|key| redis.query::<usize>(&["STRLEN", key])).sum::<usize>() < 300_000
    );
    for key in &pages {
        assert!(redis.query::<i64>(&["PTTL", key]) > 3_000_000);
        assert!(!redis.query::<String>(&["GET", key]).contains("example.com"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn shadow_refusals_blocks_and_usage_reach_every_instances_page() {
    let redis = Redis::start();
    let [serving, showing] = [0, 1].map(|_| app(RateLimiter::redis(redis.url())));
    assert_eq!(serving.get("/trial").times().await, [200; 35]);
    serving.limiter.block(Block::range("192.0.2.1")).await.unwrap();
    assert_eq!(serving.get("/trial").times().await, [403; 200]);
    let overview = async || showing.get("/admin/overview").send().await.json();
    within(10, "the report has arrived", async || {
        overview().await["most_refused"][0]["blocked"] == 200
    })
    .await;

    let overview = overview().await;
    let steps = overview["traffic"]["desk-trial"].as_array().unwrap();
    let totals = [0, 1, 2, 3]
        .map(|answer| steps.iter().map(|step| step[answer].as_u64().unwrap()).sum::<u64>());
    assert_eq!(totals, [10, 0, 25, 200]);
    assert_eq!(overview["usage"]["desk-trial"], json!([0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 25]));
    let top = &showing.limiter.busiest().await.unwrap()[0];
    assert_eq!([top.allowed(), top.refused(), top.shadow_refused(), top.blocked()], totals);
    // A program that blocks the most refused must not block on a trial.
    assert!(showing.limiter.most_refused().await.unwrap().is_empty());
}

#[tokio::test]
async fn an_act_with_a_version_changes_nothing_else() {
    on_both_stores(async |app| {
        for (path, subject, setting) in [
            (
                "blocks",
                json!({ "kind": "range", "value": "192.0.2.9/32" }),
                ("note", [json!("a"), json!("я".repeat(140))]),
            ),
            (
                "overrides",
                json!({ "limit": "desk-api", "client": "ann" }),
                ("count", [json!(1), json!(2)]),
            ),
        ] {
            let act = async |method, setting: Option<(&str, &Value)>, version: &Value| {
                let mut body = subject.clone();
                body["if_version"] = version.clone();
                if let Some((field, value)) = setting {
                    body[field] = value.clone();
                }
                let answer = admin(&app, method, path, body).await;
                (answer.status, answer.json()["version"].clone())
            };
            let (field, [first, second]) = &setting;
            let (_, ours) = act(Method::PUT, Some((field, first)), &Value::Null).await;
            assert_eq!(app.get("/admin/overview").send().await.json()[path][0]["version"], ours);
            assert_eq!(
                act(Method::PUT, Some((field, second)), &Value::Null).await,
                (409, ours.clone())
            );
            let (_, theirs) = act(Method::PUT, Some((field, second)), &ours).await;
            assert_eq!(act(Method::DELETE, None, &ours).await, (409, theirs.clone()));
            assert_eq!(act(Method::DELETE, None, &theirs).await.0, 200);
            assert_eq!(act(Method::DELETE, None, &theirs).await, (409, Value::Null));
        }
    })
    .await;
}

#[tokio::test]
async fn an_override_keeps_its_clients_name_only_with_consent() {
    let redis = Redis::start();
    let [naming, other] = [0, 1].map(|_| app(RateLimiter::redis(redis.url())));
    naming
        .limiter
        .set_override(Override::of("desk-api").client("quiet-one").count(3))
        .await
        .unwrap();
    assert_eq!(other.get("/admin/overrides").send().await.json()[0]["client_name"], "quiet-one");
    let discreet = App::in_memory(Router::new()).limiter;
    discreet.set_override(Override::of("desk-api").client("quiet-one").count(3)).await.unwrap();
    assert_eq!(discreet.overrides()[0].client_name, None);

    other.limiter.remove_override(Override::of("desk-api").client("quiet-one")).await.unwrap();
    assert!(!redis.query::<String>(&["GET", "rl:1:{AAA}overrides"]).contains("quiet-one"));
}

#[tokio::test]
async fn an_address_or_an_api_key_is_no_caller() {
    let limiter = app(RateLimiter::in_memory()).limiter;
    let of_daily = |client| {
        Override::of("desk-daily").client(ratelimit_runtime::Key::via("tenant", client)).count(1)
    };
    for (id, phrase) in
        [("203.0.113.9", "an address"), ("10.0.0.0/8", "range"), (ANN, "an API key")]
    {
        let errors = [
            limiter.block(Block::caller(id)).await.unwrap_err(),
            limiter.block(Block::tenant(id)).await.unwrap_err(),
            limiter.set_override(of_daily(id)).await.unwrap_err(),
        ];
        assert!(errors[2].to_string().contains(phrase), "{}", errors[2]);
        assert!(
            errors
                .iter()
                .all(|error| error.kind() == ErrorKind::Invalid && !error.to_string().contains(id))
        );
    }
    assert!(limiter.blocks().is_empty() && limiter.overrides().is_empty());

    let takes_any_key = RateLimiter::in_memory()
        .verify_api_key(|key| async move { Ok(Some(Caller::new(format!("of-{key}")))) });
    takes_any_key.build().unwrap().block(Block::caller("of-x")).await.unwrap();
}

#[tokio::test]
async fn a_refusal_of_the_router_says_why() {
    let app = app(RateLimiter::in_memory());
    assert_eq!((app.get("/admin").status().await, app.get("/admin/").status().await), (200, 200));
    let fraction =
        admin(&app, Method::PUT, "overrides", json!({ "limit": "desk-api", "count": 1.5 })).await;
    assert!(fraction.status == 422 && fraction.body.contains("whole number"));
    let proxied = app.get("/admin/reset").json(json!({})).header("host", "127.0.0.1:3000");
    let answer = proxied.header("origin", "http://app.example").send().await;
    assert!(answer.status == 403 && answer.body.contains("proxy_set_header Host"));
}
