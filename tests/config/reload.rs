//! New counts without a restart.

use std::time::Duration;

use ratelimit_runtime::{Caller, Config, Limit, RateLimiter};
use ratelimit_tests::{Redis, peak_megabytes};

use crate::support::{in_another_process, pass};
use crate::{API, SIGN_UP, from_file};

fn config(text: &str) -> Config {
    toml::from_str(text).unwrap()
}

async fn standing(limiter: &RateLimiter) -> (u64, u64) {
    let peek = limiter.peek(&API, "192.0.2.1").await.unwrap();
    (peek.used().unwrap(), peek.limit().unwrap())
}

#[tokio::test]
async fn usage_stays_for_as_long_as_the_window_does() {
    let redis = Redis::start();
    for store in ["memory".to_owned(), redis.url()] {
        let fixed = format!("store = '{store}'\ndeadline = '5s'\n");
        let limiter = from_file(&fixed).build().unwrap();
        assert!(limiter.check(&API, "192.0.2.1").cost(30).await.is_allowed());
        for (rest, expected) in [
            ("limits.api.count = 40", (30, 40)),
            ("scale = 2\nlimits.api = { count = 40, per = '60s' }", (30, 80)),
            ("limits.api.per = '2m'", (0, 100)),
            ("", (30, 100)),
        ] {
            limiter.clone().reload(config(&(fixed.clone() + rest))).unwrap();
            assert_eq!(standing(&limiter).await, expected, "{rest}");
        }
    }
}

#[tokio::test]
async fn a_reload_with_any_mistake_changes_nothing() {
    let fixed = "store = 'memory'\nkey_secret = 'hunter2'\ndeny_ranges = ['10.0.0.0/8']\n";
    let limiter = from_file(fixed).build().unwrap();
    for (text, phrase) in [
        (format!("{fixed}limits.slots.per = '1s'"), "remove `per`"),
        (format!("{fixed}limits.slot.count = 1"), r#"did you mean "slots"?"#),
        (format!("{fixed}prefix = 'other'"), "`prefix` differs"),
        (fixed.replace("hunter2", "hunter3"), "`key_secret` differs"),
        (fixed.replace("deny_ranges", "# deny_ranges"), "`deny_ranges` differs"),
    ] {
        let error = limiter
            .reload(config(&format!("{text}\nlimits.api.count = 9")))
            .unwrap_err()
            .to_string();
        assert!(error.contains(phrase) && !error.contains("hunter"), "{error}");
        assert_eq!(standing(&limiter).await, (0, 100));
    }
    let respelt =
        "STORE = ' memory'\nkey-secret = 'hunter2'\ndeny_ranges = '10.0.0.0/8'\nscale = 3";
    limiter.reload(config(respelt)).unwrap();
    assert_eq!(standing(&limiter).await, (0, 300));
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_goes_as_soon_as_a_reload_makes_room() {
    let limiter = RateLimiter::in_memory().build().unwrap();
    assert!(limiter.check(&SIGN_UP, ()).cost(4).await.is_allowed());
    let start = tokio::time::Instant::now();
    let (decision, ()) =
        tokio::join!(limiter.check(&SIGN_UP, ()).wait_up_to(Duration::MAX), async {
            pass(100).await;
            limiter.reload(config("limits.Sign-Up.burst = 5")).unwrap();
        });
    assert_eq!((decision.is_allowed(), start.elapsed().as_millis()), (true, 100));
}

#[tokio::test]
async fn reloading_and_building_for_ever_take_no_more_memory() {
    if !cfg!(target_os = "linux") || std::env::var_os("TEST_ARGUMENT").is_some() {
        let limiter = RateLimiter::in_memory().build().unwrap();
        let mut early = 0;
        for round in 1..=10_000 {
            let plan = format!("{round:0>200}");
            let limits = serde_json::json!({ "limits": {
                "api": { "per": "calendar day", "plans": { &plan: round } },
                "slots": { "count": round },
            }});
            limiter.reload(serde_json::from_value(limits).unwrap()).unwrap();
            assert_eq!(limiter.check(&API, Caller::new(1).plan(&plan)).await.limit(), Some(round));
            Limit::builder("again", 1, Duration::from_secs(1)).key("user|ip").build().unwrap();
            if round == 100 && cfg!(target_os = "linux") {
                early = peak_megabytes();
            }
        }
        return assert!(early == 0 || peak_megabytes() <= early + 1);
    }
    in_another_process("for_ever", "alone");
}
