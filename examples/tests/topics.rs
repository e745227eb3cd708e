//! The short examples as processes, over real HTTP.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use ratelimit_tests::{Process, Redis, Reply, free_port, wait_until};
use serde_json::{Value, json};

struct Example {
    process: Process,
    port: u16,
}

impl Example {
    fn command(name: &str) -> Command {
        let app = std::path::Path::new(env!("CARGO_BIN_EXE_example-app"));
        let path = app.with_file_name("examples").join(name);
        assert!(path.exists(), "`cargo test` builds the examples only if no target is named");
        Command::new(path)
    }

    fn start(command: &mut Command) -> Self {
        let port = free_port();
        command.env("PORT", port.to_string()).stdout(Stdio::piped());
        Self { process: Process::serving(command, port), port }
    }

    /// `start` is the method and the path.
    fn send(&self, start: &str, header: &str, json: &str) -> Reply {
        let head = format!("Content-Type: application/json\r\nContent-Length: {}", json.len());
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        Reply::to(stream, &format!("{start} HTTP/1.0\r\n{header}\r\n{head}\r\n\r\n{json}"))
    }
}

fn number(reply: &Reply, header: &str) -> u64 {
    reply.header(header).unwrap().parse().unwrap()
}

#[test]
fn saas_counts_by_plan_and_shows_the_usage() {
    let mut saas = Example::start(&mut Example::command("saas"));
    let send = |start| saas.send(start, "X-API-Key: pro-key", "");
    assert_eq!([(); 2].map(|()| send("GET /reports").status), [200; 2]);
    assert_eq!([(); 5].map(|()| send("POST /exports").status), [202; 5]);
    assert_eq!(number(&send("POST /exports"), "retry-after").div_ceil(86_400), 12);

    let usage: Value = serde_json::from_str(&send("GET /usage").body).unwrap();
    let figures = |at: usize| json!([usage[at]["name"], usage[at]["limit"], usage[at]["used"]]);
    assert_eq!(figures(0), json!(["api", 10_000, 20]));
    assert_eq!(figures(2), json!(["exports", 3, 5]));
    let other: Value =
        serde_json::from_str(&saas.send("GET /usage", "X-API-Key: other-pro-key", "").body)
            .unwrap();
    assert_eq!((&other[0]["used"], &other[1]["used"]), (&json!(20), &json!(1)));
    assert_eq!(saas.send("GET /usage", "X-API-Key: invented", "").status, 401);

    let printed = BufReader::new(saas.process.0.stdout.take().unwrap()).lines().skip(1).take(2);
    let notices =
        ["large-org has used 80% of its exports", "large-org has used 100% of its exports"];
    assert_eq!(printed.map(Result::unwrap).collect::<Vec<_>>(), notices);
}

#[test]
fn one_binary_runs_under_two_files_and_under_the_environment() {
    let (first_redis, second_redis) = (Redis::start(), Redis::start());
    let folder = first_redis.folder();
    let under_file = |name, text: String| {
        std::fs::write(folder.join(name), text).unwrap();
        Example::start(Example::command("saas").arg(folder.join(name)))
    };
    let staging = "store = 'memory'\nscale = 2\n[limits.api]\ncount = 10\nper = '30s'".to_owned();
    let production = format!(
        "store = '{}'\ndeadline = '5s'\n[limits.api]\ncount = 30\nper = '2h'",
        first_redis.url()
    );
    let variables = [
        ("RATELIMIT_STORE", &*second_redis.url()),
        ("RATELIMIT_DEADLINE", "5s"),
        ("RATELIMIT_LIMITS_API_COUNT", "40"),
        ("RATELIMIT_LIMITS_API_PER", "7d"),
    ];
    for (saas, count, window) in [
        (under_file("staging.toml", staging), 20, 30),
        (under_file("production.toml", production), 30, 7200),
        (Example::start(Example::command("saas").envs(variables)), 40, 604_800),
    ] {
        let report = || saas.send("GET /reports", "X-API-Key: free-key", "");
        assert!((0..count / 10).all(|_| report().status == 200));
        let refusal = report();
        assert_eq!((refusal.status, number(&refusal, "x-ratelimit-limit")), (429, count));
        assert!((window - 20..=window).contains(&number(&refusal, "retry-after")));
    }
    for redis in [first_redis, second_redis] {
        assert_eq!(
            redis
                .keys()
                .iter()
                .filter(|key| key.starts_with("rl:1:api:") && !key.ends_with(":told"))
                .count(),
            1
        );
    }
}

