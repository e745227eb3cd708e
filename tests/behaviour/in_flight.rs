//! `algo = "concurrent"`: slots are held for as long as the work lasts, and no longer.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::ws::Message;
use axum::extract::{Path, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::get;
use futures_util::{FutureExt, SinkExt, StreamExt, stream};
use ratelimit_runtime::{Charge, Limit, RateLimitLayer, RateLimiter, limit, rate_limit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::{connect_async, tungstenite};

use crate::support::{App, pass, within};

#[rate_limit(1, algo = "concurrent", key = "global", name = "one-slot")]
async fn work(Path(kind): Path<String>) -> Body {
    let chunk = stream::iter([Ok::<_, Infallible>("chunk")]);
    match kind.as_str() {
        "panic" => panic!("on purpose"),
        "stuck" => std::future::pending().await,
        "endless" => Body::from_stream(chunk.chain(stream::pending())),
        "stream" => Body::from_stream(chunk),
        _ => Body::from("whole"),
    }
}

fn routes() -> Router {
    Router::new().route("/{kind}", get(work))
}

async fn is_free(app: &App) -> bool {
    app.limiter.peek("one-slot", ()).await.unwrap().is_allowed()
}

#[tokio::test]
async fn a_slot_is_held_until_the_body_ends() {
    App::on_both_stores(routes(), async |app| {
        assert_eq!(app.get("/whole").times().await, [200; 20]);
        let mut body = app.get("/stream").open().await.into_body().into_data_stream();
        body.next().await.unwrap().unwrap();
        let refusal = app.get("/whole").send().await;
        assert_eq!((refusal.standing(), refusal.retry_after()), ((429, 1, 0), Some(1)));
        assert!(body.next().await.is_none());
        assert_eq!(app.get("/whole").status().await, 200);
    })
    .await;
}

#[tokio::test]
async fn a_slot_returns_after_a_panic_or_a_disconnect() {
    App::on_both_stores(routes(), async |app| {
        assert!(tokio::spawn(app.get("/panic").open()).await.is_err());
        assert!(is_free(&app).await);

        let port = app.serve().await;
        for (path, responds) in [("/endless", true), ("/stuck", false)] {
            let mut client = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            client
                .write_all(format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes())
                .await
                .unwrap();
            if responds {
                client.read_u8().await.unwrap();
            }
            within(5, "the slot is taken", async || !is_free(&app).await).await;
            drop(client);
            within(5, "the slot returns", async || is_free(&app).await).await;
        }

        // This client leaves while the store is still deciding.
        drop(app.get("/stuck").open().now_or_never());
        is_free(&app).await;
        within(5, "the slot returns", async || is_free(&app).await).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_outlives_the_lease_keeps_its_slot() {
    let app = App::in_memory(routes());
    let response = app.get("/endless").open().await;
    for _ in 0..100 {
        pass(7000).await;
        assert!(!is_free(&app).await);
    }
    drop(response);
    assert!(is_free(&app).await);
}

#[tokio::test]
async fn a_later_refusal_frees_the_layers_slot() {
    static SLOTS: Limit = limit!(1, algo = "concurrent");
    #[rate_limit(1, per = "1m")]
    async fn once() {}
    App::on_both_stores(
        Router::new().route("/", get(once)).layer(RateLimitLayer::new(&SLOTS)),
        async |app| {
            app.get("/").send().await;
            let refusal = app.get("/").open().await;
            assert_eq!(refusal.status(), 429);
            assert!(app.limiter.peek(&SLOTS, "192.0.2.1").await.unwrap().is_allowed());
        },
    )
    .await;
}

#[tokio::test]
async fn a_websocket_holds_its_slot_and_checks_each_message() {
    static MESSAGES: Limit = limit!(2, per = "1m");
    #[rate_limit(1, algo = "concurrent")]
    async fn chat(limiter: RateLimiter, charge: Charge, upgrade: WebSocketUpgrade) -> Response {
        upgrade.on_upgrade(async move |mut socket| {
            let _charge = charge;
            while let Some(Ok(Message::Text(user))) = socket.recv().await {
                let allowed = limiter.check(&MESSAGES, user.as_str()).await.is_allowed();
                socket.send(allowed.to_string().into()).await.unwrap();
            }
        })
    }
    App::on_both_stores(Router::new().route("/", get(chat)), async |app| {
        let url = format!("ws://127.0.0.1:{}/", app.serve().await);
        let (mut socket, _) = connect_async(&url).await.unwrap();
        for expected in ["true", "true", "false"] {
            socket.send("ann".into()).await.unwrap();
            assert_eq!(socket.next().await.unwrap().unwrap().to_text().unwrap(), expected);
        }
        let refused = connect_async(&url).await.unwrap_err();
        assert!(
            matches!(&refused, tungstenite::Error::Http(response) if response.status() == 429),
            "{refused}"
        );
        drop(socket);
        within(5, "a new socket opens", async || connect_async(&url).await.is_ok()).await;
    })
    .await;
}
