//! An answer that the limiter gives itself, before it has a body.

use std::borrow::Cow;
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::request::Parts;

use crate::algorithm::Verdict;
use crate::identity::{KeyHeader, Unidentified};
use crate::limit::Source;
use crate::observe;
use crate::quantity::Micros;
use crate::reservation::{Denial, LimitStatus};

/// Marks a response as a refusal of ours, whatever middleware makes of its status.
#[derive(Clone, Copy)]
pub(super) struct OurRefusal;

/// A request that the limiter does not let through, as [`Builder::rejection`](crate::Builder::rejection)
/// and [`Builder::refusal`](crate::Builder::refusal) see it.
pub struct Refusal<'a> {
    pub(super) status: StatusCode,
    pub(super) detail: Cow<'static, str>,
    pub(super) request: &'a Parts,
    /// Of all limits of the stage, if one of them refused.
    pub(super) statuses: &'a [LimitStatus],
    pub(super) wait: Option<Micros>,
    /// The scheme for `WWW-Authenticate`.
    pub(super) challenge: Option<&'static str>,
}

/// A limit that a request is over.
#[derive(Clone, Copy, Debug)]
pub struct Exceeded(LimitStatus);

impl Refusal<'_> {
    /// 400, 401, 403, 429, 500 or 503.
    #[must_use]
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// What went wrong, in words that are fit for the client.
    #[must_use]
    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// The request's head. Under [`response_for`](crate::RateLimiter::response_for) it is empty.
    #[must_use]
    pub fn request(&self) -> &Parts {
        self.request
    }

    /// The limits that the request is over. It is empty unless the status is 429.
    #[must_use]
    pub fn limits(&self) -> Vec<Exceeded> {
        let exceeded = self.statuses.iter().filter(|status| status.verdict != Verdict::Fits);
        exceeded.copied().map(Exceeded).collect()
    }

    /// The `name` of the limit with the longest wait, if it was given one.
    #[must_use]
    pub fn name(&self) -> Option<&'static str> {
        Exceeded(*LimitStatus::tightest(self.statuses)?).name()
    }

    /// That limit's count for this client, or a token bucket's burst. It is 0 if no limit refused.
    #[must_use]
    pub fn limit(&self) -> u64 {
        LimitStatus::tightest(self.statuses).map_or(0, |status| status.capacity.get())
    }

    /// The whole seconds of `Retry-After`. `None` if waiting would not help.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.wait.map(whole_seconds)
    }
}

impl Exceeded {
    /// The limit's `name`, if it was given one.
    #[must_use]
    pub fn name(&self) -> Option<&'static str> {
        self.0.limit.0.declared.name
    }

    /// The count that applies to this client, or a token bucket's burst.
    #[must_use]
    pub fn limit(&self) -> u64 {
        self.0.capacity.get()
    }

    /// The units that are left, which are too few for this request.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        self.0.remaining.get()
    }

    /// The whole seconds until the request fits this limit. `None` if it never can.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        let Verdict::Wait(wait) = self.0.verdict else { return None };
        Some(whole_seconds(wait))
    }
}

fn whole_seconds(wait: Micros) -> Duration {
    Duration::from_secs(wait.seconds_rounded_up().max(1))
}

impl<'a> Refusal<'a> {
    pub(super) fn plain(status: StatusCode, request: &'a Parts) -> Self {
        let detail = status.canonical_reason().unwrap_or_default().into();
        Self { status, detail, request, statuses: &[], wait: None, challenge: None }
    }

    fn limited(statuses: &'a [LimitStatus], wait: Option<Micros>, request: &'a Parts) -> Self {
        let mut refusal =
            Self { statuses, wait, ..Self::plain(StatusCode::TOO_MANY_REQUESTS, request) };
        if refusal.wait.is_none() {
            refusal.detail = match refusal.limit() {
                0 => "The client's plan or quota allows no requests".into(),
                _ => "The request's cost is more than the limit can ever allow".into(),
            };
        }
        refusal
    }

    pub(super) fn of(denial: &'a Denial, request: &'a Parts, key_header: &KeyHeader) -> Self {
        let explained =
            |status, detail: String| Self { detail: detail.into(), ..Self::plain(status, request) };
        let unavailable = || Self {
            wait: Denial::Unavailable.wait(),
            ..Self::plain(StatusCode::SERVICE_UNAVAILABLE, request)
        };
        let unidentified = match denial {
            Denial::Limited(statuses) => return Self::limited(statuses, denial.wait(), request),
            Denial::Unavailable => return unavailable(),
            Denial::Unidentified(unidentified) => unidentified,
        };
        match unidentified {
            Unidentified::Missing(sources) => Self::missing(sources, request, key_header),
            Unidentified::Blank(subject) => {
                explained(StatusCode::BAD_REQUEST, format!("Missing {subject}"))
            }
            Unidentified::OverLookupLimit(wait) => {
                let detail = "This address has sent too many unknown API keys".to_owned();
                Self { wait: Some(*wait), ..explained(StatusCode::TOO_MANY_REQUESTS, detail) }
            }
            Unidentified::Ambiguous(source) => {
                let source = describe(*source, key_header);
                explained(
                    StatusCode::BAD_REQUEST,
                    format!("The {source} is sent twice with different values"),
                )
            }
            Unidentified::Unverified | Unidentified::VerifierFailed => unavailable(),
            Unidentified::Forbidden => Self::plain(StatusCode::FORBIDDEN, request),
            Unidentified::SetUp(fix) => Self::set_up_mistake(fix, request),
        }
    }

    /// Logs the fix. A debug build tells the client too, since that is most likely a test.
    pub(super) fn set_up_mistake(fix: &'static str, request: &'a Parts) -> Self {
        observe::set_up_mistake(fix);
        let mut refusal = Self::plain(StatusCode::INTERNAL_SERVER_ERROR, request);
        if cfg!(debug_assertions) {
            refusal.detail = format!("The rate limiter is set up wrongly: {fix}").into();
        }
        refusal
    }

    fn missing(sources: &[Source], request: &'a Parts, key_header: &KeyHeader) -> Self {
        let mut names: Vec<String> =
            sources.iter().map(|source| describe(*source, key_header)).collect();
        names.dedup();
        let detail = format!("Missing a valid {}", names.join(" or ")).into();
        if sources.iter().all(|source| source.is_chosen_by_the_client()) {
            return Self { detail, ..Self::plain(StatusCode::BAD_REQUEST, request) };
        }
        let scheme = match key_header {
            KeyHeader::Plain(_) if sources.contains(&Source::ApiKey) => "ApiKey",
            _ => "Bearer",
        };
        Self { detail, challenge: Some(scheme), ..Self::plain(StatusCode::UNAUTHORIZED, request) }
    }
}

fn describe(source: Source, key_header: &KeyHeader) -> String {
    match (source, key_header) {
        (Source::ApiKey, KeyHeader::Bearer) => "API key in the authorization header".to_owned(),
        (Source::ApiKey, KeyHeader::Plain(name)) => format!("API key in the {name} header"),
        (Source::Caller(name), _) => name.to_owned(),
        (Source::Header(name), _) => format!("{name} header"),
        (Source::Query(name) | Source::Path(name), _) => {
            format!("{name} {} parameter", source.word())
        }
        (Source::Ip | Source::User | Source::Tenant | Source::Route, _) => source.word().to_owned(),
    }
}

/// Leaves out the request, whose headers may hold a secret.
impl std::fmt::Debug for Refusal<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Refusal")
            .field("status", &self.status)
            .field("detail", &self.detail)
            .field("limits", &self.limits())
            .finish_non_exhaustive()
    }
}
