//! Reads lengths of time.

use std::time::Duration;

/// The longest window or ban.
pub const LONGEST_DURATION: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// Reads whole milliseconds, written like `500ms`, `1h30m` or `2 days`.
pub fn duration(written: &str) -> Result<Duration, String> {
    let written = written.trim();
    for unit in written.split(|c: char| !c.is_alphabetic()) {
        let instead = match (unit, unit.to_lowercase().as_str()) {
            ("M", _) => "`M` could mean minutes or months; write `m` for minutes, or `30d`",
            (_, "mo" | "month" | "months") => "months differ in length; write days, as in \"30d\"",
            (_, "y" | "yr" | "yrs" | "year" | "years") => {
                "years differ in length; write days, as in \"365d\""
            }
            _ => continue,
        };
        return Err(instead.to_owned());
    }
    let lowercase = written.to_lowercase();
    let duration = humantime::parse_duration(&lowercase).map_err(|error| match error {
        humantime::DurationError::NumberOverflow => out_of_range(),
        _ if written.parse::<u64>().is_ok() => format!("add a unit, as in \"{written}s\""),
        _ if humantime::parse_duration(&format!("1 {lowercase}")).is_ok()
            && !written.is_empty() =>
        {
            format!("add a number, as in \"1 {lowercase}\"")
        }
        _ => format!(
            "`{written}` is not a duration; write one like \"500ms\", \"60s\", \"1h30m\" or \"1d\""
        ),
    })?;
    window(duration)
}

/// Checks that a duration can be a window.
pub fn window(duration: Duration) -> Result<Duration, String> {
    if !(Duration::from_millis(1)..=LONGEST_DURATION).contains(&duration) {
        Err(out_of_range())
    } else if !duration.subsec_nanos().is_multiple_of(1_000_000) {
        Err("a duration must be a whole number of milliseconds".to_owned())
    } else {
        Ok(duration)
    }
}

fn out_of_range() -> String {
    "a duration must be from \"1ms\" to \"366d\"".to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_duration_agree() {
        for written in ["90m", "1h30m", "1h 30m", "1H30m", "90 Minutes", "5400s", "1.5h"] {
            assert_eq!(duration(written), Ok(Duration::from_secs(5400)), "{written}");
        }
    }

    #[test]
    fn the_range_includes_its_ends() {
        assert_eq!(duration("1ms"), Ok(Duration::from_millis(1)));
        assert_eq!(duration("366d"), Ok(LONGEST_DURATION));
        for written in ["999us", "366d 1ms", "0s", "99999999999999999999999s"] {
            assert_eq!(duration(written), Err(out_of_range()), "{written}");
        }
    }
}
