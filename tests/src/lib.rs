//! Real servers for tests and benchmarks. Each listens on a free loopback port, and stops when
//! it is dropped.
#![allow(clippy::missing_panics_doc, clippy::must_use_candidate, reason = "test support")]

mod cluster;
mod http;
mod process;
mod proxy;
mod redis_server;
mod sentinel;

pub use cluster::Cluster;
pub use http::{Reply, get};
pub use process::{Process, free_port, peak_megabytes, wait_until};
pub use proxy::Proxy;
pub use redis_server::Redis;
pub use sentinel::Sentinel;

/// Compiles and runs the examples in the README and the docs.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/algorithms.md")]
#[doc = include_str!("../../docs/architecture.md")]
#[doc = include_str!("../../docs/billing.md")]
#[doc = include_str!("../../docs/configuration.md")]
#[doc = include_str!("../../docs/guide.md")]
#[doc = include_str!("../../docs/keys.md")]
#[doc = include_str!("../../docs/migrating.md")]
#[doc = include_str!("../../docs/operating.md")]
#[doc = include_str!("../../docs/prefetch.md")]
#[doc = include_str!("../../docs/performance.md")]
#[doc = include_str!("../../docs/recipes.md")]
#[doc = include_str!("../../docs/redis.md")]
#[doc = include_str!("../../docs/responses.md")]
#[doc = include_str!("../../docs/storage.md")]
#[doc = include_str!("../../docs/testing.md")]
struct Docs;
