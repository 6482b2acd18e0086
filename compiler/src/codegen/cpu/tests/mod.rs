//! Runs compiled kernels beside a plain evaluation of them, for each vector width that this machine
//! can execute.

mod arithmetic;
mod ffi;
mod oracle;
mod random;

use std::ops::Range;

use fastrand::Rng;
use irc_ir::schedule::{
    Access, Expr, ExprId, Fold, Kernel, KernelId, Layout, OperandId, PerOperand, Store, Walk,
};
use irc_ir::{Affine, Combiner, DType, IndexBox, IndexMap, Interval, Scalar, ScalarOp};
use itertools::{Itertools, izip};

use self::ffi::{Buffer, Loaded};
use super::*;

/// How many random kernels an ordinary run takes.
const SEEDS: u64 = 160;

/// A kernel, and what its operands hold.
#[derive(Clone, Debug)]
struct Case {
    kernel: Kernel,
    /// For each operand, the indices that it holds.
    held: PerOperand<IndexBox>,
}

enum Role {
    Loaded,
    Stored,
}

/// The elements of each operand.
type Memory = PerOperand<Vec<Scalar>>;

impl Case {
    fn new(shape: &[i64], walk: Walk) -> Self {
        Self {
            kernel: Kernel::new(shape.into(), shape.into(), walk),
            held: PerOperand::default(),
        }
    }

    fn push(&mut self, expr: Expr, dtype: DType) -> ExprId {
        self.kernel.exprs.push((expr, dtype));
        ExprId(self.kernel.exprs.len() as u32 - 1)
    }

    fn apply(&mut self, op: ScalarOp, args: &[ExprId]) -> ExprId {
        let dtypes = args.iter().map(|&arg| self.kernel.dtype(arg)).collect_vec();
        self.push(
            Expr::Apply(op, args.into()),
            op.result_dtype(&dtypes).unwrap(),
        )
    }

    /// A dense operand.
    fn operand(&mut self, role: Role, dtype: DType, held: IndexBox) -> OperandId {
        // Alignment is only a hint on the CPU, and this one moves nothing.
        let align = if held.last().is_some_and(|row| row.lo == 0) {
            16
        } else {
            1
        };
        let layout = Layout {
            align,
            ..Layout::dense(dtype, &held.shape())
        };
        match role {
            Role::Loaded => {
                self.held.push_loaded(held);
                self.kernel.operands.push_loaded(layout)
            }
            Role::Stored => {
                self.held.push_stored(held);
                self.kernel.operands.push_stored(layout)
            }
        }
    }

    /// An access to a new operand that holds just what it touches.
    fn access(&mut self, role: Role, dtype: DType, map: IndexMap) -> Access {
        let guard = self.kernel.bounds();
        Access {
            operand: self.operand(role, dtype, map.image(&guard)),
            map,
            shifts: vec![],
            guard,
        }
    }

    fn load(&mut self, dtype: DType) -> ExprId {
        let access = self.access(
            Role::Loaded,
            dtype,
            IndexMap::identity(self.kernel.shape.len()),
        );
        self.push(Expr::Load(access), dtype)
    }

    fn store(&mut self, value: ExprId, map: IndexMap) -> &mut Store {
        let access = self.access(Role::Stored, self.kernel.dtype(value), map);
        self.kernel.stores.push_mut(Store {
            access,
            value,
            combiner: None,
            per_row: false,
        })
    }

    fn fold(&mut self, inputs: Vec<ExprId>, combiner: Combiner) -> Vec<ExprId> {
        let fold = self.kernel.folds.len();
        self.kernel.folds.push(Fold {
            initial: Vec::new(),
            inputs,
            combiner: combiner.clone(),
        });
        combiner
            .dtypes()
            .enumerate()
            .map(|(member, dtype)| self.push(Expr::Folded { fold, member }, dtype))
            .collect()
    }

