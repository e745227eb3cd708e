//! Counters in this process.

mod store;
mod table;

pub(crate) use self::store::{CLOCK_TOLERANCE, MemoryStore};
pub(crate) use self::table::{Capacity, HeapSize, Row, Table, Weight};
