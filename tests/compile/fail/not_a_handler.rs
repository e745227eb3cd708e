use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1m")]
fn not_async() {}

#[rate_limit(5, per = "1m")]
struct Api;

impl Api {
    #[rate_limit(5, per = "1m")]
    async fn method(&self) {}
}

#[rate_limit(5, per = "1m")]
async fn conditional(#[cfg(unix)] _body: String) {}

fn main() {}
