use ratelimit_runtime::rate_limit;

#[rate_limit(5, per = "1m")]
async fn handler(
    _: (), _: (), _: (), _: (), _: (), _: (), _: (), _: (),
    _: (), _: (), _: (), _: (), _: (), _: (), _: (), _: (),
    _last: String,
) {
}

fn main() {}
