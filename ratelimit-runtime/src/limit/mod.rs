//! Limits: what the macros generate, and what a limiter's configuration makes of that.

mod budget;
mod built;
mod catalogue;
mod configured;
mod declaration;
mod names;
mod own_headers;
mod quota;
pub(crate) mod registry;
mod rule;
mod source;

pub use self::budget::{Budget, Limit};
pub use self::built::LimitBuilder;
pub(crate) use self::catalogue::{Catalogue, Tuning};
pub(crate) use self::configured::{Configured, ConfiguredPlan, LimitSettings};
pub use self::declaration::{
    ChargeOn, Declaration, OnStoreError, Plan, StatusSet, count, is_among, plan_count, window,
};
pub(crate) use self::names::Names;
pub use self::own_headers::OwnHeaders;
pub use self::quota::{AsQuota, Quota, as_quota};
pub use self::rule::{Rule, Rules};
pub use self::source::Source;
