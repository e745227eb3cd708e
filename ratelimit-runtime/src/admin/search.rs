//! Finds a client under every limit that can count it.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Limiter;
use super::changes::NamedClient;
use super::failure::AdminResult;
use super::overview::with_version;
use super::query::{Query, Term, overlap};
use super::standing::{Prospect, Standing, Subject};
use crate::activity::ListedBan;
use crate::error::Error;
use crate::identity::{Caller, Key, Label, Part, StoredClient};
use crate::limit::{Limit, Source};
use crate::limiter::RateLimiter;
use crate::overrides::Blocked;
use crate::reservation::{Claim, Engine};

/// A range or an address can be part of very many clients.
const MAX_LISTED: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    text: String,
}

/// A client that a list has, with the name of its limit.
struct Listed(String, StoredClient, Label);

pub(super) async fn search(
    State(limiter): Limiter,
    Json(search): Json<Search>,
) -> AdminResult<Json<Value>> {
    let query = Query::read(&search.text, &limiter.0.identities).await?;
    let engine = enabled_engine(&limiter).await?;
    let mut limits = engine.limits.all();
    limits.dedup_by_key(|limit| limit.name());

    let (listed, is_cut_short) = listed_clients(&limiter, engine, &query).await?;
    let mut subjects: Vec<Subject> =
        limits.iter().flat_map(|&limit| named_clients(&limiter, limit, &query)).collect();
    subjects.extend(listed.into_iter().filter_map(|listed| subject_of(&limiter, listed, &query)));
    // The first of two has the more of what the app knows.
    subjects.sort_by_key(|subject| (subject.claim.limit.name(), subject.claim.client.0));
    subjects.dedup_by_key(|subject| (subject.claim.limit.name(), subject.claim.client));
    if subjects.is_empty() && query.has_hidden_name() {
        return Err(Error::invalid("that name stands for a hidden value, and no list has it any more; search for the value itself").into());
    }

    let standings = standings(&limiter, engine, &subjects).await?;
    let is_plausible = |(subject, standing): &(&Subject, Standing)| {
        standing.has_traces || is_plausible(subject, &query)
    };
    let mut rows: Vec<Standing> =
        subjects.iter().zip(standings).filter(is_plausible).map(|(_, row)| row).collect();
    rows.sort_by_key(|row| (row.verdict.min(Prospect::Unknown), !row.has_traces));
    limits.retain(|limit| rows.iter().all(|row| row.limit != limit.name()));

    let caller = |caller: &Caller| json!({ "id": Some(caller.id()).filter(|id| !id.is_empty()), "tenant": caller.tenant_id(), "plan": caller.plan_name() });
    let blocks = engine
        .overrides
        .list_blocks(|blocked| query.terms.iter().any(|term| is_named_by(term, blocked)));
    Ok(Json(json!({
        "callers": query.callers().map(caller).collect::<Vec<_>>(),
        "was_api_key": query.terms.iter().any(|term| term.was_api_key),
        "has_failed_lookup": query.has_failed_lookup,
        "blocks": blocks.iter().map(|entry| with_version(entry, entry.version)).collect::<Vec<_>>(),
        "rows": rows,
        "is_cut_short": is_cut_short,
        "other_limits": limits.iter().map(|limit| json!({ "name": limit.name(), "key": limit.key() })).collect::<Vec<_>>(),
    })))
}

pub(super) async fn peek(
    State(limiter): Limiter,
    Json(named): Json<NamedClient>,
) -> AdminResult<Json<Value>> {
    let mut subject = Subject::new(named.claim(&limiter).await?);
    let id = subject.label().0.iter().find_map(|part| match part {
        Part::Caller(id) | Part::Tenant(id) => Some(id),
        _ => None,
    });
    if let Some(id) = id {
        let found = limiter.0.identities.find_caller(id).await;
        subject.take_caller(found.unwrap_or(None).as_ref());
    }
    let Some(engine) = limiter.ready_engine().await else {
        return Ok(Json(
            json!({ "allowed": true, "remaining": null, "retry_after": null, "banned": false }),
        ));
    };
    let row = standings(&limiter, engine, &[subject]).await?.remove(0);
    let mut answer = json!({
        "allowed": (row.verdict != Prospect::Unknown).then_some(row.verdict > Prospect::Refused),
        "remaining": row.remaining,
        "retry_after": row.retry_after,
        "banned": row.banned_for.is_some(),
    });
    if row.verdict <= Prospect::Denied {
        answer["blocks"] = row.blocks.into();
    } else if let Some(reason) = row.unknown {
        (answer["used"], answer["unknown"]) = (row.used.into(), reason.into());
    }
    Ok(Json(answer))
}

