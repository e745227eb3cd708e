//! The other key sources, their combinations, and `key_by`.

use std::fmt;

use axum::extract::Path;
use axum::routing::{get, post};
use axum::{Json, Router};
use ratelimit_runtime::{Caller, Key, rate_limit};
use serde_json::json;

use crate::support::App;

#[tokio::test]
async fn users_and_tenants_come_from_an_auth_layer_or_the_verifier() {
    #[rate_limit(1, per = "1m", key = "user")]
    #[rate_limit(2, per = "1m", key = "tenant")]
    async fn handler() {}
    let app = App::in_memory(Router::new().route("/", get(handler)));
    assert_eq!(app.get("/").with(Caller::new("ann").tenant("acme")).times().await, [200, 429]);
    assert_eq!(app.get("/").key("ann/acme/p/s").status().await, 429);
    assert_eq!(app.get("/").key("bob/acme/p/s").status().await, 200);
    assert_eq!(app.get("/").key("cat/acme/p/s").status().await, 429);
    let answer = app.get("/").with(Caller::new("cat").tenant(" ")).send().await;
    assert_eq!((answer.status, &answer.json()["detail"]), (401, &json!("Missing a valid tenant")));
}

#[tokio::test]
async fn the_first_present_alternative_counts_and_sources_never_collide() {
    #[rate_limit(
        1,
        per = "1m",
        key = "header(X-App)+query(id)|header(x-app)|header(x-other)|query(id)"
    )]
    async fn handler() {}
    let app = App::in_memory(Router::new().route("/", get(handler)));
    for call in [
        app.get("/?id=b").header("x-app", "a"),
        app.get("/?id=").header("x-app", "ab"),
        app.get("/").header("x-app", "a"),
        app.get("/").header("x-other", "a"),
        app.get("/?id=a"),
        app.get("/?id=A"),
        app.get("/").header("x-app", b"\xff{}\t".repeat(50_000)),
    ] {
        assert_eq!(call.times().await, [200, 429]);
    }
    assert_eq!(app.get("/?x=1&i%64=%61&id=a").status().await, 429);
    assert_eq!(app.get("/").header("x-app", " a ").header("x-app", "a").status().await, 429);

    for (call, detail) in [
        (app.get("/"), "Missing a valid x-app header or x-other header or id query parameter"),
        (app.get("/?id=1&id=2"), "The id query parameter is sent twice with different values"),
    ] {
        let answer = call.send().await;
        assert_eq!((answer.status, &answer.json()["detail"]), (400, &json!(detail)));
    }
}

#[tokio::test]
async fn path_parameters_are_decoded_and_global_is_everyone() {
    #[rate_limit(1, per = "1m", key = "path(id)")]
    #[rate_limit(2, per = "1m", key = "global")]
    async fn handler(Path(_id): Path<String>) {}
    let app = App::in_memory(Router::new().route("/{id}", get(handler)));
    for (client, path, status) in
        [(1, "/a", 200), (2, "/%61", 429), (3, "/%ff", 400), (4, "/b", 200), (5, "/c", 429)]
    {
        assert_eq!(app.get(path).client(client).status().await, status, "{path}");
    }
}

#[derive(serde::Deserialize)]
struct Form {
    email: Option<String>,
}

#[tokio::test]
async fn key_by_gives_each_email_a_budget_and_leaves_the_body_to_the_handler() {
    #[rate_limit(1, per = "1m", key_by = form.email)]
    async fn handler(Json(form): Json<Form>) -> String {
        form.email.unwrap()
    }
    App::on_both_stores(Router::new().route("/", post(handler)), async |app| {
        let send = async |client, email| {
            app.get("/").client(client).json(json!({ "email": email })).send().await
        };
        assert_eq!(send(1, Some("ann@example.com")).await.body, "ann@example.com");
        assert_eq!(send(1, Some("bob@example.com")).await.status, 200);
        assert_eq!(send(2, Some(" ANN@Example.com ")).await.status, 429);
        for blank in [None, Some("")] {
            assert_eq!(send(1, blank).await.json()["detail"], "Missing email");
        }
    })
    .await;
}

