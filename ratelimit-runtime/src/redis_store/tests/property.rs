//! Seeded random histories, on which both sides must agree with each other and with the model.

use fastrand::Rng;
use smallvec::smallvec;

use super::model::Model;
use super::twins::Twins;
use super::{START, key};
use crate::algorithm::{
    Action, Algorithm, Ban, Op, Ops, Period, Readings, Receipt, Terms, Verdict,
};
use crate::quantity::{Micros, Moment, Units};

const COUNTS: [u64; 10] = [1, 2, 5, 7, 100, 128, 129, 70_000, 1_000_000_000, Units::MAX_COUNT.0];
const WINDOWS: [u64; 6] = [1000, 7000, 1_000_000, 60_000_000, 3_600_000_000, 366 * 86_400_000_000];
const ALGORITHMS: [Algorithm; 3] = [Algorithm::Sliding, Algorithm::Fixed, Algorithm::TokenBucket];
const CLIENTS: usize = 6;

struct History {
    rng: Rng,
    now: Moment,
    /// By client: the charge that it usually makes, and its model.
    clients: Vec<(Op, Model)>,
    /// Refunds and keeps that are yet to be sent.
    owed: Vec<(usize, Op)>,
}

impl History {
    fn new(seed: u64, algorithm: Algorithm) -> Self {
        let mut rng = Rng::with_seed(seed);
        let window = Micros(rng.choice(WINDOWS).unwrap());
        let client = |client| {
            let steps = [window.0 / 8, window.0 / 4, window.0 / rng.u64(1..3)].map(Micros);
            let ban = super::ban(if rng.u8(..3) == 0 { &steps[rng.usize(..3)..] } else { &[] });
            let hold = rng.u8(..3) == 0;
            let mut terms = Terms { algorithm, ban, hold, ..Terms::sliding(Units::ONE, window) };
            change_count(&mut terms, &mut rng);
            // Every other client has its window from a quota.
            if client % 2 == 1 {
                terms.period = Period::Variable { declared: Micros(rng.choice(WINDOWS).unwrap()) };
            }
            (
                Op { key: key(&format!("{seed}/{client}")), terms, action: Action::Charge },
                Model::default(),
            )
        };
        Self { clients: (0..CLIENTS).map(client).collect(), rng, now: START, owed: Vec::new() }
    }

    fn step_clock(&mut self, may_go_back: bool) {
        let window = self.clients[0].0.terms.window.0;
        self.now += Micros(match self.rng.u8(..100) {
            0..15 => self.rng.u64(..2),
            15..75 => self.rng.u64(..window / 150),
            75..96 => self.rng.u64(..window / 10),
            96 => window - 1,
            97 => window,
            _ => 0,
        });
        if may_go_back && self.rng.u8(..20) == 0 {
            self.now -= Micros(self.rng.u64(..window / 20));
        }
    }

    fn charge(&mut self, client: usize) -> Op {
        let (rng, usual) = (&mut self.rng, &mut self.clients[client].0);
        if rng.u8(..60) == 0 {
            change_count(&mut usual.terms, rng);
        }
        let capacity = usual.terms.capacity.0;
        usual.costing(Units(match rng.u8(..40) {
            0 => 0,
            1 => capacity,
            2 => capacity + 1,
            3 => Units::MAX.0,
            4..16 => rng.u64(1..=capacity.div_ceil(10).max(1)),
            _ => 1,
        }))
    }

    /// A reset voids receipts, so it needs to be `alone` in its batch.
    fn next_check(&mut self, alone: bool) -> (Vec<usize>, Ops) {
        let client = self.rng.usize(..CLIENTS);
        let mut op = self.charge(client);
        op.action = match self.rng.u16(..400) {
            0..70 if !self.owed.is_empty() => {
                let newest = self.rng.usize(self.owed.len().saturating_sub(30)..self.owed.len());
                let (client, op) = self.owed.remove(newest);
                return (vec![client], smallvec![op]);
            }
            70..130 => {
                let others = (1..self.rng.usize(2..4)).map(|offset| (client + offset) % CLIENTS);
                let clients: Vec<usize> = std::iter::once(client).chain(others).collect();
                let mut check: Ops = clients.iter().map(|&client| self.charge(client)).collect();
                check[1].terms.shadow = self.rng.u8(..4) == 0;
                return (clients, check);
            }
            130..150 => Action::Peek,
            // A debt that saturates loses count, and has a case of its own.
            150..160 if op.terms.cost <= op.terms.capacity.min(Units(1 << 32)) => Action::Force,
            160..163 => Action::Unban,
            170..172 => Action::Pause(Micros(self.rng.u64(1..op.terms.window.0 / 4))),
            163..170 if alone => Action::Reset,
            _ => Action::Charge,
        };
        // An operator does not know the client's quota.
        let knows_the_quota = match op.action {
            Action::Pause(_) | Action::Unban | Action::Reset => false,
            Action::Peek => self.rng.bool(),
            _ => true,
        };
        if let (Period::Variable { declared }, false) = (op.terms.period, knows_the_quota) {
            op.terms.window = declared;
        }
        (vec![client], smallvec![op])
    }

