//! Words that must be one of a few, and what to suggest when they are not.

/// The value of the choice that `written` names, in any letter case.
pub fn choice<T: Copy>(kind: &str, written: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(written));
    found.map(|(_, value)| *value).ok_or_else(|| {
        unknown(kind, written, &choices.iter().map(|(name, _)| *name).collect::<Vec<_>>())
    })
}

/// The candidate that `written` is most likely a misspelling of.
#[must_use]
pub fn nearest<'a>(written: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let written = written.to_lowercase();
    // The first measure forgives a slip in a short word, and the second a different ending.
    let similarity = |candidate: &str| match strsim::damerau_levenshtein(&written, candidate) {
        0 | 1 => 1.0,
        _ => strsim::jaro_winkler(&written, candidate),
    };
    candidates
        .iter()
        .map(|candidate| (similarity(&candidate.to_lowercase()), *candidate))
        .filter(|(similarity, _)| *similarity > 0.78)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Says that `written` is no known `kind`, and what to write instead.
#[must_use]
pub fn unknown(kind: &str, written: &str, candidates: &[&str]) -> String {
    match nearest(written, candidates) {
        Some(meant) => format!("unknown {kind} `{written}`; did you mean `{meant}`?"),
        None => format!("unknown {kind} `{written}`; use one of `{}`", candidates.join("`, `")),
    }
}

/// A name in lowercase, with one `_` for whatever stands between its words. The environment can
/// spell a name no other way.
#[must_use]
pub fn canonical(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// Whether one slip at most lies between the two, apart from letter case and punctuation.
#[must_use]
pub fn is_one_edit_from(written: &str, name: &str) -> bool {
    strsim::damerau_levenshtein(&canonical(written), &canonical(name)) <= 1
}
