//! Loaded native code, and calls into it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use irc_ir::schedule::strand::{EntryPoint, StrandId};
use irc_ir::schedule::{
    Access, CACHE_LINE, Expr, ExprId, Kernel, KernelId, OpCost, OperandId, PerOperand, Schedule,
};
use irc_ir::{IndexBox, Interval, Result, ScalarOp};
use smallvec::SmallVec;

use crate::CpuCode;
use crate::backend::{Address, Addressing, Dispatch, Kernels};
use crate::image::{Entry, LoadedImage};

pub(super) type Words = SmallVec<[i64; 24]>;

static FUNCTIONS_LOADED: AtomicI64 = AtomicI64::new(0);

pub(super) struct LoadedCode {
    /// For each kernel, unless it runs only within strands.
    functions: Vec<Option<Arc<Function>>>,
    /// Each with the image that keeps it mapped.
    strands: Vec<(Entry, Arc<LoadedImage>)>,
}

/// A kernel with its code.
pub(super) struct Function {
    pub kernel: Kernel,
    /// No other function of this process has it, even after this one is dropped.
    pub serial: i64,
    /// About how many bytes of vector arithmetic a point takes: a core gets through some 200 a
    /// nanosecond.
    pub weight: i64,
    /// About how many bytes of its operands a point brings into the cache.
    pub footprint: usize,
    entry: Entry,
    /// Keeps the entry mapped.
    _image: Arc<LoadedImage>,
}

impl LoadedCode {
    pub fn load(code: &CpuCode, schedule: &Schedule) -> Result<Self> {
        let mut loaded = Self {
            functions: vec![None; schedule.kernels.len()],
            strands: Vec::new(),
        };
        let entry_points = schedule.entry_points();
        if entry_points.is_empty() {
            return Ok(loaded);
        }
        code.check_host()?;
        let image = Arc::new(code.image.load()?);
        for (position, entry_point) in entry_points.into_iter().enumerate() {
            let entry = image.entry(position)?;
            match entry_point {
                EntryPoint::Kernel(id) => {
                    let kernel = schedule.kernel(id);
                    loaded.functions[id.0] = Some(Arc::new(Function {
                        kernel: kernel.clone(),
                        serial: FUNCTIONS_LOADED.fetch_add(1, Ordering::Relaxed),
                        weight: weigh(kernel),
                        footprint: footprint(kernel),
                        entry,
                        _image: image.clone(),
                    }));
                }
                EntryPoint::Strand(_) => loaded.strands.push((entry, image.clone())),
            }
        }
        Ok(loaded)
    }

    /// The code that this backend has loaded.
    pub fn of(kernels: &Kernels) -> &Self {
        kernels.downcast_ref().expect("this backend loaded it")
    }

    pub fn function(&self, kernel: KernelId) -> &Arc<Function> {
        let function = self.functions[kernel.0].as_ref();
        function.expect("a kernel that is launched has an entry point")
    }

    /// It may be called only while `self` lives.
    pub fn strand(&self, strand: StrandId) -> Entry {
        self.strands[strand.0].0
    }
}

fn weigh(kernel: &Kernel) -> i64 {
    let is_boundary = |id: ExprId| matches!(kernel.expr(id), Expr::Within { .. });
    // A load is made only at the points within its guard.
    let by_share = |load: &Access, instructions: f64| {
        let share = load.guard.volume() as f64 / kernel.bounds().volume().max(1) as f64;
        instructions * share.min(1.0)
    };
    let instructions = |expr: &Expr| match expr {
        Expr::Constant(_) | Expr::Step | Expr::Within { .. } => 0.0,
        // Most points run code from which these are folded away.
        Expr::Apply(ScalarOp::Select, args) if is_boundary(args[0]) => 0.0,
        Expr::Apply(op, _) => f64::from(OpCost::of(*op).time),
        Expr::Load(load) if !load.shifts.is_empty() => by_share(load, 16.0),
        Expr::Load(load) => by_share(load, 2.0),
        Expr::Index(_) | Expr::Neighbour { .. } | Expr::Folded { .. } => 1.0,
    };
    let exprs: f64 = (kernel.exprs.iter())
        .map(|(expr, dtype)| instructions(expr) * dtype.size() as f64)
        .sum();
    let stores = kernel
        .stores
        .iter()
        .map(|store| 4 * kernel.dtype(store.value).size() as i64);
    let steps = kernel.recurrence_ops().map(|op| {
        let size = kernel.dtype(kernel.folds[0].initial[0]).size() as i64;
        i64::from(OpCost::of(op).time) * size
    });
    exprs.round() as i64 + steps.chain(stores).sum::<i64>()
}

