//! Random nests of loops, branches and calls, under each transform. What a lane logs and returns
//! must be what the same statements give in plain Rust.

use irc::prelude::*;

use super::{Log, compilers};
use crate::support::values;

const LANES: usize = 12;

/// Works on a whole number below 101, and may read the number of the innermost loop's step.
#[derive(Clone, Debug)]
enum Statement {
    Mix,
    Log,
    /// Adds one, in a pure closure.
    Increment,
    Repeat(i64, Vec<Statement>),
    /// The count is from -1 to 7, and depends on the number.
    Counted(Vec<Statement>),
    /// Runs its body on a copy of the number, and halves that, while it is over 20. The condition
    /// logs.
    While(Vec<Statement>),
    IfOdd([Vec<Statement>; 2]),
    /// If `(step + shift) % period == remainder`.
    IfDue([i64; 3], [Vec<Statement>; 2]),
}

struct Dice(fastrand::Rng);

impl Dice {
    fn below(&mut self, limit: i64) -> i64 {
        self.0.i64(0..limit)
    }

    fn block(&mut self, depth: u32) -> Vec<Statement> {
        let length = 1 + self.below(3);
        (0..length).map(|_| self.statement(depth)).collect()
    }

    fn statement(&mut self, depth: u32) -> Statement {
        match self.below(if depth == 0 { 4 } else { 10 }) {
            0 => Statement::Mix,
            1 => Statement::Increment,
            2 | 3 => Statement::Log,
            4 => Statement::Repeat(self.below(9), self.block(depth - 1)),
            5 => Statement::Counted(self.block(depth - 1)),
            6 => Statement::While(self.block(depth - 1)),
            7 => Statement::IfOdd([self.block(depth - 1), self.block(0)]),
            _ => self.if_due(depth),
        }
    }

    fn if_due(&mut self, depth: u32) -> Statement {
        let period = [1, 2, 3, 4, 6, 8][self.below(6) as usize];
        let rule = [self.below(8) - 1, period, self.below(period + 1)];
        Statement::IfDue(rule, [self.block(depth - 1), self.block(0)])
    }

    fn program(&mut self) -> Vec<Statement> {
        let body = vec![self.if_due(1), self.statement(2), self.if_due(1)];
        let steps = Statement::Repeat(self.below(20), body);
        vec![steps, self.statement(1), Statement::Log]
    }
}

fn run(block: &[Statement], step: i64, x: i64, log: &mut Vec<i64>) -> i64 {
    block.iter().fold(x, |x, statement| match statement {
        Statement::Mix => (3 * x + step) % 101,
        Statement::Log => {
            log.push(x);
            x
        }
        Statement::Increment => (x + 1) % 101,
        Statement::Repeat(count, body) => (0..*count).fold(x, |x, step| run(body, step, x, log)),
        Statement::Counted(body) => (0..x % 9 - 1).fold(x, |x, step| run(body, step, x, log)),
        Statement::While(body) => {
            let mut left = x;
            log.push(left);
            while left > 20 {
                run(body, step, left, log);
                left /= 2;
                log.push(left);
            }
            x
        }
        Statement::IfOdd(arms) => run(&arms[usize::from(x % 2 != 1)], step, x, log),
        Statement::IfDue([shift, period, remainder], arms) => {
            let is_due = (step + shift) % period == *remainder;
            run(&arms[usize::from(!is_due)], step, x, log)
        }
    })
}

struct Tracing<'a> {
    write: &'a dyn Fn(Array),
    increment: &'a Callback<Array, Array>,
}

impl Tracing<'_> {
    fn block(&self, block: &[Statement], step: Array, x: Array) -> Array {
        let apply = |x, statement| self.statement(statement, step, x);
        block.iter().fold(x, apply)
    }

    fn statement(&self, statement: &Statement, step: Array, x: Array) -> Array {
        let branch = |condition, [then, otherwise]: &[Vec<Statement>; 2]| {
            let arm = |block| self.block(block, step, x);
            if_else(condition, || arm(then), || arm(otherwise))
        };
        match statement {
            Statement::Mix => (3 * x + step.cast(DType::F64)) % 101,
            Statement::Log => {
                (self.write)(x);
                x
            }
            Statement::Increment => self.increment.call(x, x) % 101,
            Statement::Repeat(count, body) => {
                repeat_indexed(*count, x, |step, x| self.block(body, step, x))
            }
            Statement::Counted(body) => {
                let count = x.cast(DType::I64) % 9 - 1;
                repeat_indexed(count, x, |step, x| self.block(body, step, x))
            }
            Statement::While(body) => {
                let is_large = |left: Array| {
                    (self.write)(left);
                    left.greater(20)
                };
                let _ = while_loop(stop_gradient(x), is_large, |left| {
                    let _ = self.block(body, step, left);
                    (left / 2).floor()
                });
                x
            }
            Statement::IfOdd(arms) => branch((x % 2).equal(1), arms),
            Statement::IfDue([shift, period, remainder], arms) => {
                branch(((step + *shift) % *period).equal(*remainder), arms)
            }
        }
    }
}

