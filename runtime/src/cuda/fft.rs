//! FFTs by cuFFT, one dimension at a time.
//!
//! The copy kernel packs the lines for it and unpacks them. So cuFFT sees one layout whatever the
//! dimension and the mesh, and has no cause to choose other arithmetic.

use std::sync::Arc;

use irc_ir::routine::{Fft, FftKind};
use irc_ir::schedule::Layout;
use irc_ir::{DType, Result, Shape};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Grid;
use super::ffi::{Context, CufftLibrary, FftPlan, Function, Launch, Lines, Module, Stream};
use crate::backend::{Address, Backend, BoxCopy, DeviceId, NativeCall, Shard, Strided};
use crate::memory::{Buffer, Pool};

/// A GPU that meets ever new shapes starts afresh after this many plans.
const MOST_PLANS: usize = 64;

/// A template, since an executable has no code for what only a routine needs.
const SCALE_KERNEL: &str = include_str!("scale.ptx");
const SCALE_THREADS: u32 = 256;

/// What a GPU keeps between FFTs.
pub(super) struct Ffts {
    library: &'static CufftLibrary,
    plans: FxHashMap<Lines, FftPlan>,
    /// For `f32`, and for `f64`.
    scalers: [Function; 2],
}

/// A backend whose GPUs have [`Ffts`].
pub(super) trait WithFfts: Backend {
    /// The device's earlier work is on the stream.
    fn ffts(&mut self, device: DeviceId) -> Result<(&mut Ffts, &Stream)>;
}

impl Ffts {
    pub fn new(library: &'static CufftLibrary, context: &Arc<Context>) -> Result<Self> {
        let scaler = |real: &str, narrowing: &str| {
            let ptx = SCALE_KERNEL.replace("REAL", real);
            Module::load(context, &ptx.replace("NARROW", narrowing))?.function("scale")
        };
        Ok(Self {
            library,
            plans: FxHashMap::default(),
            scalers: [scaler("f32", "cvt.rn.f32.f64")?, scaler("f64", "mov.f64")?],
        })
    }

    fn plan(&mut self, stream: &Stream, lines: Lines) -> Result<&FftPlan> {
        if !self.plans.contains_key(&lines) {
            if self.plans.len() >= MOST_PLANS {
                self.plans.clear();
            }
            let plan = FftPlan::new(self.library, stream, lines)?;
            self.plans.insert(lines, plan);
        }
        Ok(&self.plans[&lines])
    }

    /// Transforms packed lines, and does what cuFFT leaves undone.
    fn transform(&mut self, stream: &Stream, lines: Lines, buffers: [Address; 3]) -> Result<()> {
        let [from, to, work] = buffers;
        let length = lines.kind.length(lines.extent);
        if let FftKind::RealInverse { .. } = lines.kind {
            self.make_hermitian(stream, lines, from)?;
        }
        self.plan(stream, lines)?.run(from, to, work)?;
        if lines.kind == FftKind::RealForward {
            self.make_hermitian(stream, lines, to)?;
        }
        if lines.kind.is_inverse() {
            let count = lines.count * length * lines.kind.planes().1 as i64;
            self.scale(stream, lines.dtype, to, [count, 1], 1.0 / length as f64)?;
        }
        Ok(())
    }

    /// Clears the imaginary parts that no real line's spectrum has. What cuFFT makes of them is
    /// undefined.
    fn make_hermitian(&self, stream: &Stream, lines: Lines, spectra: Address) -> Result<()> {
        let length = lines.kind.length(lines.extent);
        let stride = 2 * (length / 2 + 1);
        let nyquist = (length % 2 == 0).then_some(length / 2);
        for frequency in [0].into_iter().chain(nyquist) {
            let first = spectra.offset((2 * frequency + 1) * lines.dtype.size() as i64);
            self.scale(stream, lines.dtype, first, [lines.count, stride], 0.0)?;
        }
        Ok(())
    }

