//! Several instances on real Redis servers, healthy and not.

mod cluster;
mod connecting;
mod drill;
mod exactness;
mod faults;
mod format;
mod incidents;
mod logins;
mod overrides;
mod prefetch;
mod runtimes;
mod sentinel;
mod slots;
mod stalls;
mod stored;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "crypto")]
mod tls;
