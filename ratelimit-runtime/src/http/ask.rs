//! What a request asks of one limit, and whether its client may ask at all.

use crate::identity::{Requester, Unidentified};
use crate::limit::{Limit, Rule};
use crate::overrides::Mode;
use crate::reservation::{Ask, Claim, Engine};

/// Whether the request is on the allowlist. It fails if the client is blocked or on the denylist.
#[inline]
pub(super) fn screen(engine: &Engine, requester: &mut Requester) -> Result<bool, Unidentified> {
    engine.overrides.check_blocks(|blocks| requester.check_against(&blocks.clients))?;
    requester.is_exempt()
}

/// Fails if the client of any claim is blocked by its hash.
#[inline]
pub(super) fn screen_claims(engine: &Engine, claims: &[Claim]) -> Result<(), Unidentified> {
    engine.overrides.check_blocks(|blocks| {
        let is_blocked = claims.iter().any(|claim| blocks.counters.contains(&claim.op.key.id));
        if is_blocked { Err(Unidentified::Denied) } else { Ok(()) }
    })
}

/// `limit` is that of `rule`, as it is configured. `None` if it lets the request through uncounted.
#[inline]
pub(super) fn ask(
    engine: &Engine,
    requester: &mut Requester,
    limit: Limit,
    rule: &Rule,
) -> Result<Option<Ask>, Unidentified> {
    match requester.identify(limit, rule.key_by.is_some()) {
        Ok((client, plan)) => {
            let Rule { cost, has_quota: may_have_quota, .. } = *rule;
            Ok(Some(Ask {
                limit,
                client,
                is_stored: false,
                cost,
                plan,
                quota: None,
                may_have_quota,
            }))
        }
        Err(unidentified @ (Unidentified::Unverified | Unidentified::SetUp(_))) => {
            Err(unidentified)
        }
        Err(unidentified) if engine.mode(limit) == Mode::Enforce => Err(unidentified),
        // A limit that is not enforced refuses nobody, not even for lack of a key.
        Err(_) => Ok(None),
    }
}
