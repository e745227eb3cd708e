use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1m", key = "caller")]
async fn a() {}

#[rate_limit(5, per = "1m", key = "caller()")]
async fn b() {}

#[rate_limit(5, per = "1m", key = "caller(project id)")]
async fn c() {}

#[rate_limit(5, per = "1m", key = "caller(project)+caller(Project)")]
async fn d() {}

#[rate_limit(5, per = "1m", key = "ip|caller(project)")]
async fn e() {}

#[rate_limit(5, per = "1m", key = "caler(project)")]
async fn f() {}

fn main() {}
