//! Other people's programs against the product. `tests/run --all` installs them and runs this.

mod alerts;
mod browser;
mod clients;
mod crowd;
mod hyper;
mod lua;
mod nginx;
#[path = "../support/mod.rs"]
mod support;
mod tonic;
mod twemproxy;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use ratelimit_tests::{Process, free_port};

/// Where `tests/run --all` put what it installed.
fn tools() -> PathBuf {
    std::env::var_os("TEST_TOOLS").expect("run this through `tests/run --all`").into()
}

/// The example app, in memory if `redis_url` is empty.
fn example_app(redis_url: &str) -> (Process, u16) {
    let port = free_port();
    let mut app = Command::new(tools().join("../debug/example-app"));
    app.env("PORT", port.to_string()).env("REDIS_URL", redis_url).stdout(Stdio::null());
    (Process::serving(app.stderr(Stdio::null()), port), port)
}

/// What a command that must succeed printed.
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Runs a JavaScript module where it finds the installed packages.
fn node(script: &str, arguments: &[&str]) -> serde_json::Value {
    let mut command = Command::new("node");
    command.current_dir(tools()).args(["--input-type=module", "--eval", script]).args(arguments);
    serde_json::from_str(&output(&mut command)).unwrap()
}
