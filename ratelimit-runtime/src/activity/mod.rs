//! The recent traffic of each limit, its top clients, and the list of bans.

mod ban_list;
mod counts;
mod history;
mod publisher;
mod report;
mod sketch;
mod tally;
mod top_client;

pub(crate) use self::ban_list::{BanList, ListedBan};
pub(crate) use self::counts::{Activity, Sender};
#[cfg(feature = "admin")]
pub(crate) use self::history::{STEP, STEPS};
pub(crate) use self::report::Report;
pub(crate) use self::tally::{Answer, Counts, Histogram, Share};
pub use self::top_client::TopClient;
