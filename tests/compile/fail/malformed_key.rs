use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1m", key = "header(x api key)")]
async fn a() {}

#[rate_limit(5, per = "1m", key = "header")]
async fn b() {}

#[rate_limit(5, per = "1m", key = "query(id")]
async fn c() {}

#[rate_limit(5, per = "1m", key = "ip(v6)")]
async fn d() {}

#[rate_limit(5, per = "1m", key = "user|")]
async fn e() {}

#[rate_limit(5, per = "1m", key = "ip+ip")]
async fn f() {}

#[rate_limit(5, per = "1m", key = "global+ip")]
async fn g() {}

#[rate_limit(5, per = "1m", key = form.email)]
async fn h() {}

#[rate_limit(5, per = "1m", key_by = "email")]
async fn i() {}

fn main() {}
