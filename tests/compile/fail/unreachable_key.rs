use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1m", key = "ip|api_key")]
async fn a() {}

#[rate_limit(5, per = "1m", key = "user|user+tenant")]
async fn b() {}

#[rate_limit(5, per = "1m", key = "user|user")]
async fn c() {}

fn main() {}
