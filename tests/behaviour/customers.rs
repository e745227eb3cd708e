//! A customer that is declared once, in its `Caller`.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::map_request;
use axum::routing::get;
use axum::{Extension, Router};
use ratelimit_runtime::{
    Caller, Limit, Override, Quota, RateLimitLayer, RateLimiter, limit, rate_limit,
};

use crate::support::logs::Logs;
use crate::support::{App, pass};

/// What the app's own extractor has found. The limiter does not look into it.
#[derive(Clone)]
struct Session(Caller);

type Auth = Extension<Session>;

fn ann() -> Caller {
    Caller::new("ann").tenant("acme").attribute(" Project", "web").plan("pro")
}

#[tokio::test]
async fn one_caller_serves_all_limits_of_its_handler_that_need_one() {
    static TEAM: Limit = limit!(20, per = "1h", key = "tenant", headers = "team");
    #[rate_limit(10, per = "1h", key = "user", headers = "user", caller = auth.0.0)]
    #[rate_limit(use = TEAM)]
    #[rate_limit(30, per = "1h", key = "caller(project)|ip", headers = "project")]
    #[rate_limit(1, per = "1h", plans(pro = 40), headers = "plan")]
    async fn handler(auth: Auth) {}
    App::on_both_stores(Router::new().route("/", get(handler)), async |app| {
        app.get("/").with(Session(ann())).client(1).send().await;
        let answer = app.get("/").with(Session(ann())).client(2).send().await;
        let left = |word| answer.number(&format!("x-ratelimit-remaining-{word}")).unwrap();
        assert_eq!(["user", "team", "project", "plan"].map(left), [8, 18, 28, 39]);
    })
    .await;
}

#[tokio::test]
async fn guards_of_the_extractors_stay_before_them_and_different_callers_stay_apart() {
    #[rate_limit(9, per = "1h", key = "user", caller = auth.0.0)]
    #[rate_limit(2, per = "1h", key = "user|ip", charge_on = "any")]
    #[rate_limit(3, per = "1h", name = "by-address-alone")]
    async fn guarded(auth: Auth) {}
    #[rate_limit(9, per = "1h", key = "user", caller = auth.0.0)]
    #[rate_limit(9, per = "2h", key = "user", caller = Caller::new("the owner"))]
    #[rate_limit(9, per = "1h", key = "tenant")]
    async fn apart(auth: Auth) {}
    let app = App::in_memory(Router::new().route("/", get(guarded)).route("/apart", get(apart)));
    // Without a session, the extractor fails.
    assert_eq!(app.get("/").times().await, [500, 500, 429]);
    assert_eq!(app.get("/").with(Session(ann())).status().await, 429);
    assert_eq!(app.left("by-address-alone").await, 1);
    assert_eq!(app.get("/apart").with(Session(ann())).status().await, 401);
}

#[tokio::test]
async fn an_attribute_is_a_level_between_the_user_and_the_tenant() {
    static PROJECT: Limit =
        limit!(2, per = "1h", key = "tenant+Caller( PROJECT )", name = "of-project");
    let routes = Router::new().route("/", get("")).layer(RateLimitLayer::new(&PROJECT));
    App::on_both_stores(routes, async |app| {
        let bo = |project| {
            Caller::new("bo")
                .tenant("acme")
                .attribute("project", "old")
                .attribute("project", project)
        };
        assert_eq!(app.get("/").with(ann()).status().await, 200);
        assert_eq!(app.get("/").with(bo(" web ")).times().await, [200, 429]);
        assert_eq!(app.get("/").with(bo("app")).status().await, 200);
        for caller in [bo(" "), Caller::new("cy").tenant("acme")] {
            let answer = app.get("/").with(caller).send().await;
            assert_eq!((answer.status, answer.header("www-authenticate")), (401, Some("Bearer")));
            assert_eq!(answer.json()["detail"], "Missing a valid project");
        }
        let usage = app.limiter.usage(ann()).await.unwrap();
        assert_eq!(usage.iter().find(|row| row.name == "of-project").unwrap().used, Some(2));
        assert_eq!(app.limiter.peek(&PROJECT, ("acme", "app")).await.unwrap().used(), Some(1));
        app.limiter.reset(&PROJECT, ann()).await.unwrap();
        assert_eq!(app.limiter.check(&PROJECT, ann()).await.used(), Some(1));
    })
    .await;
}

static BOUGHT: Limit = limit!(1, per = "1h", key = "tenant", name = "bought", plans(pro = 2));

