use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1m")]
#[rate_limit(9, per = "60s", key = "ip")]
async fn a() {}

#[rate_limit(5, per = "1m", name = "x")]
#[rate_limit(9, per = "1h", name = "x")]
async fn b() {}

fn main() {}
