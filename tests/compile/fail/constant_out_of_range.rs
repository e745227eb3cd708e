use ratelimit_runtime::rate_limit;

const NONE: u32 = 0;

#[rate_limit(NONE, per = "1m")]
async fn a() {}

#[rate_limit(u64::MAX, per = "1m")]
async fn b() {}

fn main() {}
