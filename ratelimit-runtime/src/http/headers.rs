//! The headers that tell a client where it stands.

use std::fmt::Write;
use std::sync::LazyLock;

use axum::http::{HeaderMap, HeaderName, HeaderValue};

use crate::algorithm::Algorithm;
use crate::quantity::Micros;
use crate::reservation::LimitStatus;

/// Which headers describe the tightest limit. `Retry-After` is sent in every style.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeaderStyle {
    /// `X-RateLimit-Limit`, `X-RateLimit-Remaining` and `X-RateLimit-Reset`.
    #[default]
    XRateLimit,
    /// `RateLimit-Limit`, `RateLimit-Remaining` and `RateLimit-Reset`.
    RateLimit,
    /// The `RateLimit` and `RateLimit-Policy` fields of the IETF's drafts 8 to 11.
    Ietf,
    /// None.
    None,
}

const X_RATE_LIMIT: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-reset"),
];
const RATE_LIMIT: [HeaderName; 3] = [
    HeaderName::from_static("ratelimit-limit"),
    HeaderName::from_static("ratelimit-remaining"),
    HeaderName::from_static("ratelimit-reset"),
];
const IETF: HeaderName = HeaderName::from_static("ratelimit");
const IETF_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

impl HeaderStyle {
    /// Describes the tightest of the limits that share these headers, and each that has its own.
    pub(super) fn write(self, statuses: &[LimitStatus], headers: &mut HeaderMap) {
        let sharing = statuses.iter().filter(|status| status.limit.0.declared.headers.is_none());
        match (self, LimitStatus::tightest(sharing)) {
            (Self::XRateLimit, Some(status)) => write_three(X_RATE_LIMIT, status, headers),
            (Self::RateLimit, Some(status)) => write_three(RATE_LIMIT, status, headers),
            (Self::Ietf, Some(status)) => write_ietf(status, headers),
            _ => {}
        }
        self.write_own(statuses, headers, true);
    }

    pub(super) fn write_own(
        self,
        statuses: &[LimitStatus],
        headers: &mut HeaderMap,
        replace: bool,
    ) {
        let own = |status: &LimitStatus| status.limit.0.declared.headers;
        for ours in statuses.iter().filter_map(own).filter(|_| self != Self::None) {
            let alike = statuses.iter().filter(|status| own(status) == Some(ours));
            if let Some(status) = LimitStatus::tightest(alike)
                && (replace || !headers.contains_key(&ours.names[0]))
            {
                write_three(ours.names.clone(), status, headers);
            }
        }
    }

    pub(super) fn is_in(self, headers: &HeaderMap) -> bool {
        let [name, ..] = match self {
            Self::XRateLimit => X_RATE_LIMIT,
            Self::RateLimit => RATE_LIMIT,
            Self::Ietf | Self::None => return headers.contains_key(IETF),
        };
        headers.contains_key(name)
    }
}

fn write_three(
    [limit, remaining, reset]: [HeaderName; 3],
    status: &LimitStatus,
    headers: &mut HeaderMap,
) {
    let is_declared = status.capacity == status.limit.0.declared.count;
    let declared = is_declared.then(|| status.limit.0.names().count_header.clone());
    headers.insert(limit, declared.unwrap_or_else(|| number(status.capacity.get())));
    headers.insert(remaining, number(status.remaining.get()));
    headers.insert(reset, number(status.reset.seconds_rounded_up()));
}

/// Most numbers in these headers are small, and those are made only once. That saves 4% of a request
/// to the memory store.
pub(super) fn number(number: u64) -> HeaderValue {
    static SMALL: LazyLock<Vec<HeaderValue>> = LazyLock::new(|| {
        (0..10_000).map(|n: u16| HeaderValue::from_static(n.to_string().leak())).collect()
    });
    let small = usize::try_from(number).ok().and_then(|index| SMALL.get(index));
    small.map_or_else(|| number.into(), HeaderValue::clone)
}

fn write_ietf(status: &LimitStatus, headers: &mut HeaderMap) {
    // A name made from the handler's path would show the app's insides to its clients.
    let name = status.limit.0.declared.name.unwrap_or("default");
    // What remains must not exceed the quota, so a larger burst is told with the time to refill it.
    let quota = status.count.max(status.capacity).get();
    let mut policy = format!("\"{name}\";q={quota}");
    if status.limit.algorithm() == Algorithm::Concurrent {
        policy += ";qu=\"concurrent-requests\"";
    }
    // The draft has whole seconds only, and a rounded window would misstate the rate.
    let length = u128::from(status.window.unwrap_or_default().0) * u128::from(quota.max(1));
    let second = u128::from(Micros::SECOND.0) * u128::from(status.count.get().max(1));
    if length > 0 && length.is_multiple_of(second) {
        let _ = write!(policy, ";w={}", length / second);
    }
    let (remaining, reset) = (status.remaining.get(), status.reset.seconds_rounded_up());
    for (header, value) in
        [(IETF_POLICY, policy), (IETF, format!("\"{name}\";r={remaining};t={reset}"))]
    {
        if let Ok(value) = HeaderValue::try_from(value) {
            headers.insert(header, value);
        }
    }
}
