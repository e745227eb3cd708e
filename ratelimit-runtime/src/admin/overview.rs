//! All that the admin page shows, in one answer.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Limiter;
use super::failure::AdminResult;
use crate::activity::{Counts, Report, STEP, STEPS, Share, TopClient};
use crate::algorithm::Algorithm;
use crate::limit::{Configured, Limit};
use crate::limiter::{ActiveBan, RateLimiter};
use crate::overrides::{Blocked, Mode, Version};
use crate::quantity::Micros;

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
        "shadow": Mode::declared(limit) == Mode::Shadow,
            "plans": configured.plans.iter().map(|plan| &plan.name).collect::<Vec<_>>(),
            "location": format!("{file}:{line}"),
        })
    };
    let all = limits.all().into_iter();
    all.map(|limit| limits.with_configured(limit, |configured| describe(limit, configured)))
        .collect()
}

pub(super) async fn overview(State(limiter): Limiter) -> Json<Value> {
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
    let (mut traffic, mut usage) = (Map::new(), Map::new());
    for (limit, figures) in &report.limits {
        let at_age =
            |age| figures.steps.get(&step.saturating_sub(age)).copied().unwrap_or_default();
        traffic.insert(limit.clone(), json!((0..STEPS).rev().map(at_age).collect::<Vec<_>>()));
        usage.insert(limit.clone(), json!(figures.usage));
    }
    Json(json!({
        "health": limiter.health(),
        "covers_all_instances": is_shared,
        "limits": limits(&limiter),
        "step_seconds": STEP.seconds_rounded_up(),
        "traffic": traffic,
        "usage_percents": Share::BOUNDS,
        "usage": usage,
        "names_clients": names_clients,
        "most_refused": report.top(Counts::stopped).iter().map(top_client).collect::<Vec<_>>(),
        "busiest": report.busiest().iter().map(top_client).collect::<Vec<_>>(),
        "overrides": limiter.overrides().iter().map(|entry| with_version(entry, entry.version)).collect::<Vec<_>>(),
        "blocks": limiter.blocks().iter().map(|entry| with_version(entry, entry.version)).collect::<Vec<_>>(),
    }))
}

pub(super) async fn bans(State(limiter): Limiter) -> AdminResult<Json<Value>> {
    let (bans, is_cut_short) = limiter.find_bans(|_| true).await?;
    let describe = |ban: &ActiveBan| {
        json!({
            "client": ban.client(),
            "hash": ban.listed.client,
            "limit": ban.limit(),
            "expires_in": Micros::from(ban.expires_in()).seconds_rounded_up(),
        })
    };
    Ok(Json(
        json!({ "bans": bans.iter().map(describe).collect::<Vec<_>>(), "is_cut_short": is_cut_short }),
    ))
}

pub(super) fn with_version(entry: impl Serialize, version: Version) -> Value {
    let mut entry = json!(entry);
    entry["version"] = json!(version);
    entry
}

/// As `PUT /blocks` takes it.
pub(super) fn block_request(blocked: &Blocked) -> Value {
    let (kind, value) = blocked.describe();
    json!({ "kind": kind, "value": value })
}

fn top_client(top: &TopClient) -> Value {
    json!({
        "client": top.client(),
        "hash": top.hash(),
        "limit": top.limit(),
        "allowed": top.allowed(),
        "refused": top.refused(),
        "shadow_refused": top.shadow_refused(),
        "blocked": top.blocked(),
        "block": top.block().as_ref().map(block_request),
    })
}
