//! Holds a history to the promises. It uses nothing of the product, and knows only what clients,
//! handlers and the network saw.
//!
//! It cannot see the moment when Redis decided. So for each request it works out what was surely
//! charged, which must fit the cap, and what can have been charged, which must explain each 429.

use super::history::{Balance, History, Request};

const HOUR: u64 = 3_600_000;
const FOREVER: u64 = u64::MAX / 4;
/// How long a refusal may be remembered.
pub(super) const MEMORY: u64 = 1000;
/// How soon what is owed must arrive: on a good network, and after a bad one has mended.
const DELIVERY: u64 = 60;
const RECOVERY: u64 = 1300;
const LEASE: u64 = 6000;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Sliding,
    Fixed,
    /// It refills so many units in a window.
    Bucket(u64),
    Slots,
}

#[derive(Clone, Copy, PartialEq)]
enum Keeps {
    Served,
    Status(u16),
    /// Also a request that a later stage refuses.
    Any,
}

#[derive(Clone, Copy)]
struct Rule {
    name: &'static str,
    route: &'static str,
    kind: Kind,
    capacity: u64,
    window: u64,
    cost: u64,
    keeps: Keeps,
}

const fn rule(name: &'static str, kind: Kind, capacity: u64, window: u64) -> Rule {
    Rule { name, route: name, kind, capacity, window, cost: 1, keeps: Keeps::Served }
}

const RULES: [Rule; 14] = [
    rule("sliding", Kind::Sliding, 6, 3000),
    Rule { cost: 60, keeps: Keeps::Status(200), ..rule("coarse", Kind::Sliding, 300, 4000) },
    rule("fixed", Kind::Fixed, 3, 2000),
    Rule { keeps: Keeps::Status(200), ..rule("bucket", Kind::Bucket(3), 4, 2000) },
    Rule { keeps: Keeps::Status(401), ..rule("login", Kind::Sliding, 4, HOUR) },
    rule("banning", Kind::Sliding, 12, HOUR),
    rule("slots", Kind::Slots, 2, LEASE),
    Rule { cost: 100, keeps: Keeps::Status(200), ..rule("metered", Kind::Sliding, 1500, HOUR) },
    Rule { route: "staged", ..rule("floor", Kind::Bucket(2), 5, 1000) },
    Rule { route: "staged", keeps: Keeps::Any, ..rule("any", Kind::Sliding, 14, HOUR) },
    Rule { route: "staged", ..rule("global", Kind::Sliding, 24, HOUR) },
    Rule { route: "staged", ..rule("deferred", Kind::Sliding, 3, 2000) },
    Rule { cost: 3, ..rule("direct", Kind::Sliding, 1000, HOUR) },
    rule("local", Kind::Sliding, 4, HOUR),
];

/// The limits and clients whose balance is still telling after the traffic.
pub(super) fn balances_wanted() -> impl Iterator<Item = (&'static str, u8)> {
    let lasting = RULES.iter().filter(|rule| rule.window == HOUR || rule.kind == Kind::Slots);
    lasting.flat_map(|rule| [(rule.name, 0), (rule.name, 1)])
}

pub(super) fn judge(history: &History) -> Result<(), String> {
    for client in 0..=history.requests.iter().map(|request| request.client).max().unwrap_or(0) {
        for rule in RULES {
            Account::new(history, rule, client).check_cap()?;
        }
    }
    for request in &history.requests {
        check_retry_after(request)?;
        if request.status == Some(429) && RULES.iter().any(|rule| rule.route == request.route) {
            check_refusal(history, request)?;
        }
    }
    history.balances.iter().try_for_each(|balance| check_balance(history, balance))
}