#[tokio::test]
async fn a_callers_quota_comes_after_an_override_and_the_attributes_quota() {
    #[rate_limit(use = BOUGHT)]
    async fn plain() {}
    #[rate_limit(use = BOUGHT, quota = Quota::new(50))]
    async fn bare() {}
    #[rate_limit(use = BOUGHT, quota = None)]
    async fn none() {}
    let routes =
        Router::new().route("/", get(plain)).route("/bare", get(bare)).route("/none", get(none));
    App::on_both_stores(routes, async |app| {
        let caller = ann().quota("bought", Quota::new(7)).quota(" bought ", Quota::new(9));
        let standing = async |path| app.get(path).with(caller.clone()).send().await.standing();
        assert_eq!(standing("/bare").await, (200, 50, 49));
        assert_eq!(standing("/bare").await, (200, 50, 48));
        assert_eq!(standing("/").await, (200, 9, 6));
        assert_eq!(standing("/none").await, (200, 9, 5));
        app.limiter.set_override(Override::of("bought").count(70)).await.unwrap();
        assert_eq!(standing("/").await, (200, 70, 65));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_customer_whose_long_quota_is_taken_away_waits_only_for_the_declared_window() {
    let app = App::in_memory(Router::new().route("/", get("")).layer(RateLimitLayer::new(&BOUGHT)));
    let monthly = Quota::new(2).per(Duration::from_secs(30 * 86_400));
    assert_eq!(app.get("/").with(ann().quota("bought", monthly)).times().await, [200; 2]);
    assert_eq!(app.get("/").with(ann()).send().await.retry_after(), Some(3600));
    pass(3_600_000).await;
    assert_eq!(app.get("/").with(ann()).status().await, 200);
}

#[tokio::test]
async fn a_quota_that_has_no_effect_is_logged() {
    static BY_ADDRESS: Limit = limit!(9, per = "1h", name = "checked-early");
    #[rate_limit(9, per = "1h", key = "user", caller = auth.0.0)]
    async fn late(auth: Auth) {}
    #[rate_limit(9, per = "1h", key = "user", caller = auth.0.0)]
    #[rate_limit(use = BY_ADDRESS)]
    async fn beside(auth: Auth) {}
    #[rate_limit(9, per = "1h", key = "api_key")]
    #[rate_limit(use = BY_ADDRESS)]
    async fn keyed() {}
    let layer = RateLimitLayer::new(&BY_ADDRESS);
    for name in ["checked-early", "bought", "checked-erly"] {
        let caller = move || ann().quota(name, Quota::new(5));
        let authenticate = map_request(move |mut request: Request| async move {
            request.extensions_mut().insert(caller());
            request
        });
        let mut routes = vec![get(late).layer(layer.clone()), get(beside), get(keyed)];
        if name != "checked-erly" {
            routes.push(get("").layer::<_, Infallible>(authenticate).layer(layer.clone()));
        }
        for (number, route) in routes.into_iter().enumerate() {
            // The log is throttled for each thread.
            let test = async move {
                let logs = Logs::capture();
                let builder = RateLimiter::in_memory()
                    .verify_api_key(move |_| async move { Ok(Some(caller())) });
                let app = App::new(builder, Router::new().route("/", route));
                assert_eq!(app.get("/").key("any").with(Session(caller())).times().await, [200; 2]);
                let counts = ["came too late", r#"did you mean "checked-early"?"#]
                    .map(|phrase| logs.count(phrase));
                assert_eq!(
                    counts,
                    ["checked-early", "checked-erly"].map(|due| usize::from(name == due)),
                    "{name} {number}"
                );
            };
            let runtime = tokio::runtime::Handle::current();
            let thread = std::thread::spawn(move || runtime.block_on(test));
            tokio::task::spawn_blocking(|| thread.join().unwrap()).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_quota_that_its_limit_cannot_follow_names_the_fix() {
    static SLOTS: Limit = limit!(1, algo = "concurrent", key = "user", name = "of-customer");
    let app = App::in_memory(Router::new().route("/", get("")).layer(RateLimitLayer::new(&SLOTS)));
    let caller = ann().quota("of-customer", Quota::new(5).per(Duration::from_secs(1)));
    let answer = app.get("/").with(caller.clone()).send().await;
    assert!(answer.status == 500 && answer.body.contains("has no period"), "{answer:?}");
    assert!(app.limiter.usage(&caller).await.unwrap_err().to_string().contains("has no period"));
}

#[tokio::test(start_paused = true)]
async fn the_recipe_for_overload_keeps_room_for_paying_customers() {
    #[rate_limit(1000, per = "1s", key = "global")]
    #[rate_limit(700, per = "1s", key = "global", plans(pro = unlimited), name = "unpaid")]
    async fn render() {}
    let documented = include_str!("../../docs/recipes.md")
        .lines()
        .filter(|line| line.contains(r#"key = "global""#));
    assert_eq!(documented.filter(|line| include_str!("customers.rs").contains(line)).count(), 2);

    let app = App::in_memory(Router::new().route("/", get(render)));
    let flood = async |call| crate::support::at_once(vec![call; 2000]).await;
    assert_eq!(flood(app.get("/")).await, [(200, 700), (429, 1300)]);
    assert_eq!(flood(app.get("/").key("ann/acme/pro/s")).await, [(200, 300), (429, 1700)]);
}
