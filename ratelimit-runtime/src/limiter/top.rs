//! Who sends the most requests.

use super::RateLimiter;
use crate::activity::{Report, TopClient};
use crate::error::Error;

impl RateLimiter {
    /// The 50 clients with the most refusals in the last five minutes, over all instances and highest
    /// first. Other instances' figures are at most 5 s old.
    ///
    /// Counts are never too high. On a busy instance they can be too low for a client that has less than
    /// a thousandth of the requests, or here of the refusals.
    ///
    /// ```
    /// # use ratelimit_runtime::{Block, Error, RateLimiter};
    /// # async fn block_the_worst(limiter: &RateLimiter) -> Result<(), Error> {
    /// if let Some(worst) = limiter.most_refused().await?.first() {
    ///     println!("{} has been refused {} times", worst.client(), worst.refused());
    ///     limiter.block(Block::client(worst)).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the builder lacks [`name_clients`](crate::Builder::name_clients), or the store cannot be
    /// reached.
    pub async fn most_refused(&self) -> Result<Vec<TopClient>, Error> {
        Ok(self.report_with_clients().await?.most_refused())
    }

    /// As [`most_refused`](Self::most_refused), by all of a client's requests.
    ///
    /// # Errors
    ///
    /// The same.
    pub async fn busiest(&self) -> Result<Vec<TopClient>, Error> {
        Ok(self.report_with_clients().await?.busiest())
    }

    async fn report_with_clients(&self) -> Result<Report, Error> {
        let Some(engine) = self.ready_engine().await else { return Ok(Report::default()) };
        if !engine.activity().names_clients {
            return Err(Error::invalid(
                "top clients need `.name_clients()` on the limiter's builder",
            ));
        }
        Ok(engine.activity().gather().await?)
    }
}
