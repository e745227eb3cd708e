use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1m", per = "1h")]
async fn a() {}

#[rate_limit(5, per = "1m", plans(pro = 9, Pro = 10))]
async fn b() {}

fn main() {}
