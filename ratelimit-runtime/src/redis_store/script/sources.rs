//! The Lua that Redis runs.

use std::sync::LazyLock;

use crate::algorithm;

pub(super) const INQUIRY: &str = include_str!("inquiry.lua");
pub(crate) const SELF_TEST: &str = include_str!("self_test.lua");

/// How a script learns the time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClockSource {
    Time,
    /// From a key's TTL. Such a script takes `KeyName::Clock` as its last key.
    Ttl,
}

pub(crate) struct Scripts {
    pub(crate) call: String,
    pub(super) call_hash: String,
    pub(super) document: String,
    pub(super) reports: String,
    pub(super) ban_pages: String,
}

impl ClockSource {
    pub(crate) fn scripts(self) -> &'static Scripts {
        static TIME: LazyLock<Scripts> = LazyLock::new(|| Scripts::new(include_str!("clock.lua")));
        static TTL: LazyLock<Scripts> =
            LazyLock::new(|| Scripts::new(include_str!("clock_from_ttl.lua")));
        match self {
            Self::Time => &TIME,
            Self::Ttl => &TTL,
        }
    }
}

impl Scripts {
    fn new(clock: &str) -> Self {
        let call = [clock, algorithm::LUA, include_str!("call.lua")].concat();
        Self {
            call_hash: redis::Script::new(&call).get_hash().to_owned(),
            call,
            document: [clock, include_str!("document.lua")].concat(),
            reports: [clock, include_str!("reports.lua")].concat(),
            ban_pages: [clock, include_str!("ban_pages.lua")].concat(),
        }
    }
}