    fn verify(&mut self, clients: &[usize], check: &Ops, readings: &Readings) {
        let now = self.now;
        let refused = check.iter().zip(readings).any(|(op, reading)| op.is_blocked_by(reading));
        for ((&client, op), reading) in clients.iter().zip(check).zip(readings) {
            let (usual, model) = &mut self.clients[client];
            let terms = &Terms { window: usual.terms.window, ..op.terms };
            if op.action == Action::Peek && *terms != op.terms {
                model.judge_without_quota(&op.terms, now, reading);
                model.assert_used(terms, now, reading.used);
                continue;
            }
            match op.action {
                Action::Charge | Action::Peek => model.judge(op.action, terms, now, reading),
                action => model.amend(action, terms, now),
            }
            if op.action == Action::Reset {
                self.owed.retain(|(owner, _)| *owner != client);
            }
            let admitted =
                op.action == Action::Charge && !refused && reading.verdict == Verdict::Fits;
            if (admitted || op.action == Action::Force) && terms.cost > Units::ZERO {
                let expiry = model.charge(op.action, terms, now);
                assert_eq!(reading.receipt(), Some(Receipt { charged: now, expiry }));
                if terms.hold {
                    model.hold(terms, reading.taken, now);
                }
            }
            model.assert_held(now, reading.held);
            // The model takes nothing from a refused check, so this shows that the store did not.
            model.assert_used(terms, now, reading.used);
        }
    }

    /// Plans what becomes of each charge: it is refunded in part or whole, or its hold is kept.
    fn note_receipts(&mut self, clients: &[usize], check: &Ops, readings: &Readings) {
        for ((&client, op), reading) in clients.iter().zip(check).zip(readings) {
            let Some(receipt) = reading.receipt() else { continue };
            let part = Units(self.rng.u64(1..=op.terms.cost.0));
            let refunded = self.rng.choice([op.terms.cost, part]).unwrap();
            self.owed.push((client, op.costing(refunded).doing(Action::Refund(receipt))));
            if op.terms.hold && refunded < op.terms.cost {
                self.owed.push((
                    client,
                    op.costing(op.terms.cost - refunded).doing(Action::Keep(receipt)),
                ));
            }
        }
    }
}

fn change_count(terms: &mut Terms, rng: &mut Rng) {
    terms.count = Units(rng.choice(COUNTS).unwrap());
    terms.capacity = match (terms.algorithm, rng.u8(..30)) {
        (_, 0) => Units::ZERO,
        (Algorithm::TokenBucket, ..15) => Units(rng.choice(COUNTS).unwrap()),
        _ => terms.count,
    };
}

fn holds_for(algorithm: Algorithm) {
    let mut twins = Twins::start();
    for seed in 0..super::seeds() {
        println!("seed {seed}");
        let mut history = History::new(seed, algorithm);
        for _ in 0..200 {
            history.step_clock(false);
            let size = history.rng.choice([1, 1, 3, 20]).unwrap();
            let (clients, checks): (Vec<_>, Vec<_>) =
                (0..size).map(|_| history.next_check(size == 1)).unzip();
            let readings = twins.run(&checks, history.now);
            for ((clients, check), readings) in clients.iter().zip(&checks).zip(&readings) {
                history.verify(clients, check, readings);
                history.note_receipts(clients, check, readings);
            }
        }
    }
    for key in twins.counters() {
        assert!(twins.value(&key).len() <= 2048);
    }
}

#[test]
fn sliding_agrees_with_the_model() {
    holds_for(Algorithm::Sliding);
}

#[test]
fn fixed_agrees_with_the_model() {
    holds_for(Algorithm::Fixed);
}

#[test]
fn token_bucket_agrees_with_the_model() {
    holds_for(Algorithm::TokenBucket);
}

/// Handlers that share a budget need not all hold, and any refund may be an undoing or a forgiving.
#[test]
fn the_twins_agree_when_ops_on_one_counter_differ() {
    let mut twins = Twins::start();
    for (seed, algorithm) in (2000..2012 + super::seeds()).zip(ALGORITHMS.iter().cycle()) {
        println!("seed {seed}");
        let mut history = History::new(seed, *algorithm);
        for _ in 0..150 {
            history.step_clock(false);
            let size = history.rng.choice([1, 3, 20]).unwrap();
            let (clients, mut checks): (Vec<_>, Vec<_>) =
                (0..size).map(|_| history.next_check(true)).unzip();
            for op in checks.iter_mut().flatten() {
                match op.action {
                    Action::Charge | Action::Peek | Action::Force => {
                        op.terms.hold = history.rng.bool();
                    }
                    Action::Refund(receipt) if history.rng.u8(..5) == 0 => {
                        op.action = Action::Forgive(receipt);
                    }
                    Action::Refund(receipt) if history.rng.bool() => {
                        op.action = Action::Undo(receipt);
                    }
                    _ => {}
                }
            }
            let readings = twins.run(&checks, history.now);
            for ((clients, check), readings) in clients.iter().zip(&checks).zip(&readings) {
                history.note_receipts(clients, check, readings);
            }
        }
    }
}

/// The judge is a model whose clock stands still whenever the real one is behind its own past.
/// Whatever the store admits, that model must have room for.
#[test]
fn a_clock_that_steps_back_grants_nothing_extra() {
    let mut twins = Twins::start();
    for (seed, algorithm) in (1000..1030).zip(ALGORITHMS.iter().cycle()) {
        println!("seed {seed}");
        let mut history = History::new(seed, *algorithm);
        let (mut usual, mut model) = history.clients[0].clone();
        usual.terms = Terms {
            ban: Ban::NONE,
            hold: false,
            count: Units(20),
            capacity: Units(20),
            ..usual.terms
        };
        let (mut latest, mut admitted) = (START, 0);
        for _ in 0..300 {
            history.step_clock(true);
            let op = usual.costing(Units(history.rng.u64(1..4)));
            let reading = twins.run(&[smallvec![op]], history.now)[0][0];
            if reading.verdict == Verdict::Fits {
                latest = latest.max(history.now);
                model.judge(Action::Charge, &op.terms, latest, &reading);
                model.charge(op.action, &op.terms, history.now);
                admitted += 1;
            }
        }
        assert!(admitted > 20);
    }
}