/// By when Redis must have what the request's end left owing.
pub(super) fn delivered(history: &History, request: &Request) -> u64 {
    let mut due = request.ended + DELIVERY;
    for trouble in history.troubles.iter().filter(|trouble| trouble.instance == request.instance) {
        if trouble.from <= due && trouble.to + RECOVERY >= request.sent {
            due = due.max(trouble.to + RECOVERY);
        }
    }
    let has_crashed = |&(instance, at): &(usize, u64)| instance == request.instance && at <= due;
    if history.crashes.iter().any(has_crashed) { FOREVER } else { due }
}

pub(super) fn ensure(is_kept: bool, violation: impl FnOnce() -> String) -> Result<(), String> {
    if is_kept { Ok(()) } else { Err(violation()) }
}

/// Promise 4.
fn check_retry_after(request: &Request) -> Result<(), String> {
    let must_tell = matches!(request.status, Some(429 | 503));
    ensure(!must_tell || request.retry_after >= Some(1), || {
        format!("no Retry-After: {request:?}")
    })?;
    let is_refused_again = request.is_obedient_retry && request.status == Some(429);
    ensure(!is_refused_again, || format!("Retry-After was too short: {request:?}"))
}

/// Promise 2, and promise 4 as far as no wait may be longer than a limit can explain.
fn check_refusal(history: &History, request: &Request) -> Result<(), String> {
    let rules = RULES.iter().filter(|rule| rule.route == request.route);
    let mut accounts = rules.map(|rule| Account::new(history, *rule, request.client));
    ensure(accounts.any(|account| account.explains(request)), || {
        format!("a wrongful 429: {request:?}")
    })
}

/// Promise 3, and promise 2 as far as nobody stays banned for our faults.
fn check_balance(history: &History, balance: &Balance) -> Result<(), String> {
    let rule = *RULES.iter().find(|rule| rule.name == balance.limit).unwrap();
    let account = Account::new(history, rule, balance.client);
    let (least, most) = account.kept_in_the_end();
    let is_right = if balance.is_banned {
        most >= account.capacity
    } else {
        (least.min(account.capacity)..=most).contains(&(account.capacity - balance.remaining))
    };
    ensure(is_right, || {
        format!("{balance:?}, after charges of {least} to {most}: {:#?}", account.requests)
    })
}

/// One client's requests to one limit.
struct Account<'a> {
    history: &'a History,
    rule: Rule,
    capacity: u64,
    requests: Vec<&'a Request>,
}

impl<'a> Account<'a> {
    fn new(history: &'a History, rule: Rule, client: u8) -> Self {
        let capacity = match (rule.name, client) {
            ("sliding", 0) => 12,
            ("sliding", 1) => 3,
            _ => rule.capacity,
        };
        let counts = |request: &&Request| {
            request.route == rule.route && (request.client == client || rule.name == "global")
        };
        let mut requests: Vec<&Request> = history.requests.iter().filter(counts).collect();
        requests.sort_by_key(|request| request.sent);
        Self { history, rule, capacity, requests }
    }

    /// Whether the request's handler ran, and its charge is meant to stay.
    fn is_kept(&self, request: &Request) -> bool {
        request.started.is_some()
            && match (self.rule.keeps, request.status) {
                (Keeps::Status(kept), Some(status)) => status == kept,
                // A client may also hang up while its response only waits for the refund.
                (Keeps::Status(_), None) => !request.has_returned,
                _ => true,
            }
    }

    /// The least and the most that the request stays charged.
    fn kept(&self, request: &Request) -> (u64, u64) {
        let estimate = self.rule.cost;
        let actual = request.settled.map_or(estimate, |(_, actual)| actual);
        let is_kept = self.is_kept(request);
        if delivered(self.history, request) == FOREVER {
            // A crash loses what an instance has admitted alone, and has not sent yet.
            let was_cut_off = self.history.troubles.iter().any(|trouble| {
                trouble.instance == request.instance
                    && trouble.from <= request.started.unwrap_or(0)
                    && request.sent <= trouble.to + RECOVERY
            });
            let is_counted = is_kept && !(self.rule.name == "local" && was_cut_off);
            return (if is_counted { estimate.min(actual) } else { 0 }, estimate.max(actual));
        }
        let may_be_kept = match request.status {
            // It may have left, or been given up, between two stages.
            None | Some(504) if request.started.is_none() => {
                self.rule.route == "staged" || self.rule.keeps != Keeps::Served
            }
            None => true,
            Some(429) => self.rule.keeps == Keeps::Any,
            Some(_) => false,
        };
        (if is_kept { actual } else { 0 }, if is_kept || may_be_kept { actual } else { 0 })
    }

