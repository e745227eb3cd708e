//! The example app's page in headless Chromium. It leaves a screenshot in `target/tools`.

use std::process::{Command, Stdio};

use ratelimit_tests::{Process, free_port};
use serde_json::json;

use crate::{node, output, tools};

#[test]
fn the_page_shows_how_the_algorithms_differ() {
    let port = free_port();
    let mut app = Command::new(tools().join("../debug/example-app"));
    let _app = Process::serving(
        app.env("PORT", port.to_string()).env("REDIS_URL", "").stdout(Stdio::null()),
        port,
    );
    let chromium = output(Command::new("sh").args(["-c", "command -v chromium"]));
    let page = node(include_str!("browser.js"), &[&chromium, &format!("http://127.0.0.1:{port}/")]);

    assert_eq!(page["errors"], json!([]));
    // One request, ten just before its window ends, and ten just after.
    assert_eq!(page["sliding"]["counts"], json!([11, 10]));
    assert_eq!(page["fixed"]["counts"], json!([20, 1]));
    assert!((12..=14).contains(&page["token_bucket"]["counts"][0].as_u64().unwrap()), "{page}");
    assert!(page["sliding"]["headers"].as_str().unwrap().contains("Retry-After: "), "{page}");
}
