//! Limits on bytes: a quota on uploads, chunked ones too, and a pace for downloads.
//!
//! ```sh
//! head -c 600000 /dev/zero | curl -i -T - localhost:3000/file   # the second time, a 429
//! curl -o /dev/null localhost:3000/file                         # takes about a second
//! ```

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::put;
use axum::{BoxError, Router};
use futures_util::{StreamExt, stream};
use ratelimit_runtime::{ClientIp, Limit, RateLimiter, limit};

static UPLOADED: Limit = limit!(1_000_000, per = "1h", key = "ip", name = "bytes-up");
static DOWNLOADED: Limit =
    limit!(100_000, per = "1s", algo = "token_bucket", key = "ip", name = "bytes-down");

/// A chunked upload states no length, so each piece is charged as it arrives.
async fn upload(limiter: RateLimiter, ClientIp(client): ClientIp, body: Body) -> Response {
    let mut pieces = body.into_data_stream();
    while let Some(piece) = pieces.next().await {
        let Ok(piece) = piece else { return StatusCode::BAD_REQUEST.into_response() };
        let decision = limiter.check(&UPLOADED, client).cost(piece.len()).await;
        if let Some(refusal) = limiter.response_for(&decision) {
            return refusal;
        }
        // A real app stores the piece here.
    }
    StatusCode::CREATED.into_response()
}

/// Each piece waits for its turn, so all downloads of one client share its pace. A piece must fit the burst.
async fn download(limiter: RateLimiter, ClientIp(client): ClientIp) -> Body {
    let file = stream::repeat(Bytes::from_static(&[0; 10_000])).take(20);
    Body::from_stream(file.then(move |piece| {
        let limiter = limiter.clone();
        async move {
            let check = limiter.check(&DOWNLOADED, client).cost(piece.len());
            let decision = check.wait_up_to(Duration::from_secs(30)).await;
            decision.is_allowed().then_some(piece).ok_or("the client has too many downloads")
        }
    }))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let limiter = RateLimiter::in_memory().build()?;
    let app = limiter.make_service(Router::new().route("/file", put(upload).get(download)))?;
    Ok(axum::serve(ratelimit_examples::listen().await?, app).await?)
}