async fn enabled_engine(limiter: &RateLimiter) -> Result<&Arc<Engine>, Error> {
    limiter
        .ready_engine()
        .await
        .ok_or_else(|| Error::invalid("the limiter is disabled, so it counts nobody"))
}

async fn standings(
    limiter: &RateLimiter,
    engine: &Engine,
    subjects: &[Subject],
) -> Result<Vec<Standing>, Error> {
    subjects.iter().try_for_each(|subject| subject.claim.check_quota()).map_err(Error::invalid)?;
    let peeks: Vec<_> = subjects.iter().map(|subject| subject.peek(engine)).collect();
    let (readings, overrides) = (engine.store.peek_all(&peeks).await?, engine.overrides.list());
    let standing = |(subject, reading): (&Subject, _)| {
        subject.standing(reading, &overrides, engine, &limiter.0.identities)
    };
    Ok(subjects.iter().zip(&readings).map(standing).collect())
}

/// The clients of `limit` that the query can name whole, by any alternative of its key.
fn named_clients(limiter: &RateLimiter, limit: Limit, query: &Query) -> Vec<Subject> {
    if query.has_hidden_name() {
        return Vec::new();
    }
    let alternatives = limit.0.declared.key.iter().map(|sources| Source::spell(sources));
    let keys = query.keys();
    let by_alternative =
        alternatives.flat_map(|via| keys.iter().map(move |key| Key::via(&via, key)));
    let subject = |key: Key| {
        let claim = limiter.checked_claim((&limit).into(), &key).ok()?;
        Some(Subject::found(Claim { entitlements: None, ..claim }, query))
    };
    keys.iter().cloned().chain(by_alternative).filter_map(subject).collect()
}

/// The banned, top and overridden clients of which the query names a part, and whether there may be more.
async fn listed_clients(
    limiter: &RateLimiter,
    engine: &Engine,
    query: &Query,
) -> Result<(Vec<Listed>, bool), Error> {
    if !engine.names_clients() {
        return Ok(Default::default());
    }
    let is_wanted = |ban: &ListedBan| query.matches(&ban.label.text(ban.client), &ban.hidden);
    let (bans, is_cut_short) = limiter.find_bans(is_wanted).await?;
    let mut listed: Vec<_> = bans
        .into_iter()
        .map(|ban| Listed(ban.listed.limit, ban.listed.client, ban.listed.label))
        .collect();
    for top in engine.activity().gather().await?.clients() {
        if query.matches(top.client(), &[]) {
            listed.push(Listed(top.limit().to_owned(), top.hash(), top.label().clone()));
        }
    }
    for entry in engine.overrides.list() {
        if let (Some(name), Some(Ok(hash))) =
            (entry.client_name, entry.client.map(TryInto::try_into))
            && query.matches(&name, &[])
        {
            listed.push(Listed(entry.limit, StoredClient(hash), Label::of_name(Some(&name))));
        }
    }
    let is_cut_short = is_cut_short || listed.len() > MAX_LISTED;
    listed.truncate(MAX_LISTED);
    Ok((listed, is_cut_short))
}

fn subject_of(
    limiter: &RateLimiter,
    Listed(limit, client, label): Listed,
    query: &Query,
) -> Option<Subject> {
    let claim = limiter.listed_claim(&limit, client)?;
    Some(Subject::found(Claim { label: Some(label.into()), ..claim }, query))
}

/// Any text can be read as an id or a parameter. That is no likely reading of an address, or of a known caller's id.
fn is_plausible(subject: &Subject, query: &Query) -> bool {
    let addresses =
        subject.label().0.iter().filter(|part| matches!(part, Part::Address(_))).count();
    let is_everyone = subject.label().0.is_empty();
    is_everyone
        || addresses == query.terms.iter().filter(|term| term.range.is_some()).count()
            && subject.caller.is_some() == query.callers().next().is_some()
}

fn is_named_by(term: &Term, blocked: &Blocked) -> bool {
    let caller = term.caller.as_ref();
    match blocked {
        Blocked::Range(range) => term.range.is_some_and(|own| overlap(*range, own)),
        Blocked::Caller(id) => term.text == *id || caller.is_some_and(|caller| caller.id() == id),
        Blocked::Tenant(id) => term.text == *id || caller.and_then(Caller::tenant_id) == Some(id),
        Blocked::Counter(_) => false,
    }
}