    /// Runs its compiled code on `memory`. An operand lies right beside a page that faults, before
    /// it or after it.
    fn run(&self, code: &Loaded, id: usize, region: &IndexBox, memory: &mut Memory, at_end: bool) {
        let kernel = &self.kernel;
        let buffers = memory.map(|_, elements| Buffer::new(elements, at_end));
        let home = |operand| {
            kernel
                .aliases
                .iter()
                .find(|alias| alias.stored == operand)
                .map_or(operand, |alias| alias.loaded)
        };
        let origin =
            |k: OperandId| buffers[home(k)].address() + kernel.operands[k].origin(&self.held[k]);
        let held = kernel
            .bounded()
            .into_iter()
            .map(|(operand, dim)| self.held[operand][dim]);
        let ends = |range: Interval| [range.lo, range.hi];
        let words = region
            .iter()
            .copied()
            .flat_map(ends)
            .chain([oracle::STEP])
            .chain(memory.ids().map(origin));
        code.call(
            KernelId(id),
            &words.chain(held.flat_map(ends)).collect_vec(),
        );
        for operand in memory.ids().filter(|operand| operand.is_stored()) {
            memory[operand] = buffers[home(operand)].elements(kernel.operands[operand].dtype);
        }
    }
}

/// The host, and each narrower level that it includes.
fn machines() -> Vec<CpuOptions> {
    let host = CpuOptions::host();
    let levels: &[&str] = if cfg!(target_arch = "x86_64") {
        &["x86-64", "x86-64-v3"]
    } else {
        &[]
    };
    let runs = |level: &&&str| **level == "x86-64" || host.enabled().contains("avx2");
    levels
        .iter()
        .filter(runs)
        .map(|level| CpuOptions::named(level).unwrap())
        .chain([host.clone()])
        .collect()
}

/// Some kernels are tuned as if they were large, and some for a part of each row.
fn usage((position, kernel): (usize, &Kernel)) -> Usage {
    let mut region = kernel.bounds();
    if kernel.walk == Walk::Parallel
        && position % 3 == 2
        && let Some(row) = region.last_mut().filter(|row| row.len() > 4)
    {
        *row = Interval::new(1 + position as i64 % 2, row.hi - 1);
    }
    Usage {
        region,
        is_large: position % 4 < 2,
        is_huge: position % 2 == 1,
        is_tiled: false,
    }
}

fn load(cases: &[Case], options: &CpuOptions) -> Loaded {
    load_for(&Machine::new(options), cases, options)
}

fn load_for(machine: &Machine, cases: &[Case], options: &CpuOptions) -> Loaded {
    let function = |position: usize| {
        let kernel = &cases[position].kernel;
        let usage = usage((position, kernel));
        Function::Kernel(Plan::new(KernelId(position), kernel, &usage, machine).into())
    };
    let functions = (0..cases.len()).map(function).collect_vec();
    Loaded::new(&compile_functions(&functions, machine, options).unwrap())
}

fn is_same(a: Scalar, b: Scalar) -> bool {
    a == b || (a.dtype().is_float() && a.to_f64().is_nan() && b.to_f64().is_nan())
}

fn check_random(seeds: Range<u64>, machine: &Machine, options: &CpuOptions) {
    let cases = seeds
        .clone()
        .map(|seed| random::case(&mut Rng::with_seed(seed)))
        .collect_vec();
    let code = load_for(machine, &cases, options);
    for (id, seed, case) in izip!(0.., seeds, &cases) {
        let rng = &mut Rng::with_seed(seed);
        let launched = usage((id, &case.kernel)).region;
        for round in 0..4 {
            let region = if round < 2 {
                launched.clone()
            } else {
                random::region(rng, &case.kernel).intersect(&launched)
            };
            let mut got = random::memory(rng, &case.kernel);
            let want = oracle::run(case, &region, &got);
            case.run(&code, id, &region, &mut got, round % 2 == 0);
            for (operand, got, want) in izip!(got.ids(), got.iter(), want.iter()) {
                // A sum may fold in its identity, which turns −0 into 0.
                let wrong =
                    izip!(got, want).position(|(&a, &b)| a != b && a.to_f64() != b.to_f64());
                let Some(at) = wrong else { continue };
                let cpu = &options.cpu;
                let got = got[at];
                let want = want[at];
                panic!(
                    "seed {seed} on {cpu} over {region}: {operand}[{at}] is {got}, not {want}\n\
                     {case:?}"
                );
            }
        }
    }
}

/// `IRC_KERNEL_SEEDS=1000..5000` makes a longer run.
#[test]
fn random_kernels_match_their_plain_evaluation() {
    let asked = std::env::var("IRC_KERNEL_SEEDS").ok();
    let ends = asked.and_then(|text| {
        text.split("..")
            .map(|end| end.parse::<u64>().unwrap())
            .collect_tuple()
    });
    let (first, end) = ends.unwrap_or((0, SEEDS));
    let machines = machines();
    for (start, options) in izip!((first..end).step_by(40), machines.iter().rev().cycle()) {
        check_random(start..end.min(start + 40), &Machine::new(options), options);
    }
}

