//! A store that other processes use too, behind what this instance can decide for itself.

mod backlog;
mod check;
mod refusals;
mod store;

pub(crate) use self::check::{CheckOptions, SharedCheck, Unanswered, answer_at_once, sleep};
pub(crate) use self::store::{LocalCapacity, SharedStore};
