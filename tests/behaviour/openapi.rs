//! The 429 in generated API documents.

use aide::axum::{ApiRouter, IntoApiResponse, routing::post};
use axum::Json;
use axum::extract::Query;
use ratelimit_runtime::{Charge, TooManyRequests, rate_limit};
use serde_json::Value;

use crate::support::App;

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, utoipa::ToSchema)]
struct Book {
    title: String,
}

fn assert_describes_the_refusal(refusal: &Value) {
    for header in ["Retry-After", "X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset"]
    {
        assert_eq!(refusal["headers"][header]["schema"]["type"], "integer", "{refusal:#}");
    }
    assert_eq!(
        refusal["content"]["application/json"]["schema"]["properties"]["detail"]["type"],
        "string"
    );
}

#[tokio::test]
async fn aide_keeps_the_handlers_schema_and_gains_the_429() {
    async fn plain(_: Query<Book>, _: Charge, Json(book): Json<Book>) -> impl IntoApiResponse {
        Json(book)
    }
    #[rate_limit(1, per = "1m")]
    async fn limited(_: Query<Book>, _: Charge, Json(book): Json<Book>) -> impl IntoApiResponse {
        Json(book)
    }
    let mut api = aide::openapi::OpenApi::default();
    let routes =
        ApiRouter::new().api_route("/plain", post(plain)).api_route("/limited", post(limited));
    let app = App::in_memory(routes.finish_api(&mut api));
    assert_eq!(app.get("/limited?title=a").json(r#"{"title":"b"}"#).times().await, [200, 429]);

    let mut paths = serde_json::to_value(api).unwrap()["paths"].take();
    let refusal =
        paths["/limited"]["post"]["responses"].as_object_mut().unwrap().remove("429").unwrap();
    assert_describes_the_refusal(&refusal);
    assert_eq!(paths["/limited"], paths["/plain"]);
    assert!(paths["/plain"]["post"]["requestBody"].to_string().contains("Book"));
}

#[test]
fn utoipa_has_a_ready_response() {
    #[utoipa::path(post, path = "/books", request_body = Book, responses((status = 200, body = Book), TooManyRequests))]
    #[rate_limit(1, per = "1m")]
    async fn add(Json(book): Json<Book>) -> Json<Book> {
        Json(book)
    }
    #[derive(utoipa::OpenApi)]
    #[openapi(paths(add))]
    struct Api;
    let _: axum::routing::MethodRouter = axum::routing::post(add);
    let document = serde_json::to_value(<Api as utoipa::OpenApi>::openapi()).unwrap();
    let responses = &document["paths"]["/books"]["post"]["responses"];
    assert_describes_the_refusal(&responses["429"]);
    assert!(responses["200"].to_string().contains("Book"));
}
