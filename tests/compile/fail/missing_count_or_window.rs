use ratelimit_runtime::rate_limit;

#[rate_limit(per = "1m")]
async fn a() {}

#[rate_limit(5)]
async fn b() {}

#[rate_limit("5/minute")]
async fn c() {}

fn main() {}
