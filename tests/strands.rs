//! A loop that is compiled as one function still reports its progress, and can be stopped.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use irc::driver::Driver;
use irc_ir::schedule::Target;
use irc_ir::{Error, Mesh, Rank, Result};
use irc_readers::program::Ast;
use irc_runtime::{Config, Observer, Runtime};

/// Adds up the step numbers.
const LONG: &str = r#"{"name": "end", "op": "repeat", "args": ["zero"], "count": 5000000, "body": {
    "params": ["step", "sum"], "results": ["next"],
    "nodes": [{"name": "next", "op": "add", "args": ["sum", "step"]}]}}"#;

/// Counts up in steps of `STRIDE` until it gets to five million.
const COUNTING: &str = r#"{"name": "counted", "op": "while", "args": ["start"],
    "cond": {"params": ["n"], "results": ["goes_on"],
             "nodes": [{"name": "goes_on", "op": "ne", "args": ["n", 5000000]}]},
    "body": {"params": ["m"], "results": ["more"],
             "nodes": [{"name": "more", "op": "add", "args": ["m", STRIDE]}]}}"#;

/// That loop in each step of another, which has no end in sight. An even stride skips the limit.
fn endless() -> String {
    let inner = COUNTING.replace("STRIDE", "2");
    format!(
        r#"{{"name": "end", "op": "repeat", "args": ["zero"], "count": 1000000000000, "body": {{
            "params": ["step", "last"], "results": ["counted"],
            "nodes": [{{"name": "start", "op": "or", "args": ["last", 1]}}, {inner}]}}}}"#
    )
}

/// The `i64` that the last of `nodes` gives, as `end`.
fn run(nodes: &str, observer: &mut dyn Observer) -> Result<i64> {
    let text = format!(
        r#"{{"version": 1, "inputs": [], "outputs": ["end"], "nodes": [
            {{"name": "zero", "op": "constant", "dtype": "i64", "shape": [], "value": 0}},
            {nodes}]}}"#
    );
    let module = Ast::from_json("program.json", text.as_bytes())?.desugar(None)?;
    let compiled = Driver::default().compile(&module, Target::Cpu, None, &mut Vec::new())?;
    assert_eq!(compiled.schedule.strands.len(), 1);
    let runtime = Runtime::new(Mesh::default(), Config::new(Target::Cpu))?;
    let loaded = runtime.load(Arc::new(compiled))?;
    let end = loaded.run([], &[], Some(observer))?.remove(0);
    let mut bytes = [0; 8];
    end.read(Rank(0), &end.ty().bounds(), &mut bytes)?;
    Ok(i64::from_ne_bytes(bytes))
}

/// It pauses at each report, which must not disturb the loop.
#[derive(Default)]
struct Reports(Vec<(u64, Option<u64>)>);

impl Observer for Reports {
    fn advanced(&mut self, done: u64, total: Option<u64>) {
        self.0.push((done, total));
    }

    fn wants_pause(&mut self) -> bool {
        true
    }
}

#[test]
fn long_loops_report_their_progress() {
    let counting = COUNTING
        .replace("STRIDE", "1")
        .replace("start", "zero")
        .replace("counted", "end");
    let cases = [
        (LONG, 5_000_000 * 4_999_999 / 2, Some(5_000_000)),
        (&counting, 5_000_000, None),
    ];
    for (nodes, result, total) in cases {
        let mut reports = Reports::default();
        assert_eq!(run(nodes, &mut reports).unwrap(), result);
        let Reports(reports) = reports;
        assert!((3..1000).contains(&reports.len()), "{reports:?}");
        assert!(reports.is_sorted() && reports[0].0 > 0, "{reports:?}");
        assert_eq!(reports.last(), Some(&(5_000_000, total)));
    }
}

/// It answers each pause as its function does.
struct Pauses(fn() -> Result<()>);

impl Observer for Pauses {
    fn wants_pause(&mut self) -> bool {
        true
    }

    fn paused(&mut self) -> Result<()> {
        self.0()
    }
}

#[test]
fn an_error_stops_an_endless_inner_loop() {
    let error = run(&endless(), &mut Pauses(|| Err(Error::new("enough")))).unwrap_err();
    assert_eq!(error.message(), "enough");
}

#[test]
fn a_panic_reaches_the_caller() {
    let call = || run(&endless(), &mut Pauses(|| panic!("enough")));
    let cause = panic::catch_unwind(AssertUnwindSafe(call)).unwrap_err();
    assert_eq!(cause.downcast_ref(), Some(&"enough"));
}