#[tokio::test]
async fn key_by_combines_with_key_and_takes_tuples_and_printable_ids() {
    struct Id(u32);
    impl fmt::Display for Id {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "id-{}", self.0)
        }
    }
    #[rate_limit(1, per = "1m", key = "ip", key_by = (&a, &b), name = "pairs")]
    async fn pairs(Path((a, b)): Path<(String, String)>) {}
    #[rate_limit(1, per = "1m", key_by = Id(id), name = "printable")]
    async fn printable(Path(id): Path<u32>) {}
    let app =
        App::in_memory(Router::new().route("/{a}/{b}", get(pairs)).route("/{id}", get(printable)));
    for call in [app.get("/ab/c"), app.get("/a/bc"), app.get("/a/bc").client(2), app.get("/7")] {
        assert_eq!(call.times().await, [200, 429]);
    }
    app.limiter.reset("pairs", ("192.0.2.1", "a", "bc")).await.unwrap();
    app.limiter.reset("printable", "id-7").await.unwrap();
    for (path, status) in [("/a/bc", 200), ("/ab/c", 429), ("/7", 200)] {
        assert_eq!(app.get(path).status().await, status, "{path}");
    }
}

#[tokio::test]
async fn a_direct_key_reaches_the_client_that_a_request_was_counted_as() {
    #[rate_limit(9, per = "1m", key = "api_key|ip", name = "reach-either")]
    #[rate_limit(9, per = "1m", key = "tenant+user|global", name = "reach-both")]
    #[rate_limit(9, per = "1m", key = "header(x-a)|header(x-b)|ip", name = "reach-second")]
    #[rate_limit(9, per = "1m", key = "global", name = "reach-all")]
    async fn handler() {}
    let app = App::in_memory(Router::new().route("/", get(handler)));
    app.get("/").key("7/acme/p/s").header("x-b", "b").times::<2>().await;
    app.get("/").from("2001:db8::1").send().await;

    let caller = Caller::new(7).tenant("acme");
    let key = |value: serde_json::Value| serde_json::from_value::<Key>(value).unwrap();
    for (limit, key, used) in [
        ("reach-either", key(json!(7)), 2),
        ("reach-either", Key::via("api_key", &caller), 2),
        ("reach-either", key(json!("[2001:DB8::2]:80")), 1),
        ("reach-both", key(json!(["acme", "7"])), 2),
        ("reach-both", Key::via("tenant + user", &caller), 2),
        ("reach-both", key(json!([])), 1),
        ("reach-second", key(json!("b")), 0),
        ("reach-second", key(json!({ "via": "header(X-B)", "key": "b" })), 2),
        ("reach-all", key(json!("anyone")), 3),
    ] {
        assert_eq!(9 - app.limiter.peek(limit, key).await.unwrap().remaining(), used, "{limit}");
    }
    let error = app.limiter.peek("reach-either", Key::via("user", 7)).await.unwrap_err();
    assert!(error.to_string().contains("`api_key|ip`"), "{error}");
}

#[tokio::test]
async fn random_values_share_a_budget_only_if_they_are_equal() {
    #[rate_limit(1, per = "1m", key = "header(a)+query(b)|header(a)|query(b)")]
    async fn handler() {}
    let app = App::in_memory(Router::new().route("/", get(handler)));
    let (mut rng, mut seen) = (fastrand::Rng::with_seed(5), std::collections::HashSet::new());
    for _ in 0..3000 {
        let mut value =
            || (0..rng.u8(..4)).map(|_| rng.choice(*b"a+|: ").unwrap()).collect::<Vec<u8>>();
        let (a, b) = (value(), value());
        let encoded = b.iter().fold(String::new(), |text, byte| format!("{text}%{byte:02x}"));
        let status = app.get(&format!("/?b={encoded}")).header("a", &a).status().await;
        let expected = match (a.trim_ascii(), b.trim_ascii()) {
            ([], []) => 400,
            (a, b) if seen.insert((a.to_vec(), b.to_vec())) => 200,
            _ => 429,
        };
        assert_eq!(status, expected, "{a:?} {b:?}");
    }
}

#[tokio::test]
async fn key_by_groups_addresses_but_not_ids_that_only_look_like_them() {
    #[rate_limit(1, per = "1m", key_by = id)]
    async fn handler(id: String) {}
    let app = App::in_memory(Router::new().route("/", post(handler)));
    for (first, second, status) in [
        ("2001:db8::1", "2001:DB8::2", 429),
        ("00:12:4b:00:aa:bb:cc:01", "00:12:4b:00:11:22:33:44", 200),
        ("10.0.0.1:5432", "10.0.0.1:5433", 200),
    ] {
        assert_eq!(app.get("/").json(first).status().await, 200);
        assert_eq!(app.get("/").json(second).status().await, status, "{second}");
    }
}
