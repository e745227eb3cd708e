use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1m", cost = 6)]
async fn a() {}

#[rate_limit(50, per = "1m", algo = "token_bucket", burst = 2, cost = 3)]
async fn b() {}

fn main() {}
