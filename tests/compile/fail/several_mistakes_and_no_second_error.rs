use ratelimit_runtime::rate_limit;

#[rate_limit(0, per = "1M", algo = "slidding", kye = "ip")]
async fn handler() {}

fn app() -> axum::Router {
    axum::Router::new().route("/", axum::routing::get(handler))
}

fn main() {}
