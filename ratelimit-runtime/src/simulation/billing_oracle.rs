//! Holds one tenant's account to the promises on metering. It uses nothing of the product.

use super::oracle::ensure;

const PERCENTS: [u64; 3] = [50, 80, 100];

#[derive(Debug, Default)]
pub(super) struct Account {
    pub(super) count: u64,
    pub(super) overage: u64,
    /// An account has this or a top-up at most.
    pub(super) renewal: Option<Renewal>,
    /// When, and the new count.
    pub(super) top_up: Option<(u64, u64)>,
    pub(super) requests: Vec<Request>,
    pub(super) notices: Vec<Notice>,
    /// What the limiter said once all was calm.
    pub(super) used: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Renewal {
    pub(super) due: u64,
    pub(super) recorded: u64,
}

#[derive(Debug)]
pub(super) struct Request {
    pub(super) sent: u64,
    pub(super) ended: u64,
    /// `None` if it was not served.
    pub(super) cost: Option<u64>,
    /// Its cost, unless that was an estimate.
    pub(super) final_at_once: u64,
}

#[derive(Debug)]
pub(super) struct Notice {
    pub(super) percent: u64,
    pub(super) used: u64,
    pub(super) at: u64,
}

pub(super) struct Findings {
    /// No request can have fallen on either side of a renewal or a top-up.
    pub(super) is_exact: bool,
    pub(super) doubtful_notices: usize,
}

impl Account {
    pub(super) fn count_at(&self, time: u64) -> u64 {
        self.top_up.filter(|&(at, _)| at <= time).map_or(self.count, |(_, count)| count)
    }

    pub(super) fn changes(&self) -> Vec<u64> {
        self.renewal
            .map(|renewal| renewal.due)
            .into_iter()
            .chain(self.top_up.map(|(at, _)| at))
            .collect()
    }

    fn cost(&self, counts: impl Fn(&Request) -> bool) -> u64 {
        self.requests
            .iter()
            .filter(|request| counts(request))
            .filter_map(|request| request.cost)
            .sum()
    }
}

/// Within `calm` of being sent, a request has ended and Redis has heard of that.
pub(super) fn judge(account: &Account, calm: u64) -> Result<Findings, String> {
    let change = account.changes().pop();
    let is_before = |request: &Request| change.is_some_and(|at| request.sent + calm <= at);
    let is_after = |request: &Request| change.is_none_or(|at| request.sent >= at + 20);
    let is_exact = account.requests.iter().all(|request| is_before(request) || is_after(request));
    let (before, after, all) =
        (account.cost(is_before), account.cost(is_after), account.cost(|_| true));

    let right = if account.renewal.is_some() { after..=all - before } else { all..=all };
    ensure(right.contains(&account.used), || format!("the usage is not in {right:?}"))?;
    if !is_exact {
        return Ok(Findings { is_exact, doubtful_notices: 0 });
    }

    // Each span of one period and count: its notices, and final usage at its start and its end.
    let at = change.unwrap_or(0);
    let (earlier, later): (Vec<_>, Vec<_>) =
        account.notices.iter().partition(|notice| notice.at < at);
    let carried = if account.top_up.is_some() { before } else { 0 };
    let spans =
        [(earlier, account.count, 0, before), (later, account.count_at(at), carried, account.used)];
    let mut doubtful_notices = 0;
    for (notices, count, first, last) in spans {
        for percent in PERCENTS {
            let reaches = |usage: u64| 100 * usage >= percent * count;
            let told: Vec<_> = notices.iter().filter(|notice| notice.percent == percent).collect();
            let is_due = reaches(last) && !reaches(first);
            match told[..] {
                [] => ensure(!is_due, || format!("{percent}% of {count} was not told"))?,
                [notice] if is_due => {
                    ensure(reaches(notice.used), || format!("{notice:?} was early"))?;
                }
                // Redis may take a charge whose request never learns of it. That counts until it is undone.
                [notice] if reaches(last + undone(account, notice, calm)) && !reaches(first) => {
                    doubtful_notices += 1;
                }
                _ => return Err(format!("{percent}% of {count} was told as {told:?}")),
            }
        }
    }
    Ok(Findings { is_exact, doubtful_notices })
}

/// The most that Redis can have had of final charges that were then undone, at the time of `notice`.
fn undone(account: &Account, notice: &Notice, calm: u64) -> u64 {
    let may_count = |request: &&Request| {
        request.cost.is_none() && request.sent <= notice.at && notice.at <= request.ended + calm
    };
    account.requests.iter().filter(may_count).map(|request| request.final_at_once).sum()
}
