//! Why a request has no client.

use smallvec::SmallVec;

use crate::limit::Source;
use crate::quantity::Micros;

#[derive(Clone, Debug)]
pub(crate) enum Unidentified {
    /// Not final: the verifier must be asked first.
    Unverified,
    /// No alternative is present. These are the first sources that each lacks.
    Missing(SmallVec<[Source; 2]>),
    /// The `key_by` value with this name is blank.
    Blank(&'static str),
    /// The API key was not looked up, and can be after this long.
    OverLookupLimit(Micros),
    /// The source was sent twice with different values, and the app might read either.
    Ambiguous(Source),
    VerifierFailed,
    /// The client is blocked, or on the denylist.
    Forbidden,
    /// The app is set up wrongly; the text names the fix.
    SetUp(&'static str),
}

impl Unidentified {
    pub(super) fn log(&self) {
        if let Self::SetUp(fix) = self {
            crate::observe::set_up_mistake(fix);
        }
    }
}
