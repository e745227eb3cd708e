//! What decides when used units return, besides the length of a window.

use super::Calendar;
use crate::quantity::{Micros, Moment};

const LEAP_YEAR: u64 = 366 * 86_400 * Micros::SECOND.0;

/// No part of this is in a counter's key. Under any but `Declared` and `Lapsed`, a counter that was charged
/// under another window or end moves what is used to this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Period {
    /// The declared window.
    Declared,
    /// A quota may have chosen the window, for this request or an earlier one.
    Variable {
        declared: Micros,
    },
    Calendar(&'static Calendar),
    /// A quota's end. Once that is past, the calendar applies, or without one the window.
    Until(Moment, Option<&'static Calendar>),
    /// A quota's start and end. Up to the start, that is the end. Once both are past, it is `Lapsed`.
    Between(Moment, Moment, Option<&'static Calendar>),
    /// A newer quota may have set the counter's end, so that stays. Only `Terms::at` gives this.
    Lapsed,
}

impl Period {
    /// When all that is used at `now` returns. `None` if a window decides that.
    pub(crate) fn end(self, now: Moment) -> Option<Moment> {
        match self {
            Self::Declared | Self::Variable { .. } | Self::Lapsed => None,
            Self::Calendar(calendar) => Some(calendar.end(now)),
            Self::Between(start, ..) if start > now => Some(start.min(horizon(now))),
            Self::Until(end, _) | Self::Between(_, end, _) if end > now => {
                Some(end.min(horizon(now)))
            }
            Self::Until(_, calendar) | Self::Between(.., calendar) => {
                calendar.map(|calendar| calendar.end(now))
            }
        }
    }

    /// From when on it is `Lapsed`.
    pub(crate) fn lapses(self) -> Option<Moment> {
        if let Self::Between(_, end, _) = self { Some(end) } else { None }
    }
}

/// The furthest end that a counter can hold, two to three years ahead. It moves on once a year,
/// and the client's next request takes its usage along.
fn horizon(now: Moment) -> Moment {
    Moment((now.0 / LEAP_YEAR + 3) * LEAP_YEAR)
}