/// A strided access also fetches the elements between its own.
fn footprint(kernel: &Kernel) -> usize {
    let of_operand = |operand: OperandId| {
        let accesses = kernel.accesses().filter(|it| it.operand == operand);
        let steps = accesses.filter_map(|access| Some(access.map.last()?.scale.unsigned_abs()));
        let step = steps.max().unwrap_or(1).max(1) as usize;
        CACHE_LINE.min(step.saturating_mul(kernel.operands[operand].dtype.size()))
    };
    kernel.operands.ids().map(of_operand).sum()
}

impl Function {
    pub fn call(&self, words: &[i64]) {
        // SAFETY: the words are those of a `Dispatch`, whose accesses the executor checked against
        // live buffers, with the same box or a part of it. Calls that run at once touch no common
        // element, unless both only read it.
        unsafe { (self.entry)(words.as_ptr()) }
    }

    pub fn region(&self, words: &[i64]) -> IndexBox {
        words[..self.kernel.step_word()]
            .chunks_exact(2)
            .map(|ends| Interval::new(ends[0], ends[1]))
            .collect()
    }

    pub fn points(&self, words: &[i64]) -> i64 {
        words[..self.kernel.step_word()]
            .chunks_exact(2)
            .map(|ends| ends[1] - ends[0])
            .product()
    }

    pub fn work(&self, words: &[i64]) -> i64 {
        self.points(words).saturating_mul(self.weight)
    }
}

/// Restricts a call to `range` along `dim`.
pub(super) fn narrow(words: &mut [i64], dim: usize, range: Interval) {
    words[2 * dim..][..2].copy_from_slice(&[range.lo, range.hi]);
}

/// A call that is kept for later.
#[derive(Clone)]
pub(super) struct Job {
    pub function: Arc<Function>,
    pub words: Words,
    pub addressing: Arc<PerOperand<Addressing>>,
    /// The values of the kernel's run-time indices, if they are known and the same at all its
    /// points.
    pub shifts: Vec<(ExprId, i64)>,
}

impl Job {
    pub fn new(function: &Arc<Function>, dispatch: Dispatch) -> Self {
        Self {
            function: function.clone(),
            words: dispatch.words.into(),
            addressing: dispatch.addressing.clone(),
            shifts: Vec::new(),
        }
    }

    pub fn region(&self) -> IndexBox {
        self.function.region(&self.words)
    }

    /// Where the operand's buffer starts.
    pub fn buffer(&self, operand: OperandId) -> Address {
        Address(self.words[self.function.kernel.address_word(operand)] as u64)
            .offset(-self.addressing[operand].offset)
    }

    /// The indices that the device holds, along a dimension that the kernel indexes at run time.
    pub fn bounds(&self, operand: OperandId, dim: usize) -> Interval {
        let word = self.function.kernel.bounds_word(operand, dim);
        Interval::new(self.words[word], self.words[word + 1])
    }

    /// A job whose points are independent, cut along its first dimension into at most `count` that
    /// are worth a call.
    pub fn slabs(&self, count: i64) -> impl Iterator<Item = Job> {
        let outer = self.region().first().copied();
        let count = count.min(outer.map_or(1, |range| range.len() / 8)).max(1);
        (0..count).map(move |index| {
            let mut slab = self.clone();
            outer
                .into_iter()
                .for_each(|range| narrow(&mut slab.words, 0, range.piece(index, count)));
            slab
        })
    }
}
