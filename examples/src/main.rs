//! A small book catalogue behind rate limits. `REDIS_URL` picks Redis, and `PORT` the port.

mod api;
mod customers;
mod operator;
mod timeline;

use axum::BoxError;
use ratelimit_examples::{listen, setting};
use ratelimit_runtime::RateLimiter;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();

    let (builder, store) = match setting("REDIS_URL") {
        Some(url) => (RateLimiter::redis(url), "Redis"),
        None => {
            (RateLimiter::in_memory(), "memory (set REDIS_URL to share limits between instances)")
        }
    };
    let limiter = builder
        .verify_api_key(customers::verify_api_key)
        .find_caller(customers::find_caller)
        .name_clients()
        .build()?;
    let app = limiter
        .make_service(api::routes().merge(timeline::routes()).merge(operator::routes(&limiter)?))?;

    let listener = listen().await?;
    let address = listener.local_addr()?;
    println!("Store: {store}");
    println!("Try:   curl -i 'http://{address}/search?q=sea'");
    println!("As a customer, add: -H 'X-API-Key: pro-key'");
    println!("Watch: http://{address}/");
    println!("Admin: http://{address}/admin");
    Ok(axum::serve(listener, app).await?)
}
