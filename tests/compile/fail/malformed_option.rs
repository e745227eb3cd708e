use ratelimit_runtime::rate_limit;

#[rate_limit(5, "1m")]
async fn a() {}

#[rate_limit(5 per = "1m")]
async fn b() {}

#[rate_limit(5, per = "1m", shadow = true)]
async fn c() {}

#[rate_limit(5, per = "1m", plans = 3)]
async fn d() {}

#[rate_limit(5, per = "1m", plans(pro))]
async fn e() {}

#[rate_limit(5, per = "1m", key)]
async fn f() {}

#[rate_limit(5, per = "1m", crate = "limiter")]
async fn g() {}

fn main() {}
