//! The alert rules and the dashboard, under promtool and against the example app's real metrics.

use std::process::Command;

use ratelimit_tests::{Redis, get, wait_until};
use serde_json::{Value, json};

use crate::{example_app, output};

#[test]
fn the_rules_are_valid_and_fire_when_they_should() {
    output(Command::new("promtool").args(["check", "rules", "../docs/alerts.yml"]));
    output(Command::new("promtool").args(["test", "rules", "external/alerts_test.yml"]));
}

/// After refusals and an outage.
fn metrics_of_the_example() -> String {
    let mut redis = Redis::start();
    let (_app, port) = example_app(&redis.url());
    wait_until("an export is refused", || get(port, "/export").status == 429);
    redis.kill();
    wait_until("a check meets the outage", || {
        get(port, "/search");
        get(port, "/metrics").body.contains("ratelimit_store_errors_total{kind=")
    });
    get(port, "/metrics").body
}

#[test]
fn the_rules_and_their_tests_use_names_that_the_example_exports() {
    let exported = metrics_of_the_example();
    assert!(exported.contains(r#"ratelimit_decisions_total{limit="export",outcome="refused""#));

    let rules = [include_str!("../../docs/alerts.yml"), include_str!("alerts_test.yml")].concat();
    let words = rules.split(|c: char| !(c.is_ascii_alphanumeric() || c == '_'));
    let names: Vec<&str> = words.filter(|word| word.starts_with("ratelimit_")).collect();
    assert!(names.len() >= 3);
    for name in names {
        assert!(exported.contains(&format!("# TYPE {name} ")), "{name} is not in {exported}");
    }
}

#[test]
fn each_query_of_the_dashboard_finds_series_among_the_examples_metrics() {
    let exported = metrics_of_the_example();
    let samples = exported.lines().filter(|line| line.starts_with("ratelimit_"));
    let series: Vec<Value> = samples
        .filter_map(|line| line.rsplit_once(' '))
        .map(|(series, value)| json!({ "series": series, "values": format!("0+{value}x10") }))
        .collect();

    let dashboard: Value = serde_json::from_str(include_str!("../../docs/dashboard.json")).unwrap();
    let check = |panel: &Value| {
        let target = &panel["targets"][0];
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$limit", ".+")
            .replace("$__rate_interval", "5m");
        for label in target["legendFormat"].as_str().unwrap().split("{{").skip(1) {
            let label = label.split("}}").next().unwrap();
            assert!(
                exported.contains(&format!("{label}=")) && query.contains(label),
                "{label} in {query}"
            );
        }
        json!({
            "expr": format!("count(({query}) > 0) > bool 0"),
            "eval_time": "10m",
            "exp_samples": [{ "labels": "{}", "value": 1 }],
        })
    };
    let checks: Vec<Value> = dashboard["panels"].as_array().unwrap().iter().map(check).collect();
    assert_eq!(checks.len(), 8);
    let tests = json!({ "tests": [{ "interval": "1m", "input_series": series, "promql_expr_test": checks }] });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, tests.to_string()).unwrap();
    output(Command::new("promtool").args(["test", "rules"]).arg(file.path()));
}
