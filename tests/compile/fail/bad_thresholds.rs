use ratelimit_runtime::{Limit, limit, rate_limit};

const WARNING: u8 = 80;
static API: Limit = limit!(100, per = "calendar month", notify_at = [100, 80]);

#[rate_limit(100, per = "1h", notify_at = [80])]
async fn a() {}

#[rate_limit(100, algo = "concurrent", notify_at = [80])]
async fn b() {}

#[rate_limit(100, per = "calendar day", notify_at = [0, 0.8, 256, "80%"])]
async fn c() {}

#[rate_limit(100, per = "calendar day", notify_at = [80, 80, WARNING])]
async fn d() {}

#[rate_limit(100, per = "calendar day", notify_at = [])]
async fn e() {}

#[rate_limit(use = API, notify_at = [80])]
async fn f() {}

fn main() {}