#[test]
fn so_do_those_for_the_widest_vectors_on_any_host() {
    let host = CpuOptions::host();
    check_random(0..80, &Machine::new(&host).widened(), &host);
}

#[test]
fn the_random_kernels_reach_every_refinement() {
    let features = ["+avx", "+avx512f", "+avx512dq", "+sse2"]
        .map(String::from)
        .to_vec();
    let machine = Machine::new(&CpuOptions {
        features,
        ..CpuOptions::host()
    });
    let kernels = (0..SEEDS)
        .map(|seed| random::case(&mut Rng::with_seed(seed)).kernel)
        .collect_vec();
    let usages = kernels.iter().enumerate().map(usage).collect_vec();
    let plans = izip!(0.., &kernels, &usages)
        .map(|(id, kernel, usage)| Plan::new(KernelId(id), kernel, usage, &machine))
        .collect_vec();
    let uses = |plan: &Plan| {
        let premises = plan.premises.as_ref();
        [
            ("scalars", plan.lanes.is_none()),
            ("merges", !plan.merges.is_empty()),
            (
                "tiles",
                plan.lanes.is_some_and(|lanes| lanes.transposed.is_some()),
            ),
            (
                "cached rows",
                plan.kernel.operands.len() > plan.original.operands.len(),
            ),
            ("peels", plan.lanes.is_some_and(|lanes| lanes.peels)),
            (
                "unrolls",
                premises.is_some_and(|it| !it.unrolled.is_empty()),
            ),
            ("windows", premises.is_some_and(|it| !it.reaches.is_empty())),
            ("moved ends", plan.tuning.moves_ends),
            ("jams", plan.tuning.jammed.is_some()),
            ("fixed ends", plan.tuning.has_fixed_ends),
            (
                "parts of rows",
                plan.tuning.has_fixed_ends && plan.tuning.row.is_some_and(|row| row.lo > 0),
            ),
            ("prefetches", plan.tuning.lookahead.is_some()),
            ("streams", !plan.tuning.streamed.is_empty()),
        ]
    };
    let counts = plans
        .iter()
        .flat_map(uses)
        .into_grouping_map()
        .fold(0, |count, _, used| count + usize::from(used));
    assert!(counts.values().all(|&count| count >= 2), "{counts:?}");
}

#[test]
fn a_long_sum_is_as_accurate_as_a_pairwise_one() {
    let sum = |shape: &[i64], dims: &[usize]| {
        let mut case = Case::new(
            shape,
            Walk::Reduce {
                dims: dims.to_vec(),
                parts: 1,
            },
        );
        let term = case.load(DType::F32);
        let total = case.fold(vec![term], Combiner::simple(ScalarOp::Add, DType::F32))[0];
        let kept = (0..shape.len())
            .filter(|dim| !dims.contains(dim))
            .map(Affine::along)
            .collect();
        case.store(total, kept).per_row = true;
        (case, dims.iter().map(|&dim| shape[dim]).product::<i64>())
    };
    let (cases, lengths): (Vec<_>, Vec<_>) = [
        sum(&[2_000_003], &[0]),
        sum(&[100_000, 17], &[0]),
        sum(&[200_000, 2, 3], &[0, 2]),
    ]
    .into_iter()
    .unzip();
    let code = load(&cases, &CpuOptions::host());
    let tenth = Scalar::from_f64(DType::F32, 0.1);
    for (id, case, length) in izip!(0.., &cases, lengths) {
        let mut memory = case
            .kernel
            .operands
            .map(|_, layout| vec![tenth; layout.len as usize]);
        case.run(&code, id, &case.kernel.bounds(), &mut memory, true);
        let error = memory.stored[0][0].to_f64() / (tenth.to_f64() * length as f64) - 1.0;
        assert!(
            error.abs() < 5e-7,
            "{:?} is off by {error:e}",
            case.kernel.shape
        );
    }
}

#[test]
fn an_unknown_processor_is_an_error() {
    for name in ["pentium9", "", "a\"b"] {
        let error = CpuOptions::named(name).unwrap_err();
        assert_eq!(
            error.message(),
            format!("`{name}` is not a 64-bit processor that LLVM knows")
        );
    }
}