    fn scale(
        &self,
        stream: &Stream,
        dtype: DType,
        start: Address,
        [count, stride]: [i64; 2],
        factor: f64,
    ) -> Result<()> {
        let stride_bytes = stride * dtype.size() as i64;
        let blocks = (count as u64).div_ceil(SCALE_THREADS.into());
        stream.launch(Launch {
            function: &self.scalers[usize::from(dtype == DType::F64)],
            grid: Grid {
                blocks: [blocks as u32, 1],
                threads: SCALE_THREADS,
            },
            words: &[start.0 as i64, count, stride_bytes, factor.to_bits() as i64],
            param_words: 1,
        })
    }
}

/// One call on one device.
pub(super) struct Transform<'a, B> {
    pub backend: &'a mut B,
    pub device: DeviceId,
    pub pool: &'a Arc<Pool>,
}

impl<B: WithFfts> Transform<'_, B> {
    /// The lines stay packed between the steps, which only pack them anew.
    pub fn run(&mut self, fft: &Fft, call: &NativeCall) -> Result<()> {
        let mut planes = call.args.clone();
        let mut _held = None;
        for (dim, kind) in fft.steps() {
            let transformed = self.step(&planes, call.lanes + dim, kind)?;
            planes = transformed.planes;
            _held = Some(transformed.buffer);
        }
        self.copy(&planes, &call.results)
    }

    fn step(&mut self, planes: &[Shard], dim: usize, kind: FftKind) -> Result<Packed> {
        let Shard { dtype, shape, .. } = &planes[0];
        let lines = Lines {
            dtype: *dtype,
            kind,
            extent: shape[dim],
            count: shape.iter().product::<i64>() / shape[dim],
        };
        let before = self.packed(*dtype, shape.clone(), dim, planes.len())?;
        self.copy(planes, &before.planes)?;

        let mut shape = shape.clone();
        shape[dim] = kind.extent_after(lines.extent);
        let after = match kind == kind.complex() {
            true => None,
            false => Some(self.packed(*dtype, shape, dim, kind.planes().1)?),
        };
        let (ffts, stream) = self.backend.ffts(self.device)?;
        let work_bytes = ffts.plan(stream, lines)?.work_bytes;
        let work = self.pool.take(work_bytes, self.backend)?;

        let result = after.as_ref().unwrap_or(&before);
        let buffers = [&before.buffer, &result.buffer, &work].map(Buffer::address);
        let (ffts, stream) = self.backend.ffts(self.device)?;
        ffts.transform(stream, lines, buffers)?;
        Ok(after.unwrap_or(before))
    }

    /// Room for an array of `parts` planes, with its lines along `dim` packed.
    fn packed(&mut self, dtype: DType, shape: Shape, dim: usize, parts: usize) -> Result<Packed> {
        let mut extents = shape.clone();
        let line = extents.remove(dim);
        extents.extend([line, parts as i64]);
        let layout = Layout::dense(dtype, &extents);
        let buffer = self.pool.take(layout.bytes(), self.backend)?;

        let mut strides = Shape::from_slice(&layout.strides[..shape.len() - 1]);
        strides.insert(dim, parts as i64);
        let plane = |part: usize| Shard {
            dtype,
            start: buffer.address().offset((part * dtype.size()) as i64),
            shape: shape.clone(),
            strides: strides.clone(),
        };
        let planes = (0..parts).map(plane).collect();
        Ok(Packed { buffer, planes })
    }

    fn copy(&mut self, from: &[Shard], to: &[Shard]) -> Result<()> {
        let side = |shard: &Shard| Strided {
            start: shard.start,
            strides: shard.strides.clone(),
        };
        let copy = |(from, to): (&Shard, &Shard)| BoxCopy {
            from: side(from),
            to: side(to),
            shape: from.shape.clone(),
            element_size: from.dtype.size(),
        };
        let copies = from.iter().zip_eq(to).map(copy).collect_vec();
        self.backend.copy(self.device, &copies)
    }
}

struct Packed {
    buffer: Buffer,
    planes: Vec<Shard>,
}
