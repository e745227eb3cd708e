//! Calls that wait, on several instances.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::{join, join_all};
use ratelimit_tests::Redis;

use super::pass;
use super::scene::{CLIENT, Scene};
use crate::{Decision, Limit, Override, RateLimiter, limit};

const PATIENT: Duration = Duration::from_secs(7200);

/// Two instances on Redis, or one limiter in memory twice.
async fn pair(scene: &Scene, is_shared: bool) -> [RateLimiter; 2] {
    let memory = RateLimiter::in_memory().build().unwrap();
    if is_shared { scene.fleet().await } else { [memory.clone(), memory] }
}

#[tokio::test(start_paused = true)]
async fn waiters_and_newcomers_go_soon_after_an_override_a_reset_or_a_settlement() {
    static HOURLY: Limit = limit!(10, per = "1h", name = "waited-for", crate = crate);
    let redis = Redis::start();
    for (is_shared, change) in [false, true]
        .into_iter()
        .flat_map(|is_shared| (0..4).map(move |change| (is_shared, change)))
    {
        redis.run(&["FLUSHALL"]);
        let scene = Scene::on(&redis);
        let [here, there] = pair(&scene, is_shared).await;
        let estimate = there.check(&HOURLY, CLIENT).estimate(10).await;
        let waiters =
            join_all((0..3).map(|_| here.check(&HOURLY, CLIENT).wait_up_to(PATIENT).into_future()));
        let newcomer = async {
            pass(5300).await;
            let raise = Override::of(&HOURLY).count(20);
            match change {
                0 => here.set_override(raise).await.unwrap(),
                1 => there.set_override(raise).await.unwrap(),
                2 => there.reset(&HOURLY, CLIENT).await.unwrap(),
                _ => estimate.settle(1).await,
            }
            // An override takes a moment to reach another instance.
            pass(if change == 1 { 600 } else { 0 }).await;
            here.check(&HOURLY, CLIENT).wait_up_to(Duration::from_secs(2)).await
        };
        let start = scene.clock.now();
        let (waiters, newcomer) = join(waiters, newcomer).await;
        assert!(waiters.iter().chain([&newcomer]).all(Decision::is_allowed), "change {change}");
        assert!(scene.clock.now() - start < 5300 + 700);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_waiter_asks_again_every_second() {
    static HOURLY: Limit = limit!(1, per = "1h", name = "asked-again", crate = crate);
    let redis = Redis::start();
    let scene = Scene::on(&redis);
    let [here, there] = scene.fleet().await;
    scene.spend(&there, HOURLY, 1).await;
    let reset = async {
        pass(30_100).await;
        there.reset(&HOURLY, CLIENT).await.unwrap();
    };
    let (decision, wait) =
        join(scene.time(here.check(&HOURLY, CLIENT).wait_up_to(PATIENT)), reset).await.0;
    assert!(decision.is_allowed() && wait < 31_200, "{wait} ms");
}

#[tokio::test(start_paused = true)]
async fn two_instances_take_turns_at_one_slot() {
    static SLOT: Limit = limit!(1, algo = "concurrent", name = "one-slot", crate = crate);
    let redis = Redis::start();
    for job in [20, 200] {
        let scene = Scene::on(&redis);
        let (fleet, turns) = (scene.fleet::<2>().await, [Cell::new(0), Cell::new(0)]);
        let end = scene.clock.now() + 100 * job;
        let worker = async |number: usize| {
            while scene.clock.now() < end {
                let slot = fleet[number % 2].check(&SLOT, job).wait_up_to(PATIENT).await;
                assert!(slot.is_allowed());
                turns[number % 2].update(|turns| turns + u64::from(scene.clock.now() < end));
                pass(job).await;
            }
        };
        join_all((0..6).map(worker)).await;
        let [one, other] = turns.map(Cell::into_inner);
        assert!(one + other >= 67 && 3 * one.min(other) >= one + other, "{one} and {other}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dear_waiter_goes_in_its_turn_on_another_instance_or_with_another_limit() {
    static PACED: Limit =
        limit!(10, per = "1s", algo = "token_bucket", burst = 3, name = "paced", crate = crate);
    static BESIDE: Limit = limit!(1000, per = "1s", name = "paced-beside", crate = crate);
    let redis = Redis::start();
    for (is_shared, instance, is_stacked) in [(true, 1, false), (true, 0, true), (false, 0, true)] {
        redis.run(&["FLUSHALL"]);
        let scene = Scene::on(&redis);
        let fleet = pair(&scene, is_shared).await;
        let cheap = join_all((0..4).map(async |_| {
            for _ in 0..15 {
                assert!(fleet[0].check(&PACED, CLIENT).wait_up_to(PATIENT).await.is_allowed());
            }
        }));
        let dear = async {
            pass(1050).await;
            let check = fleet[instance].check(&PACED, CLIENT).cost(3);
            scene
                .time(
                    if is_stacked { check.and(&BESIDE, CLIENT) } else { check }.wait_up_to(PATIENT),
                )
                .await
        };
        let start = scene.clock.now();
        let (decision, wait) = join(cheap, dear).await.1;
        // Four are ahead of it, and none that come later.
        assert!(decision.is_allowed() && wait <= 4 * 100 + 300 + 50, "{wait} ms");
        assert!(scene.clock.now() - start < 6300, "little of the rate is lost");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_held_up_elsewhere_or_has_died_holds_nobody_up() {
    static SHARED: Limit =
        limit!(10, per = "1s", algo = "token_bucket", burst = 3, name = "unmarked", crate = crate);
    static HOST: Limit = limit!(1, per = "1h", name = "unmarked-host", crate = crate);
    let redis = Redis::start();
    let scene = Scene::on(&redis);
    let [here, there] = scene.fleet().await;
    assert!(there.check(&SHARED, CLIENT).cost(3).and(&HOST, CLIENT).await.is_allowed());
    let mut stuck =
        there.check(&SHARED, CLIENT).and(&HOST, CLIENT).wait_up_to(PATIENT).into_future();
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut stuck).await.is_err());
    let (decision, wait) =
        scene.time(here.check(&SHARED, CLIENT).cost(3).wait_up_to(PATIENT)).await;
    assert!(decision.is_allowed() && wait < 20, "{wait} ms");

    // This one is never polled again, so its mark stays until it lapses.
    let mut dead = there.check(&SHARED, CLIENT).cost(3).wait_up_to(PATIENT).into_future();
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut dead).await.is_err());
    assert!(here.check(&SHARED, CLIENT).await.is_allowed(), "a call that does not wait ignores it");
    let (decision, wait) = scene.time(here.check(&SHARED, CLIENT).wait_up_to(PATIENT)).await;
    assert!(decision.is_allowed() && (1800..=2000).contains(&wait), "{wait} ms");
}
