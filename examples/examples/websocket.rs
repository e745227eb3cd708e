//! At most two open sockets for each address, and five messages a second across them.
//!
//! ```text
//! cargo run --example websocket
//! websocat ws://localhost:3000/chat
//! ```

use std::net::SocketAddr;

use axum::extract::ws::Message;
use axum::extract::{ConnectInfo, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::get;
use axum::{BoxError, Router};
use ratelimit_runtime::{Charge, Limit, RateLimiter, limit, rate_limit};

static MESSAGES: Limit = limit!(5, per = "1s", algo = "token_bucket");

#[rate_limit(2, algo = "concurrent")]
async fn chat(
    limiter: RateLimiter,
    charge: Charge,
    // Behind a proxy this is the proxy; count messages by the signed-in user there.
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    upgrade: WebSocketUpgrade,
) -> Response {
    upgrade.on_upgrade(async move |mut socket| {
        // The slot is held for as long as this is.
        let _charge = charge;
        while let Some(Ok(Message::Text(text))) = socket.recv().await {
            let decision = limiter.check(&MESSAGES, peer).await;
            let reply = if decision.is_allowed() { text } else { "slow down".into() };
            if socket.send(Message::Text(reply)).await.is_err() {
                break;
            }
        }
    })
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let limiter = RateLimiter::in_memory().build()?;
    let app = Router::new().route("/chat", get(chat));
    Ok(axum::serve(ratelimit_examples::listen().await?, limiter.make_service(app)?).await?)
}