/// From a function of a lane's index and number, to one of the arrays of those.
type Transform = fn(&dyn Fn((Array, Array)) -> Array, Array, Array) -> Array;

const TRANSFORMS: [Transform; 6] = [
    |f, lanes, x| vmap(f)((lanes, x)),
    one_by_one,
    |f, lanes, x| keeping(vjp(|x| vmap(f)((lanes, x)), x, x)),
    |f, lanes, x| keeping(vjp(|x| one_by_one(f, lanes, x), x, x)),
    |f, lanes, x| keeping(jvp(|x| vmap(f)((lanes, x)), x, x)),
    |f, lanes, x| {
        let blocks = [["x*y"].into(), ["x*y"].into()];
        shard_map(&blocks, &blocks[..1], vmap(f))((lanes, x))
    },
];

/// The value, in a way that needs the derivative to be computed.
fn keeping((value, derivative): (Array, Array)) -> Array {
    derivative.equal(0.5).select(-1.0, value)
}

fn one_by_one(f: &dyn Fn((Array, Array)) -> Array, lanes: Array, x: Array) -> Array {
    repeat_indexed(LANES as i64, x, |lane, x| {
        let lane = lane.cast(DType::F64);
        let is_own = lanes.equal(lane);
        let own = f((lane, is_own.select(x, 0.0).sum()));
        is_own.select(own, x)
    })
}

#[test]
fn random_programs_log_what_plain_rust_does() {
    let compiler = compilers().pop().unwrap();
    let start = |lane: usize| 37 * lane as i64 % 101;
    let lanes = compiler.array_from_fn([LANES], ["x"], |[i]| i as f64);
    let x = compiler.array_from_fn([LANES], ["x"], |[i]| start(i) as f64);
    let args = (lanes.unwrap(), x.unwrap());

    for seed in 0..2 * TRANSFORMS.len() {
        let program = Dice(fastrand::Rng::with_seed(seed as u64)).program();
        let transform = seed % TRANSFORMS.len();
        let log = Log::default();
        let write = log.writer();
        let increment = Callback::pure(|x: HostBlock| Ok(x.to_scalar::<f64>()? + 1.0));
        let increment = increment.with_derivative(|_, _, dx| dx);
        let traced = program.clone();
        let f = compiler.jit(move |(lanes, x): (Array, Array)| {
            let in_lane = |(lane, x): (Array, Array)| {
                let tracing = Tracing {
                    write: &|x| write(1000 * lane + x),
                    increment: &increment,
                };
                tracing.block(&traced, Array::scalar(0i64), x)
            };
            TRANSFORMS[transform](&in_lane, lanes, x)
        });
        let ends = values(&f.call(&args).unwrap());

        let logged = log.take();
        for (lane, end) in ends.into_iter().enumerate() {
            let mut wanted = Vec::new();
            let wanted_end = run(&program, 0, start(lane), &mut wanted);
            assert_eq!(end, wanted_end as f64, "seed {seed}: {program:?}");

            let in_shard_map = transform == TRANSFORMS.len() - 1;
            let holder = lane * compiler.device_count() / LANES;
            let logger = if in_shard_map { holder } else { 0 };
            if !compiler.local_ranks().contains(&logger) {
                wanted.clear();
            }
            let numbers = logged.iter().map(|&number| number as i64);
            let own = numbers.filter(|number| number / 1000 == lane as i64);
            let own: Vec<_> = own.map(|number| number % 1000).collect();
            assert_eq!(own, wanted, "seed {seed}, lane {lane}: {program:?}");
        }
    }
}
