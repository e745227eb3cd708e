use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1m", key_by = bdy)]
async fn a(body: String) -> String {
    body
}

#[rate_limit(5, per = "1m", quota = body.len())]
async fn b(body: String) -> String {
    body
}

fn main() {}
