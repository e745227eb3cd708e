use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1m", algo = "token-bucket")]
async fn a() {}

#[rate_limit(5, per = "1m", algo = "gcra")]
async fn b() {}

#[rate_limit(5, per = "1m", on_store_error = "close")]
async fn c() {}

#[rate_limit(5, per = "1m", key = "apikey")]
async fn d() {}

#[rate_limit(5, per = "1m", plans(pro = unlimted))]
async fn e() {}

#[rate_limit(5, per = "1m", algo = fixed)]
async fn f() {}

fn main() {}