    fn kept_in_the_end(&self) -> (u64, u64) {
        if self.rule.kind == Kind::Slots {
            return (0, 0);
        }
        let least = self.requests.iter().map(|request| self.kept(request).0).sum();
        (least, self.requests.iter().map(|request| self.kept(request).1).sum())
    }

    /// Promise 1.
    fn check_cap(&self) -> Result<(), String> {
        let Rule { name, kind, window, cost, .. } = self.rule;
        let served = || self.requests.iter().filter(|request| request.started.is_some());
        let mut kept: Vec<&&Request> = served().filter(|request| self.is_kept(request)).collect();
        kept.sort_by_key(|request| request.started);
        let instances =
            self.history.requests.iter().map(|request| request.instance + 1).max().unwrap_or(0);
        let mut capacity = self.capacity;
        if name == "local" {
            capacity *= u64::try_from(instances).unwrap() + 1;
        }
        for first in served() {
            let over = || format!("over the cap of {name}, from {first:?}: {:#?}", self.requests);
            if kind == Kind::Slots {
                let running = served().filter(|other| {
                    other.started <= first.started && other.stopped > first.started
                });
                ensure(u64::try_from(running.count()).unwrap() <= capacity, over)?;
                continue;
            }
            let mut units = 0;
            for last in kept.iter().filter(|last| last.sent >= first.sent) {
                // A settlement may go into debt.
                units += last.settled.map_or(cost, |(_, actual)| actual.min(cost));
                let span = last.started.unwrap() - first.sent;
                let allowed = match kind {
                    Kind::Bucket(count) => capacity + count * span / window,
                    Kind::Fixed => capacity * (2 + span / window),
                    _ => capacity * (1 + span / window),
                };
                ensure(units <= allowed, over)?;
            }
        }
        Ok(())
    }

    /// Whether this limit can have been full, or have banned the client, when `refused` was decided.
    fn explains(&self, refused: &Request) -> bool {
        let Rule { name, kind, window, cost, .. } = self.rule;
        let others = || {
            self.requests
                .iter()
                .filter(|other| !std::ptr::eq(**other, refused) && other.sent <= refused.ended)
        };
        let wait = refused.retry_after.unwrap_or(0) * 1000;
        if name == "login" && wait > 2 * HOUR {
            return others().map(|other| self.kept(other).1).sum::<u64>() >= self.capacity;
        }
        let lasts = match kind {
            // A hold is not refilled for a window, and then the whole burst may have to be.
            Kind::Bucket(count) => window + self.capacity * window / count,
            _ => window + window / 100,
        };
        let since = refused.sent.saturating_sub(if kind == Kind::Slots { 0 } else { MEMORY });
        let most_in_use = |other: &&Request| {
            let is_pending = delivered(self.history, other).min(other.ended + 2 * lasts) >= since;
            let charged = other.started.unwrap_or(other.ended + DELIVERY);
            match kind {
                Kind::Slots => u64::from(is_pending),
                // An instance that is cut off goes by what it last saw, which may since be undone.
                _ if name == "local" && other.status != Some(429) => cost,
                _ if charged + lasts < since && !is_pending => 0,
                _ if is_pending => cost.max(other.settled.map_or(0, |(_, actual)| actual)),
                _ => self.kept(other).1,
            }
        };
        let is_wait_plausible = wait <= lasts + 1000 || name == "banning";
        is_wait_plausible && others().map(most_in_use).sum::<u64>() + cost > self.capacity
    }
}
