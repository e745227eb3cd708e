//! The recent traffic of each limit, and its top clients.

mod counts;
mod report;
mod sketch;
mod top_client;

pub(crate) use self::counts::Activity;
#[cfg(feature = "admin")]
pub(crate) use self::counts::{STEP, STEPS};
pub(crate) use self::report::Report;
pub use self::top_client::TopClient;
