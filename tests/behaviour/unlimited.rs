//! Limited handlers that are called as functions.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use ratelimit_runtime::{Caller, Charge, rate_limit, unlimited};

use crate::support::logs::Logs;

async fn read(response: Response) -> (u16, String) {
    let (head, body) = response.into_parts();
    assert!(!head.headers.keys().any(|name| name.as_str().contains("ratelimit")));
    (
        head.status.as_u16(),
        String::from_utf8(axum::body::to_bytes(body, 99).await.unwrap().into()).unwrap(),
    )
}

#[rate_limit(1, per = "1h", key = "user", caller = Caller::new(id), cost = words.len())]
#[rate_limit(1, per = "1h", key = "api_key", name = "never-verified")]
async fn join(
    Path(id): Path<u8>,
    charge: Charge,
    Json(words): Json<Vec<String>>,
) -> Result<String, StatusCode> {
    charge.of("never-verified").settle(1).await;
    charge.settle(7).await;
    (id > 0).then(|| words.concat()).ok_or(StatusCode::NOT_FOUND)
}

#[tokio::test]
async fn it_takes_plain_arguments_and_meets_no_limit() {
    let logs = Logs::capture();
    for (id, expected) in [(1, (200, "ab")), (1, (200, "ab")), (0, (404, ""))] {
        let call =
            unlimited!(join(Path(id), Charge::default(), Json(vec!["a".into(), "b".into()]),));
        let (status, body) = read(tokio::spawn(call).await.unwrap()).await;
        assert_eq!((status, &*body), expected);
    }
    assert_eq!(logs.text(), "");
}

struct Api;

impl Api {
    #[rate_limit(1, per = "1h")]
    async fn generic<T: ToString>(State(state): State<T>) -> String {
        state.to_string()
    }
}

#[tokio::test]
async fn it_calls_handlers_of_every_shape() {
    #[rate_limit(1, per = "1h")]
    async fn nothing() -> &'static str {
        "1"
    }
    #[rate_limit(1, per = "1h")]
    #[axum::debug_handler]
    async fn debugged() -> &'static str {
        "1"
    }
    for response in [
        unlimited!(nothing()).await,
        unlimited!(debugged()).await,
        unlimited!(Api::generic(State('1'))).await,
        unlimited!(self::Api::generic::<u8>(State(1))).await,
    ] {
        assert_eq!(read(response).await, (200, "1".to_owned()));
    }
}
