//! Metering that an app can bill on. `make_service` wants a hook for any `notify_at` in the program, so
//! these tests have a program of their own.

mod outages;
mod quotas;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod thresholds;
