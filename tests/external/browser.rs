//! The two pages in headless Chromium. This leaves screenshots in `target/tools`.

use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::routing::get;
use ratelimit_runtime::{RateLimiter, rate_limit};
use ratelimit_tests::Redis;
use serde_json::{Value, json};

use crate::support::App;
use crate::{example_app, node, output};

fn drive(script: &str, port: u16) -> Value {
    let chromium = output(Command::new("sh").args(["-c", "command -v chromium"]));
    let script = [include_str!("browser.js"), script].concat();
    node(&script, &[&chromium, &format!("http://127.0.0.1:{port}/")])
}

#[test]
fn the_timeline_shows_how_the_algorithms_differ() {
    let (_app, port) = example_app("");
    let page = drive(include_str!("timeline.js"), port);
    assert_eq!(page["errors"], json!([]));
    // One request, ten just before its window ends, and ten just after.
    assert_eq!(page["sliding"]["counts"], json!([11, 10]));
    assert_eq!(page["fixed"]["counts"], json!([20, 1]));
    assert!((12..=14).contains(&page["token_bucket"]["counts"][0].as_u64().unwrap()), "{page}");
    assert!(page["sliding"]["headers"].as_str().unwrap().contains("Retry-After: "), "{page}");
    assert_eq!(page["hasFailedMark"], true);
    assert!(page["burstSpan"].as_f64().unwrap() >= 13.0 * 100.0, "{page}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_handles_an_incident_from_the_admin_page() {
    #[rate_limit(100, per = "1h", name = "catalogue")]
    async fn search() {}
    #[rate_limit(30, per = "1m", name = "checkout")]
    async fn checkout() {}
    #[rate_limit(1, per = "1h", key = "query(tag)", name = "tags", show_key)]
    async fn tags() {}
    let redis = Redis::start();
    let builder = RateLimiter::redis(redis.url()).trusted_hops(1).name_clients();
    let redis = Arc::new(Mutex::new(redis));
    let routes = Router::new()
        .route("/search", get(search))
        .route("/tags", get(tags))
        .route("/checkout", get(checkout));
    let mut app = App::new(
        builder,
        routes.route("/stop-redis", get(async move || redis.lock().unwrap().kill())),
    );
    app.router = app.router.nest("/ops/limits", app.limiter.admin_router(|_| true));
    let expected =
        json!({ "errors": [], "blocked": 403, "unblocked": 429, "overridden": 429, "images": 0 });
    assert_eq!(drive(include_str!("admin.js"), app.serve().await), expected);
}

#[test]
fn support_answers_tickets_from_the_example_app() {
    let (_app, port) = example_app("");
    assert_eq!(drive(include_str!("support.js"), port), json!({ "errors": [], "login": 204 }));
}

#[test]
fn each_act_changes_only_what_it_named_and_the_page_holds_still() {
    let (_app, port) = example_app("");
    assert_eq!(drive(include_str!("acts.js"), port), json!({ "errors": [] }));
}
