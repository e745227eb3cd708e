//! The spellings that the macros and the configuration of `ratelimit-runtime` share. This crate
//! changes without notice.
//!
//! Every error is a message for the person who wrote the text.
#![allow(clippy::missing_errors_doc, reason = "all errors are of that one kind")]

mod duration;
pub mod key;
mod limit;
mod period;
mod spelling;

pub use self::duration::{LONGEST_DURATION, duration, window};
pub use self::limit::{MAX_COUNT, MAX_IN_FLIGHT, ONLY_A_BUCKET_BURSTS, name, number};
pub use self::period::{Per, Unit, per, zone};
pub use self::spelling::{canonical, choice, is_one_edit_from, nearest, unknown};
