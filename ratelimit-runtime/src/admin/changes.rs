//! The requests that change something.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Limiter;
use super::failure::AdminResult;
use crate::error::Error;
use crate::identity::Key;
use crate::limiter::{Block, Override, RateLimiter};
use crate::overrides::{Edited, Expected};
use crate::reservation::Claim;

type Body = Json<Map<String, Value>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NamedClient {
    limit: String,
    client: Key,
}

impl NamedClient {
    /// Fails if the client is known to be nobody.
    pub(super) async fn claim(&self, limiter: &RateLimiter) -> Result<Claim, Error> {
        check_name(&self.client)?;
        let claim = limiter.checked_claim((&self.limit).into(), &self.client)?;
        limiter.0.identities.check_ids(&claim.label().0).await?;
        Ok(claim)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenBlock {
    kind: String,
    value: String,
    note: Option<String>,
    /// In seconds.
    expires_in: Option<u64>,
}

pub(super) async fn block(State(limiter): Limiter, body: Body) -> AdminResult {
    let (written, expected): (WrittenBlock, _) = read(body)?;
    let mut block = Block::listed(&written.kind, &written.value);
    if let Some(note) = written.note {
        block = block.note(note);
    }
    if let Some(seconds) = written.expires_in {
        block = block.expires_in(Duration::from_secs(seconds));
    }
    Ok(answer(limiter.block_if(block, expected).await?, expected))
}

pub(super) async fn unblock(State(limiter): Limiter, body: Body) -> AdminResult {
    let (which, expected): (WrittenBlock, _) = read(body)?;
    Ok(answer(
        limiter.unblock_if(Block::listed(&which.kind, &which.value), expected).await?,
        expected,
    ))
}

pub(super) async fn set_override(State(limiter): Limiter, body: Body) -> AdminResult {
    let (change, expected): (Override, _) = read(body)?;
    change.client.as_ref().map_or(Ok(()), check_name)?;
    Ok(answer(limiter.set_override_if(change, expected).await?, expected))
}

pub(super) async fn remove_override(State(limiter): Limiter, body: Body) -> AdminResult {
    let (which, expected) = read(body)?;
    Ok(answer(limiter.remove_override_if(which, expected).await?, expected))
}

pub(super) async fn reset(
    State(limiter): Limiter,
    Json(subject): Json<NamedClient>,
) -> AdminResult<StatusCode> {
    subject.claim(&limiter).await?;
    limiter.reset(&subject.limit, subject.client).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn unban(
    State(limiter): Limiter,
    Json(subject): Json<NamedClient>,
) -> AdminResult<StatusCode> {
    subject.claim(&limiter).await?;
    limiter.unban(&subject.limit, subject.client).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A row's name can look like a client's values, and would name a client that nobody is.
fn check_name(client: &Key) -> Result<(), Error> {
    if client.has_hidden_name() {
        return Err(Error::invalid(
            "that name only stands for a hidden value; give the value, or the `hash` that `POST /search` finds for the name",
        ));
    }
    Ok(())
}

/// A block or an override, and its `if_version`.
fn read<T: DeserializeOwned>(Json(mut body): Body) -> Result<(T, Expected), Error> {
    for field in ["count", "expires_in"] {
        if body.get(field).is_some_and(|value| !(value.is_null() || value.is_u64())) {
            return Err(Error::invalid(format!(
                "the `{field}` must be a whole number, and not negative"
            )));
        }
    }
    let wrong = |error: serde_json::Error| Error::invalid(error.to_string());
    let expected = match body.remove("if_version") {
        Some(version) => Expected::Only(serde_json::from_value(version).map_err(wrong)?),
        None => Expected::Anything,
    };
    Ok((serde_json::from_value(body.into()).map_err(wrong)?, expected))
}

fn answer(edited: Edited, expected: Expected) -> Response {
    match (edited, expected) {
        (Edited::Conflict(version), _) => {
            let detail = match version {
                Some(_) => "someone else has set or changed it in the meantime",
                None => "it has been removed or has expired in the meantime",
            };
            (StatusCode::CONFLICT, Json(json!({ "detail": detail, "version": version })))
                .into_response()
        }
        (Edited::Done(before, None), _) => {
            Json(json!({ "removed": before.is_some() })).into_response()
        }
        (Edited::Done(..), Expected::Anything) => StatusCode::NO_CONTENT.into_response(),
        (Edited::Done(_, version), Expected::Only(_)) => {
            Json(json!({ "version": version })).into_response()
        }
    }
}
