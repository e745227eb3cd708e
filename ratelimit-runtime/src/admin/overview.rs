//! All that the admin page shows, in one answer.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use crate::activity::{Report, STEP, STEPS, TopClient};
use crate::algorithm::Algorithm;
use crate::limit::{Configured, Limit};
use crate::limiter::RateLimiter;

pub(super) fn limits(limiter: &RateLimiter) -> Vec<Value> {
    let limits = &limiter.0.limits;
    let describe = |limit: Limit, configured: &Configured| {
        let (file, line) = limit.location();
        let Configured { algorithm, window, calendar, .. } = *configured;
        let has_window = algorithm != Algorithm::Concurrent && calendar.is_none();
        json!({
            "name": limit.name(),
            "count": configured.count.get(),
            "window_seconds": has_window.then(|| Duration::from(window).as_secs_f64()),
            "period": calendar.map(ToString::to_string),
            "algorithm": algorithm,
            "key": limit.key(),
            "plans": configured.plans.iter().map(|plan| &plan.name).collect::<Vec<_>>(),
            "location": format!("{file}:{line}"),
        })
    };
    let all = limits.all().into_iter();
    all.map(|limit| limits.with_configured(limit, |configured| describe(limit, configured)))
        .collect()
}

pub(super) async fn overview(State(limiter): State<RateLimiter>) -> Json<Value> {
    let mut report = Report::default();
    let mut is_shared = true;
    let mut names_clients = false;
    let mut step = 0;
    if let Some(engine) = limiter.ready_engine().await {
        let activity = engine.activity();
        report = activity.gather().await.unwrap_or_else(|_| {
            is_shared = false;
            activity.report()
        });
        names_clients = activity.names_clients;
        step = engine.store.now().0 / STEP.0;
    }
    let counts = |(limit, steps): (&String, &std::collections::BTreeMap<u64, [u64; 2]>)| {
        let recent = (0..STEPS)
            .rev()
            .map(|age| steps.get(&step.saturating_sub(age)).copied().unwrap_or_default());
        (limit.clone(), json!(recent.collect::<Vec<_>>()))
    };
    Json(json!({
        "health": limiter.health(),
        "covers_all_instances": is_shared,
        "limits": limits(&limiter),
        "step_seconds": STEP.seconds_rounded_up(),
        "traffic": report.traffic.iter().map(counts).collect::<serde_json::Map<_, _>>(),
        "names_clients": names_clients,
        "most_refused": report.most_refused().iter().map(client).collect::<Vec<_>>(),
        "busiest": report.busiest().iter().map(client).collect::<Vec<_>>(),
        "overrides": limiter.overrides(),
        "blocks": limiter.blocks(),
    }))
}

fn client(top: &TopClient) -> Value {
    let block = top.blocked().map(|blocked| blocked.describe());
    json!({
        "client": top.client(),
        "hash": top.hash(),
        "limit": top.limit(),
        "allowed": top.allowed(),
        "refused": top.refused(),
        "block": block.map(|(kind, value)| json!({ "kind": kind, "value": value })),
    })
}
