//! The three budgets of an LLM API: requests, input tokens and output tokens. Each has headers of
//! its own, and the price of the streamed answer is known only at its end.
//!
//! ```text
//! cargo run --example llm_budget
//! curl -iN localhost:3000/complete --json '{"text": "Tell me about the sea", "max_tokens": 400}'
//! ```

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::routing::post;
use axum::{BoxError, Json, Router};
use futures_util::{StreamExt, stream};
use ratelimit_runtime::{Charge, RateLimiter, rate_limit};

#[derive(serde::Deserialize)]
struct Prompt {
    text: String,
    max_tokens: usize,
}

// The most that a call can cost is reserved first, so parallel requests cannot overspend.
#[rate_limit(60, per = "1m", name = "requests", headers = "requests")]
#[rate_limit(5000, per = "1m", name = "input", headers = "input-tokens", cost = prompt.text.len())]
#[rate_limit(1000, per = "1m", name = "output", headers = "output-tokens", cost = prompt.max_tokens)]
async fn complete(charge: Charge, Json(prompt): Json<Prompt>) -> Body {
    // This stands in for a tokenizer. It settles before the response, so the headers show it.
    charge.of("input").settle(prompt.text.split_whitespace().count()).await;

    // The stream owns this. When it ends, or the client leaves, what was made so far is settled.
    let output = charge.of("output");
    output.add(0);
    let words =
        "this stands in for a model's answer\n".split_inclusive(' ').take(prompt.max_tokens);
    let answer = stream::iter(words).then(async |word| {
        tokio::time::sleep(Duration::from_millis(50)).await;
        word
    });
    Body::from_stream(answer.inspect(move |_| output.add(1)).map(Ok::<_, Infallible>))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let limiter = RateLimiter::in_memory().build()?;
    let app = Router::new().route("/complete", post(complete));
    Ok(axum::serve(ratelimit_examples::listen().await?, limiter.make_service(app)?).await?)
}
