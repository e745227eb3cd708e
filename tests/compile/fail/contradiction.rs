use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1m", burst = 9)]
async fn a() {}

#[rate_limit(5, per = "1m", algo = "concurrent")]
async fn b() {}

#[rate_limit(5, algo = "concurrent", ban = "1m", charge_on = "2xx")]
async fn c() {}

#[rate_limit(5, per = "1m", shadow, on_store_error = "closed")]
async fn d() {}

#[rate_limit(5, per = "1m", key = "global", key_by = 1 + 1)]
async fn e() {}

#[rate_limit(5, per = "1m", plans())]
async fn f() {}

fn main() {}