#[test]
fn saas_reloads_its_file_on_sighup() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("saas.toml");
    let write = |count| {
        std::fs::write(
            &file,
            format!("store = 'memory'\nlimits.api.count = {count}\nlimits.burst.count = 9999"),
        )
    };
    write(20).unwrap();
    let saas = Example::start(Example::command("saas").arg(&file));
    let send = |start| saas.send(start, "X-API-Key: free-key", "");
    assert_eq!([(); 3].map(|()| send("GET /reports").status), [200, 200, 429]);
    write(30).unwrap();
    saas.process.signal("HUP");
    wait_until("it has reloaded", || send("GET /usage").body.contains(r#""limit":30"#));
    assert_eq!([(); 2].map(|()| send("GET /reports").status), [200, 429]);
}

#[cfg(feature = "crypto")]
#[test]
fn jwt_counts_users_by_plan_and_guests_by_address() {
    let app = Example::start(&mut Example::command("jwt"));
    let articles = |header: &str| app.send("GET /articles", header, "");
    let token = app.send("GET /token/ann/pro", "Host: any", "").body;
    assert_eq!([(); 6].map(|()| articles("Host: any").status), [200, 200, 200, 200, 200, 429]);
    let user = articles(&format!("Authorization: Bearer {token}"));
    assert_eq!((user.status, number(&user, "x-ratelimit-remaining")), (200, 199));
    assert_eq!(articles(&format!("Authorization: Bearer {token}x")).status, 401);
}

#[test]
fn login_behind_a_proxy_forgives_its_owner_and_bans_a_guesser() {
    let app = Example::start(&mut Example::command("login"));
    let login = |client, password| {
        let form = json!({ "email": "ann@example.com", "password": password }).to_string();
        app.send("POST /login", &format!("X-Forwarded-For: 1.1.1.1, {client}"), &form)
    };
    let forgetful = ["no", "no", "no", "no", "demo", "no", "no"];
    let statuses = forgetful.map(|password| login("203.0.113.7", password).status);
    assert_eq!(statuses, [401, 401, 401, 401, 204, 401, 401]);
    assert_eq!([(); 5].map(|()| login("198.51.100.9", "no").status), [401; 5]);
    assert_eq!(number(&login("198.51.100.9", "demo"), "retry-after"), 900);
    assert_eq!(login("203.0.113.7", "demo").status, 204);
}

#[test]
fn llm_budget_describes_and_settles_each_budget() {
    let app = Example::start(&mut Example::command("llm_budget"));
    let prompt = json!({ "text": "three words here", "max_tokens": 400 }).to_string();
    for remaining in [[59, 4997, 600], [58, 4994, 593]] {
        let reply = app.send("POST /complete", "Host: any", &prompt);
        let of = |budget| number(&reply, &format!("x-ratelimit-remaining-{budget}"));
        assert_eq!(["requests", "input-tokens", "output-tokens"].map(of), remaining);
    }
}

#[test]
fn webhooks_go_in_order_and_hold_back() {
    let output = String::from_utf8(Example::command("webhooks").output().unwrap().stdout).unwrap();
    for (host, events, not_before) in
        [("quick", "12345", 400), ("slow", "12345", 1000), ("touchy", "123452", 1400)]
    {
        let lines: Vec<&str> = output.lines().filter(|line| line.contains(host)).collect();
        assert_eq!(lines.iter().filter_map(|line| line.chars().last()).collect::<String>(), events);
        assert!(
            lines[lines.len() - 1][..5].trim().parse::<u32>().unwrap() >= not_before,
            "{output}"
        );
    }
}

#[test]
fn bandwidth_counts_a_chunked_upload_and_paces_a_download() {
    let bandwidth = Example::start(&mut Example::command("bandwidth"));
    let upload = |chunks: usize, chunk: usize| {
        let body = format!("{chunk:x}\r\n{}\r\n", "x".repeat(chunk)).repeat(chunks);
        let head =
            "PUT /file HTTP/1.1\r\nHost: app\r\nConnection: close\r\nTransfer-Encoding: chunked";
        let stream = TcpStream::connect(("127.0.0.1", bandwidth.port)).unwrap();
        Reply::to(stream, &format!("{head}\r\n\r\n{body}0\r\n\r\n")).status
    };
    assert_eq!([upload(99, 10_000), upload(1, 10_000), upload(1, 1)], [201, 201, 429]);

    let started = std::time::Instant::now();
    assert_eq!(bandwidth.send("GET /file", "Host: app", "").body.len(), 200_000);
    assert!(started.elapsed().as_millis() >= 990, "the second half must wait for the refill");
}

#[test]
fn replay_tells_what_each_count_would_have_refused() {
    let line = |client, time| {
        format!("{client} - - [05/Jan/2027:{time} +0100] \"GET / HTTP/1.1\" 200 5\n")
    };
    let log = [
        line("192.0.2.1", "10:00:00").repeat(5),
        line("2001:db8::1", "10:00:30").repeat(3),
        line("192.0.2.1", "10:00:29"),
        "garbage\n".to_owned(),
        line("192.0.2.1", "10:01:31").repeat(2),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log.concat()).unwrap();
    let output =
        Example::command("replay").args(["2", "5"]).stdin(file.reopen().unwrap()).output().unwrap();
    assert_eq!(
        String::from_utf8(output.stdout).unwrap().lines().collect::<Vec<_>>(),
        [
            "11 requests, and 1 lines that could not be read",
            "2 a minute: 5 refused, from 2 addresses",
            "5 a minute: 1 refused, from 1 addresses",
        ]
    );
}

#[test]
fn error_page_answers_browsers_in_html() {
    let site = Example::start(&mut Example::command("error_page"));
    let get = |accept| site.send("GET /", accept, "");
    let [.., page] = [(); 3].map(|()| get("Accept: text/html,*/*;q=0.8"));
    assert_eq!(page.status, 429);
    assert!(page.body.contains(&format!("try again in {} seconds", number(&page, "retry-after"))));
    assert_eq!(get("Accept: */*").body, r#"{"detail":"Too Many Requests"}"#);
}
