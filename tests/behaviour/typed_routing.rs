//! axum-extra's typed paths.

use axum::Router;
use axum::extract::rejection::PathRejection;
use axum::http::Method;
use axum_extra::extract::WithRejection;
use axum_extra::routing::{RouterExt, TypedPath};
use ratelimit_runtime::rate_limit;

use crate::support::App;

#[derive(TypedPath, serde::Deserialize)]
#[typed_path("/users/{id}")]
struct User {
    id: u8,
}

#[rate_limit(1, per = "1m", key_by = user.id)]
async fn alone(user: User) {}

#[rate_limit(1, per = "1m", key = "path(id)")]
async fn first(User { id }: User, _: Method, body: String) -> String {
    format!("{id}{body}")
}

#[rate_limit(1, per = "1m", key = "path(id)")]
async fn rejectable(_: Result<User, PathRejection>) {}

#[rate_limit(1, per = "1m", key = "path(id)")]
async fn rejectable_first(_: Result<User, PathRejection>, _: Method) {}

#[axum::debug_handler]
#[rate_limit(1, per = "1m", key = "path(id)")]
async fn rejecting(_: WithRejection<User, PathRejection>, _: Method) {}

#[tokio::test]
async fn a_limited_handler_is_routed_by_its_first_argument() {
    let router = Router::new().typed_get(alone).typed_post(first).typed_put(rejectable);
    let app = App::in_memory(router.typed_patch(rejectable_first).typed_delete(rejecting));
    for method in [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
        assert_eq!(app.get("/users/1").method(method.clone()).times().await, [200, 429]);
        assert_eq!(app.get("/users/2").method(method).status().await, 200);
    }
    assert_eq!(app.get("/users/3").json("!").send().await.body, "3!");
}
