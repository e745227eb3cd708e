use ratelimit_runtime::{Limit, limit, rate_limit};

static API: Limit = limit!(5, per = "1m");

#[rate_limit(use = API, cost = 6)]
async fn a() {}

#[rate_limit(5, per = "1m", plans(pro = 9), cost = 10)]
async fn b() {}

fn main() {}
