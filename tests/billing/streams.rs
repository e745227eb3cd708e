//! `Charge::add` and `Charge::remaining`.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::get;
use futures_util::{StreamExt, stream};
use ratelimit_runtime::{Charge, rate_limit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::logs::Logs;
use crate::support::{App, within};

#[tokio::test]
async fn a_client_that_hangs_up_pays_for_what_it_got() {
    #[rate_limit(10_000, per = "1h", cost = 4000, name = "streamed")]
    async fn complete(charge: Charge) -> Body {
        let tokens = stream::iter(["a", "b", "c", "d", "!"]).chain(stream::pending());
        Body::from_stream(tokens.map(move |token| {
            charge.add(1);
            Ok::<_, Infallible>(token)
        }))
    }
    App::on_both_stores(Router::new().route("/", get(complete)), async |app| {
        let mut client =
            tokio::net::TcpStream::connect(("127.0.0.1", app.serve().await)).await.unwrap();
        client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
        while client.read_u8().await.unwrap() != b'!' {}
        let used = async || app.limiter.peek("streamed", "127.0.0.1").await.unwrap().used();
        assert_eq!(used().await, Some(4000));
        drop(client);
        within(5, "it is settled", async || used().await == Some(5)).await;
    })
    .await;
}

#[tokio::test]
async fn the_total_is_settled_before_the_response_unless_settle_replaces_it() {
    #[rate_limit(1000, per = "1h", cost = 100)]
    async fn handler(Path(how): Path<String>, charge: Charge, twin: Charge) {
        if how != "never" {
            charge.add(if how == "zero" { 0 } else { 70 });
            twin.add(if how == "dearer" { 80 } else { -1 });
        }
        if how == "settled" {
            charge.settle(9).await;
            twin.add(1);
        }
    }
    let logs = Logs::capture();
    App::on_both_stores(Router::new().route("/{how}", get(handler)), async |app| {
        let cases = [
            ("/never", 900),
            ("/zero", 1000),
            ("/cheaper", 930),
            ("/dearer", 850),
            ("/settled", 991),
        ];
        for (client, (path, left)) in (1..).zip(cases) {
            assert_eq!(
                app.get(path).client(client).send().await.standing(),
                (200, 1000, left),
                "{path}"
            );
        }
    })
    .await;
    assert_eq!(logs.count("nothing is added"), 1);
}

#[tokio::test]
async fn each_limit_has_a_total_of_its_own_however_it_is_named() {
    #[rate_limit(3, per = "1h")]
    #[rate_limit(1000, per = "1h", cost = 100, name = "input")]
    #[rate_limit(2000, per = "1h", cost = 500, name = "output", headers = "output-tokens")]
    async fn handler(charge: Charge) -> Body {
        let left =
            [charge.remaining(), charge.of("input").remaining(), charge.of("output").remaining()];
        assert_eq!((left, charge.of("other").remaining()), ([2, 900, 1500].map(Some), None));
        for word in ["input", " input", "output", "Output-Tokens"] {
            charge.of(word).add(2);
        }
        let output = charge.of("output");
        Body::from_stream(stream::iter(["a"; 3]).map(move |token| {
            output.add(10);
            Ok::<_, Infallible>(token)
        }))
    }
    App::on_both_stores(Router::new().route("/", get(handler)), async |app| {
        let response = app.get("/").open().await;
        assert_eq!([app.left("input").await, app.left("output").await], [996, 1500]);
        axum::body::to_bytes(response.into_body(), 9).await.unwrap();
        assert_eq!([app.left("input").await, app.left("output").await], [996, 1966]);
    })
    .await;
    assert_eq!(Charge::default().remaining(), None);
}
