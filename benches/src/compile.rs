//! What 200 attributes add to an incremental debug build.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::{Options, median, ratio};

/// 200 handlers in 20 modules, each with types of its own. `edit` changes one handler's body.
fn source(attribute: &str, edit: usize) -> String {
    let (mut modules, mut merges) = (String::new(), String::new());
    for module in 0..20 {
        let (mut handlers, mut routes) = (String::new(), String::new());
        for number in module * 10..module * 10 + 10 {
            let step = if number == 0 { edit + 1000 } else { number + 1000 };
            let _ = write!(
                handlers,
                "#[derive(serde::Deserialize, serde::Serialize)]
                struct Item{number} {{ name: String, size: u64 }}
                {attribute}
                async fn handler{number}(Path(id): Path<u64>, Json(item): Json<Item{number}>) -> Result<Json<Item{number}>, StatusCode> {{
                    let size = item.size.checked_add(id + {step}).ok_or(StatusCode::BAD_REQUEST)?;
                    Ok(Json(Item{number} {{ name: item.name.to_uppercase(), size }}))
                }}\n"
            );
            let _ = write!(routes, r#".route("/{number}/{{id}}", post(handler{number}))"#);
        }
        let _ = writeln!(
            modules,
            "mod part{module} {{ use super::*; {handlers} pub fn routes() -> Router {{ Router::new(){routes} }} }}"
        );
        let _ = write!(merges, ".merge(part{module}::routes())");
    }
    format!(
        "use axum::{{Json, Router, extract::Path, http::StatusCode, routing::post}};
        {modules}
        #[tokio::main]
        async fn main() -> Result<(), axum::BoxError> {{
            let limiter = ratelimit_runtime::RateLimiter::in_memory().build()?;
            let listener = tokio::net::TcpListener::bind(\"127.0.0.1:0\").await?;
            Ok(axum::serve(listener, limiter.make_service(Router::new(){merges})?).await?)
        }}"
    )
}

pub(crate) fn report(options: &Options) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/compile-time");
    fs::create_dir_all(folder.join("src/bin")).unwrap();
    let manifest = r#"
        package = { name = "compile-time", edition = "2024" }
        [workspace]
        [dependencies]
        ratelimit-runtime.path = "../../../ratelimit-runtime"
        axum = "0.8"
        serde = { version = "1", features = ["derive"] }
        tokio = { version = "1", features = ["full"] }"#;
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    let build = |name: &str, attribute, edit| {
        fs::write(folder.join(format!("src/bin/{name}.rs")), source(attribute, edit)).unwrap();
        let start = Instant::now();
        let status = Command::new("cargo")
            .args(["build", "--quiet", "--bin", name])
            .current_dir(&folder)
            .status();
        assert!(status.unwrap().success());
        start.elapsed().as_secs_f64()
    };
    let attribute = r#"#[ratelimit_runtime::rate_limit(100, per = "60s")]"#;
    let round = |edit| (build("plain", "", edit), build("limited", attribute, edit));
    round(0);
    let (plain, limited): (Vec<f64>, Vec<f64>) = (1..=options.rounds).map(round).unzip();
    let added = (ratio(&limited, &plain, |seconds| *seconds) - 1.0) * 100.0;
    let (plain, limited) = (median(plain), median(limited));
    format!(
        "An incremental debug build of 200 handlers takes {plain:.2} s, and {limited:.2} s with an attribute on each: {added:+.0}%."
    )
}
