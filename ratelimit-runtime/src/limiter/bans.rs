//! Who is banned.

use std::fmt;
use std::time::Duration;

use super::RateLimiter;
use crate::activity::ListedBan;
use crate::algorithm::{Action, Op};
use crate::error::Error;
use crate::identity::{Key, ToKey};
use crate::quantity::Micros;

/// A ban that is in force. See [`RateLimiter::bans`].
///
/// It is [`ToKey`], so it names its client to `reset` or `unban` even if part of that is hashed.
#[derive(Clone)]
pub struct ActiveBan {
    pub(crate) listed: ListedBan,
    text: String,
    left: Micros,
}

impl ActiveBan {
    /// The client, as [`Event::client`](crate::Event::client) tells it.
    #[must_use]
    pub fn client(&self) -> &str {
        &self.text
    }

    /// The name of the limit that banned it.
    #[must_use]
    pub fn limit(&self) -> &str {
        &self.listed.limit
    }

    /// What is left of the ban.
    #[must_use]
    pub fn expires_in(&self) -> Duration {
        self.left.into()
    }
}

impl ToKey for ActiveBan {
    fn to_key(&self) -> Key {
        Key::of_stored(self.listed.client, Some(self.text.as_str().into()))
    }
}

/// Leaves out the client.
impl fmt::Debug for ActiveBan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActiveBan")
            .field("limit", &self.limit())
            .field("expires_in", &self.expires_in())
            .finish_non_exhaustive()
    }
}

impl RateLimiter {
    /// The bans that are in force on any instance, newest first.
    ///
    /// The list has room for 1,024, and from about 600 on it may leave out the oldest. The admin page says when it does.
    /// Another instance's ban appears within 2 s, unless that instance ends first.
    ///
    /// ```
    /// # use ratelimit_runtime::{Error, RateLimiter};
    /// # async fn forgive_all(limiter: &RateLimiter) -> Result<(), Error> {
    /// for ban in limiter.bans().await? {
    ///     println!("{} was banned for another {:?}", ban.client(), ban.expires_in());
    ///     limiter.reset(ban.limit(), &ban).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the builder lacks [`name_clients`](crate::Builder::name_clients), or the store cannot be
    /// reached.
    pub async fn bans(&self) -> Result<Vec<ActiveBan>, Error> {
        Ok(self.find_bans(|_| true).await?.0)
    }

    /// With whether the list is cut short.
    pub(crate) async fn find_bans(
        &self,
        is_wanted: impl Fn(&ListedBan) -> bool,
    ) -> Result<(Vec<ActiveBan>, bool), Error> {
        let Some(engine) = self.ready_engine().await else { return Ok(Default::default()) };
        if !engine.names_clients() {
            return Err(Error::invalid(
                "the list of bans needs `.name_clients()` on the limiter's builder",
            ));
        }
        let (listed, is_cut_short) = engine.activity().bans.read(&engine.store).await?;

        let with_peek = |ban: ListedBan| {
            let claim = self.listed_claim(&ban.limit, ban.client)?;
            Some((ban, engine.resolve(&claim).op.doing(Action::Peek)))
        };
        let (listed, peeks): (Vec<ListedBan>, Vec<Op>) =
            listed.into_iter().filter(is_wanted).filter_map(with_peek).unzip();
        let readings = engine.store.peek_all(&peeks).await?;
        let bans = listed.into_iter().zip(readings).map(|(listed, reading)| ActiveBan {
            text: listed.label.text(listed.client),
            listed,
            left: reading.banned,
        });
        Ok((bans.filter(|ban| ban.left > Micros::ZERO).collect(), is_cut_short))
    }
}
