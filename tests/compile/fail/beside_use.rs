use ratelimit_runtime::{Limit, limit, rate_limit};

pub static API: Limit = limit!(5, per = "1m");

#[rate_limit(5, use = API)]
async fn a() {}

#[rate_limit(use = API, per = "1m", shadow)]
async fn b() {}

fn main() {}
