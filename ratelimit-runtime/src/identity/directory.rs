//! Asks the app about a caller that an operator has named.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::time::timeout;

use super::verifier::{MAX_KEY, TIMEOUT};
use super::{Caller, Identities, Lookup, address, range};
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
    pub(crate) async fn holder_of(&self, text: &str) -> Option<Caller> {
        let lookup = &self.verifier.as_ref()?.lookup;
        let other_caller = async |key: &str| {
            ask(lookup, key).await.ok().flatten().filter(|caller| caller.id().trim() != key.trim())
        };
        let holder = other_caller(text).await?;
        // A verifier that takes the holder's id for another's key takes anything.
        other_caller(holder.id()).await.is_none().then_some(holder)
    }

    /// Fails if the id of a caller or tenant is known to be something else, which would stop nobody.
    pub(crate) async fn check_id(&self, id: &str) -> Result<(), Error> {
        let mistake = if address(id).is_some() || range(id).is_some() {
            "that is an address, and not the id of a caller or tenant"
        } else if self.holder_of(id).await.is_some() {
            "that is an API key; name the caller that it belongs to"
        } else {
            return Ok(());
        };
        let is_also_an_id =
            matches!(self.find_caller(id).await, Ok(Some(caller)) if caller.id() == id);
        if is_also_an_id { Ok(()) } else { Err(Error::invalid(mistake)) }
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
