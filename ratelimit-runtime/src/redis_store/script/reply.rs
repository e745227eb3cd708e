//! Reads the reply of `call.lua`, which describes it.

use crate::algorithm::{Reading, Receipt, Verdict};
use crate::quantity::{Micros, Moment, Units};

/// What Redis answered to a call.
pub(crate) struct CallReply<'a> {
    /// `None` if the call was void.
    pub(crate) now: Option<Moment>,
    numbers: &'a [[u8; 8]],
}

impl<'a> CallReply<'a> {
    pub(crate) fn read(reply: &'a [u8]) -> Self {
        match reply.as_chunks().0 {
            [now, numbers @ ..] => Self { now: Some(Moment(whole(*now).unsigned_abs())), numbers },
            [] => Self { now: None, numbers: &[] },
        }
    }

    /// A call that was late or void has changed nothing.
    pub(crate) fn was_applied(&self) -> bool {
        !self.numbers.is_empty()
    }

    /// One for each op of the call, in order.
    pub(crate) fn readings(&self) -> impl Iterator<Item = Reading> {
        let mut numbers = self.numbers.iter().map(|bytes| whole(*bytes));
        let unsigned = |number: i64| u64::try_from(number).unwrap_or(0);
        let charged = self.now.unwrap_or_default();
        // What holds for all readings up to the next negative number.
        let mut common = Reading::default();
        std::iter::from_fn(move || {
            let mut used = numbers.next()?;
            if used < 0 {
                let wait = numbers.next()?;
                let time = unsigned(numbers.next()?);
                let (held, has_untold_threshold) =
                    (Units(unsigned(-1 - used) / 2), unsigned(-1 - used) % 2 == 1);
                common = Reading { held, has_untold_threshold, ..Reading::default() };
                common.verdict = match wait {
                    0 => Verdict::Fits,
                    ..0 => Verdict::Never,
                    _ => Verdict::Wait(Micros(unsigned(wait))),
                };
                if wait != 0 {
                    common.banned = Micros(time);
                } else if time != 0 {
                    common.taken = Receipt { charged, expiry: Moment(time) };
                }
                used = numbers.next()?;
            }
            let reset = Micros(unsigned(numbers.next()?));
            Some(Reading { used: Units(unsigned(used)), reset, ..common })
        })
    }
}

#[allow(clippy::cast_possible_truncation, reason = "the script gives whole numbers")]
fn whole(double: [u8; 8]) -> i64 {
    f64::from_le_bytes(double) as i64
}
