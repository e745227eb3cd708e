//! Two instances under steady traffic, for a test to break the store under.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use ratelimit_runtime::{Builder, Health, rate_limit};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::support::logs::Logs;
use crate::support::{App, Call, address, instances, pass, running_time, within};

/// Drills share the machine with each other, but not with a test that saturates it.
static MACHINE: RwLock<()> = RwLock::new(());

/// Keeps all drills waiting until it is dropped.
pub(crate) fn with_the_machine() -> impl Sized {
    MACHINE.write().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `test` with the machine to itself.
pub(crate) fn alone(test: impl Future<Output = ()>) {
    let _machine = with_the_machine();
    Runtime::new().unwrap().block_on(test);
}

/// Runs `test` while nothing saturates the machine.
pub(crate) fn among_others(test: impl Future<Output = ()>) {
    let _machine = MACHINE.read().unwrap_or_else(PoisonError::into_inner);
    Runtime::new().unwrap().block_on(test);
}

/// The deadline of 250 ms, and room for a busy machine.
const LONGEST_WAIT: Duration = Duration::from_millis(700);
/// The same for the first connection's second.
const LONGEST_FIRST_WAIT: Duration = Duration::from_millis(1500);

pub(crate) struct Drill {
    pub(crate) apps: [App; 2],
    pub(crate) logs: Logs,
    next_client: AtomicU32,
    stop: Arc<AtomicBool>,
    traffic: Vec<JoinHandle<()>>,
    runtime: Runtime,
    _machine: RwLockReadGuard<'static, ()>,
}

impl Drill {
    pub(crate) fn start(builder: impl Fn() -> Builder) -> Self {
        let machine = MACHINE.read().unwrap_or_else(PoisonError::into_inner);
        let logs = Logs::capture();
        let of_workers = logs.clone();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime
            .worker_threads(2)
            .enable_all()
            .on_thread_start(move || of_workers.include_this_thread());
        let runtime = runtime.build().unwrap();

        let [one, other, ..] = instances!({
            #[rate_limit(3, per = "1h", on_store_error = "open")]
            async fn open() {}

            #[rate_limit(3, per = "1h", name = "drill-local")]
            async fn local() {}

            #[rate_limit(3, per = "1h", on_store_error = "closed", name = "drill")]
            async fn closed() {}

            Router::new()
                .route("/open", get(open))
                .route("/local", get(local))
                .route("/closed", get(closed))
        });
        let apps = [one, other].map(|routes| App::new(builder(), routes));
        let stop = Arc::new(AtomicBool::new(false));
        let calls = apps
            .iter()
            .flat_map(|app| ["/open", "/local", "/closed"].map(|path| (app.get(path), path)));
        let steady =
            |((call, path), number)| runtime.spawn(steady(call, path, number, Arc::clone(&stop)));
        let traffic = calls.zip(1..).map(steady).collect();
        Self { apps, logs, next_client: 0.into(), stop, traffic, runtime, _machine: machine }
    }

    /// A drill whose store works at first.
    pub(crate) fn healthy(builder: impl Fn() -> Builder) -> Self {
        let drill = Self::start(builder);
        drill.assert_recovers();
        drill
    }

    pub(crate) fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(future)
    }

    pub(crate) fn new_client(&self) -> u32 {
        self.next_client.fetch_add(1, SeqCst)
    }

    /// Both instances see an outage whose cause holds `phrase`, and each mode does what it says.
    pub(crate) fn assert_outage(&self, phrase: &str) {
        self.await_outage(phrase);
        self.assert_modes(self.new_client());
    }

    pub(crate) fn await_outage(&self, phrase: &str) {
        let is_out = |app: &App| matches!(app.limiter.health(), Health::Unavailable { cause } if cause.contains(phrase));
        let what = format!("an outage with {phrase:?}");
        self.block_on(within(5, &what, async || self.apps.iter().all(is_out)));
    }

    pub(crate) fn assert_modes(&self, client: u32) {
        self.block_on(async {
            for app in &self.apps {
                assert_eq!(app.get("/open").client(client).times().await, [200; 5]);
                assert_eq!(
                    app.get("/local").client(client).times().await,
                    [200, 200, 200, 429, 429]
                );
                assert_eq!(app.get("/closed").client(client).times().await, [503; 5]);
            }
        });
    }

    /// Within 2 s both instances are healthy, and then they count exactly, together.
    pub(crate) fn assert_recovers(&self) {
        let healthy = async || self.apps.iter().all(|app| app.limiter.health().is_healthy());
        self.block_on(within(2, "recovery", healthy));
        self.block_on(async {
            for _ in 0..6 {
                assert!(self.is_shared(self.new_client()).await);
            }
        });
    }

    pub(crate) async fn is_shared(&self, client: u32) -> bool {
        let mut statuses = Vec::new();
        for path in ["/open", "/local", "/closed"] {
            for app in self.apps.iter().cycle().take(5) {
                statuses.push(app.get(path).client(client).status().await);
            }
        }
        statuses == [200, 200, 200, 429, 429].repeat(3)
    }

    /// Of what `assert_modes` sent, Redis gets what both instances admitted under `"local"`, and no more.
    pub(crate) fn assert_counted_afterwards(&self, client: u32) {
        self.block_on(async {
            let [one, other] = &self.apps;
            let used =
                async || one.limiter.peek("drill-local", address(client)).await.unwrap().used();
            within(2, "it is counted", async || used().await == Some(2 * 3)).await;
            for (path, status) in [("/open", 200), ("/local", 429), ("/closed", 200)] {
                assert_eq!(
                    other.get(path).client(client).times().await,
                    [status, status, status, 429]
                );
            }
        });
    }

    /// Each instance logged this many outages and recoveries.
    pub(crate) fn assert_logged(&self, outages: usize) {
        let counts =
            ["store is unavailable", "store has recovered"].map(|phrase| self.logs.count(phrase));
        assert_eq!(counts, [2 * outages; 2], "{}", self.logs.text());
    }

    /// Ends the traffic, which checks every request that it sent.
    pub(crate) fn finish(mut self) {
        self.stop.store(true, SeqCst);
        for task in self.traffic.drain(..) {
            self.runtime.block_on(task).unwrap();
        }
    }
}

/// Each request is from a new client, so none may be refused as over the limit.
async fn steady(call: Call, path: &str, number: u32, stop: Arc<AtomicBool>) {
    let mut longest = LONGEST_FIRST_WAIT;
    for client in (number * 100_000..).take(100_000).take_while(|_| !stop.load(SeqCst)) {
        let call = call.clone().client(client);
        let status = tokio::select! {
            status = call.status() => status,
            () = running_time(longest) => panic!("a request to {path} took over {longest:?}"),
        };
        assert!(status == 200 || (status, path) == (503, "/closed"), "{status} from {path}");
        longest = LONGEST_WAIT;
        pass(5).await;
    }
}
