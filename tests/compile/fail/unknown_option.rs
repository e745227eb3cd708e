use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1m", algorithm = "fixed")]
async fn a() {}

#[rate_limit(5, window = "1m")]
async fn b() {}

#[rate_limit(count = 5, per = "1m")]
async fn c() {}

#[rate_limit(5, per = "1m", zzz = 1)]
async fn d() {}

fn main() {}
