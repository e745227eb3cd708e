//! A daily budget of tokens for a streamed answer, whose price is known only at its end.
//!
//! ```text
//! cargo run --example llm_budget
//! curl -iN 'localhost:3000/complete?max_tokens=400'
//! ```

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Query;
use axum::routing::get;
use axum::{BoxError, Router};
use ratelimit_runtime::{Charge, RateLimiter, rate_limit};

#[derive(serde::Deserialize)]
struct Prompt {
    max_tokens: usize,
}

// The most that the answer can cost is reserved first, so parallel requests cannot overspend.
#[rate_limit(1000, per = "1d", cost = prompt.max_tokens)]
#[rate_limit(20, algo = "concurrent", key = "global")]
async fn complete(Query(prompt): Query<Prompt>, charge: Charge) -> Body {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    tokio::spawn(async move {
        let mut tokens = 0;
        for word in
            "this stands in for a model's answer\n".split_inclusive(' ').take(prompt.max_tokens)
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
            tokens += 1;
            if sender.send(Ok::<_, Infallible>(word)).await.is_err() {
                break; // The client has left, and pays for what was made so far.
            }
        }
        charge.settle(tokens).await;
    });
    Body::from_stream(futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx)))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let limiter = RateLimiter::in_memory().build()?;
    let app = Router::new().route("/complete", get(complete));
    Ok(axum::serve(ratelimit_examples::listen().await?, limiter.make_service(app)?).await?)
}
