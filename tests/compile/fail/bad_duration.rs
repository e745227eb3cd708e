use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1M")]
async fn a() {}

#[rate_limit(5, per = "1 month")]
async fn b() {}

#[rate_limit(5, per = "60")]
async fn c() {}

#[rate_limit(5, per = 60)]
async fn d() {}

#[rate_limit(5, per = "minute")]
async fn e() {}

#[rate_limit(5, per = "0s")]
async fn f() {}

#[rate_limit(5, per = "400d")]
async fn g() {}

#[rate_limit(5, per = "1500us")]
async fn h() {}

#[rate_limit(5, per = "1m", ban = "soon")]
async fn i() {}

fn main() {}
