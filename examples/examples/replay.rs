//! Replays an access log, to show what each count a minute would have refused. It reads the common or combined
//! format of nginx and Apache, on a clock that skips ahead.
//!
//! ```sh
//! cargo run --example replay -- 30 60 100 < access.log
//! ```

use std::collections::HashSet;
use std::io::BufRead;
use std::net::IpAddr;
use std::time::Duration;

use axum::BoxError;
use jiff::Timestamp;
use ratelimit_runtime::{Limit, RateLimiter};

struct Trial {
    limit: Limit,
    refused: u64,
    clients: HashSet<IpAddr>,
}

fn parse(line: &str) -> Option<(IpAddr, Timestamp)> {
    let (address, rest) = line.split_once(' ')?;
    let (time, _) = rest.split_once('[')?.1.split_once(']')?;
    Some((address.parse().ok()?, Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", time).ok()?))
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), BoxError> {
    let mut trials = Vec::new();
    for count in std::env::args().skip(1) {
        let name = format!("trial-{count}");
        let limit =
            Limit::builder(&name, count.parse()?, Duration::from_secs(60)).key("ip").build()?;
        trials.push(Trial { limit, refused: 0, clients: HashSet::new() });
    }

    let limiter = RateLimiter::in_memory().build()?;
    let (mut requests, mut unreadable, mut latest) = (0, 0, None);
    for line in std::io::stdin().lock().split(b'\n') {
        let Some((client, time)) = parse(&String::from_utf8_lossy(&line?)) else {
            unreadable += 1;
            continue;
        };
        // A log is in the order in which requests ended, so a line may be older than the one before.
        if let Ok(gap) = Duration::try_from(time.duration_since(latest.unwrap_or(time))) {
            tokio::time::advance(gap).await;
            latest = Some(time);
        }
        requests += 1;
        for trial in &mut trials {
            if !limiter.check(&trial.limit, client).await.is_allowed() {
                trial.refused += 1;
                trial.clients.insert(client);
            }
        }
    }

    println!("{requests} requests, and {unreadable} lines that could not be read");
    for Trial { limit, refused, clients } in trials {
        println!("{} a minute: {refused} refused, from {} addresses", limit.count(), clients.len());
    }
    Ok(())
}
