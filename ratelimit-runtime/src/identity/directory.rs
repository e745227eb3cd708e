//! Asks the app about a caller that an operator has named.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::join;
use tokio::time::timeout;

use super::verifier::{MAX_KEY, TIMEOUT};
use super::{Caller, Identities, Lookup, Part, address, range};
use crate::error::Error;

/// The app's function gave an error, panicked or took too long.
pub(crate) struct LookupFailed;

impl Identities {
    /// `None` too if the app has no `find_caller`.
    pub(crate) async fn find_caller(&self, id: &str) -> Result<Option<Caller>, LookupFailed> {
        let Some(finder) = &self.finder else { return Ok(None) };
        ask(finder, id).await
    }

    /// The caller whose API key `text` is, as far as the verifier can tell keys from other text.
    pub(crate) async fn holder_of(&self, text: &str) -> Result<Option<Caller>, LookupFailed> {
        let Some(verifier) = &self.verifier else { return Ok(None) };
        let other_caller = async |key: &str| {
            Ok(ask(&verifier.lookup, key).await?.filter(|caller| caller.id().trim() != key.trim()))
        };
        // It may have been pasted with its header's name, or with `Bearer`.
        let key = text.split_whitespace().last().unwrap_or(text);
        let Some(holder) = other_caller(key).await? else { return Ok(None) };
        // A verifier that takes the holder's id for another's key takes anything.
        Ok(matches!(other_caller(holder.id()).await, Ok(None)).then_some(holder))
    }

    /// Fails if the id of a caller or tenant among `parts` is known to be something else, which would name nobody.
    /// A lookup that fails tells nothing, since a block may be needed just when the database is down.
    pub(crate) async fn check_ids(&self, parts: &[Part]) -> Result<(), Error> {
        for part in parts {
            let (Part::Caller(id) | Part::Tenant(id)) = part else { continue };
            let (found, holder) = join(self.find_caller(id), self.holder_of(id)).await;
            // A tenant may happen to have the id of some caller.
            let has_id = |caller: &Caller| {
                caller.id().trim() == &**id
                    || matches!(part, Part::Tenant(_))
                        && caller.tenant_id().map(str::trim) == Some(id)
            };
            return Err(Error::invalid(match found.unwrap_or(None) {
                Some(caller) if has_id(&caller) => continue,
                Some(_) => {
                    "that finds a caller, but is not its id; the admin page's search shows the id"
                }
                None if address(id).is_some() || range(id).is_some() => {
                    "that is an address, and not the id of a caller or tenant"
                }
                None if matches!(holder, Ok(Some(_))) => {
                    "that is an API key; name the caller that it belongs to"
                }
                None => continue,
            }));
        }
        Ok(())
    }
}

async fn ask(lookup: &Lookup, text: &str) -> Result<Option<Caller>, LookupFailed> {
    if text.len() > MAX_KEY {
        return Ok(None);
    }
    let answer = AssertUnwindSafe(async { lookup(text.to_owned()).await }).catch_unwind();
    match timeout(TIMEOUT, answer).await {
        Ok(Ok(Ok(found))) => Ok(found),
        _ => Err(LookupFailed),
    }
}
