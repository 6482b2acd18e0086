//! Loaded native code, and calls into it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use irc_ir::schedule::strand::{EntryPoint, StrandId};
use irc_ir::schedule::{Kernel, KernelId, Schedule};
use irc_ir::{IndexBox, Interval, Result};
use smallvec::SmallVec;

use super::cost::{footprint, weigh};
use crate::CpuCode;
use crate::backend::Kernels;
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
