use ratelimit_runtime::rate_limit;

#[rate_limit(0, per = "1m")]
async fn a() {}

#[rate_limit(1_000_000_000_001, per = "1m")]
async fn b() {}

#[rate_limit(-1, per = "1m")]
async fn c() {}

#[rate_limit(1.5, per = "1m")]
async fn d() {}

#[rate_limit(10_001, algo = "concurrent")]
async fn e() {}

#[rate_limit(5, per = "1m", algo = "token_bucket", burst = 0)]
async fn f() {}

#[rate_limit(5, per = "1m", cost = 99999999999999999999999)]
async fn g() {}

fn main() {}
