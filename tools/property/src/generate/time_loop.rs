//! Time loops as solvers write them: several fields, apart, stacked or staggered, with receivers
//! and diagnostics. These are what deep halos and time tiling apply to.

use irc_ir::{ArrayType, Shape};
use itertools::{Itertools, chain, izip};
use serde_json::json;

use super::movement::PAD_MODES;
use super::nested::merge;
use super::stencil::{TimeStep, slab};
use super::{Generator, Var};

/// What a step records of a field.
enum Probe {
    /// Every so many cells of a point, line or face.
    Receivers {
        start: Shape,
        span: Shape,
        stride: i64,
    },
    Total(&'static str),
}

impl Generator {
    /// A time loop on a new grid, perhaps under a transform or another loop.
    pub(super) fn simulation(&mut self) -> Var {
        let ndim = self.pick(&[1, 2, 2, 2, 3, 3]);
        let longest = [200, 70, 22][ndim - 1];
        let most = self.pick(&[300, 800, 2500]);
        let mut extent = || {
            let range = if self.chance(25) { 1..7 } else { 4..longest };
            self.rng.i64(range)
        };
        let shape = loop {
            let shape: Shape = (0..ndim).map(|_| extent()).collect();
            if shape.iter().product::<i64>() <= most {
                break shape;
            }
        };
        let ty = ArrayType::new(self.number_dtype(), &shape);
        let field = self.input(&ty);
        let content = |g: &mut Self, x: &Var| g.time_loop(x);
        let last = match self.rng.u8(..100) {
            0..14 if ty.dtype.is_inexact() && most < 1000 => self.derivative(&field, &content),
            14..20 if ndim > 1 => self.vmap(&field, 0, &content),
            20..25 if most < 1000 => self
                .repeat(2, &[field], |g, _, state| vec![g.time_loop(&state[0])])
                .remove(0),
            _ => self.time_loop(&field),
        };
        let count = self.pick(&[0, 0, 0, 1, 2]);
        self.chain(&last, count)
    }

    /// A loop on the grid of `first`, which holds numbers and is not empty. The result has its
    /// type.
    pub(super) fn time_loop(&mut self, first: &Var) -> Var {
        let ty = &first.ty;
        let irregular = self.chance(20);
        let is_stacked = self.chance(15);
        let count = self.rng.i64(2..=(8000 / ty.len()).clamp(5, 13));
        let edges = self.edges(ty.ndim());
        let mut fields = vec![first.clone()];
        for _ in 0..self.pick(&[0, 0, 1, 1, 2]) {
            fields.push(self.value(ty));
        }

        // The loop's state holds the fields, apart or stacked, then the fluxes, then the histories.
        let pack = |g: &mut Self, fields: Vec<Var>| {
            if is_stacked {
                vec![stack(g, &fields)]
            } else {
                fields
            }
        };
        let unpack = |g: &mut Self, packed: &[Var]| {
            if is_stacked {
                unstack(g, &packed[0])
            } else {
                packed.to_vec()
            }
        };
        let fields = pack(self, fields);
        let staggered = if self.chance(25) { 0..ty.ndim() } else { 0..0 };
        let fluxes = staggered.map(|dim| self.flux(ty, dim)).collect_vec();
        let probes = (0..self.pick(&[0, 0, 1, 1, 2]))
            .map(|_| Probe::new(self, &ty.shape))
            .collect_vec();
        let histories = probes
            .iter()
            .map(|probe| probe.history(self, ty, count))
            .collect_vec();
        let first_flux = fields.len();
        let first_history = first_flux + fluxes.len();
        let state = [fields, fluxes, histories].concat();

        let results = self.repeat(count, &state, |g, number, state| {
            let step = TimeStep {
                number,
                count,
                edges: &edges,
                irregular,
            };
            let mut fields = unpack(g, &state[..first_flux]);
            let fluxes = izip!(0.., &state[first_flux..first_history])
                .map(|(dim, flux)| step.stagger(g, &mut fields[0], flux, dim))
                .collect_vec();
            let (seen, next) = if fluxes.is_empty() || g.chance(40) {
                step.advance(g, &fields)
            } else {
                (fields.clone(), fields)
            };
            let record = |(probe, history): (&Probe, &Var)| {
                let field = g.pick(&seen);
                let sample = probe.sample(g, &field);
                step.record(g, history, &sample)
            };
            let histories = izip!(&probes, &state[first_history..])
                .map(record)
                .collect_vec();
            [pack(g, next), fluxes, histories].concat()
        });
        let fields = unpack(self, &results[..first_flux]);
        let last = merge(self, &fields);
        results[first_flux..].iter().fold(last, |last, other| {
            let other = self.coerce(other, ty);
            self.map("add", &[&last, &other])
        })
    }

    /// A mode of `pad` for each dimension, mostly the same one.
    fn edges(&mut self, ndim: usize) -> Vec<&'static str> {
        let boundary = |g: &mut Self| {
            if g.chance(25) {
                g.pick(&PAD_MODES[..5])
            } else {
                g.pick(&["wrap", "constant"])
            }
        };
        let mut edges = vec![boundary(self); ndim];
        for edge in &mut edges {
            if !self.chance(70) {
                *edge = boundary(self);
            }
        }
        edges
    }

    /// A field on the faces between cells along `dim`, with or without the two walls.
    fn flux(&mut self, cells: &ArrayType, dim: usize) -> Var {
        let mut faces = cells.clone();
        let without_walls = cells.shape[dim] > 1 && self.chance(50);
        faces.shape[dim] += if without_walls { -1 } else { 1 };
        self.value(&faces)
    }
}

impl Probe {
    fn new(g: &mut Generator, grid: &[i64]) -> Self {
        if g.chance(25) {
            return Self::Total(g.pick(&["sum", "sum", "reduce_max"]));
        }
        let (start, span) = g.part(grid);
        Self::Receivers {
            start,
            span,
            stride: g.pick(&[1, 1, 2, 3]),
        }
    }

    /// An array with a slot for each of `count` samples. It is often whole on every device.
    fn history(&self, g: &mut Generator, field: &ArrayType, count: i64) -> Var {
        let sample = match self {
            Self::Receivers { span, stride, .. } => {
                span.iter().map(|n| (n + stride - 1) / stride).collect()
            }
            Self::Total(_) => Vec::new(),
        };
        let history = g.value(&field.with_shape(&[vec![count], sample].concat()));
        if g.chance(40) {
            g.op("shard", &[&history], json!({"sharding": []}))
        } else {
            history
        }
    }

    fn sample(&self, g: &mut Generator, field: &Var) -> Var {
        match self {
            Self::Receivers {
                start,
                span,
                stride,
            } => {
                let stop = izip!(start, span).map(|(start, n)| start + n).collect_vec();
                let attributes =
                    json!({"start": start, "stop": stop, "step": vec![*stride; span.len()]});
                g.op("slice", &[field], attributes)
            }
            Self::Total(op) => g.map(op, &[field]),
        }
    }
}

impl TimeStep<'_> {
    /// Advances a flux by the differences of `cells` along `dim`, and then `cells` by those of the
    /// new flux.
    fn stagger(&self, g: &mut Generator, cells: &mut Var, flux: &Var, dim: usize) -> Var {
        let advance = |g: &mut Generator, base: &Var, source: &Var| {
            let n = base.ty.shape[dim];
            let mut widths = vec![0; base.ty.ndim()];
            widths[dim] = 1;
            let source = if source.ty.shape[dim] < n {
                self.pad(g, source, &widths, &widths)
            } else {
                source.clone()
            };
            let sides = [slab(g, &source, dim, 1, n), slab(g, &source, dim, 0, n)];
            self.blend(g, base, &sides)
        };
        let flux = advance(g, flux, cells);
        *cells = advance(g, cells, &flux);
        flux
    }

    /// Writes a sample into this step's slot of a history.
    fn record(&self, g: &mut Generator, history: &Var, sample: &Var) -> Var {
        if g.chance(20) {
            let args = [history, self.number, sample];
            return g.op("scatter_add", &args, json!({"axis": 0}));
        }
        let slot = g.reshape(sample, &[&[1], &sample.ty.shape[..]].concat());
        let zero = g.index(0);
        let args =
            chain([history, &slot, self.number], vec![&zero; sample.ty.ndim()]).collect_vec();
        g.map("dynamic_update_slice", &args)
    }
}

fn stack(g: &mut Generator, fields: &[Var]) -> Var {
    let slabs = fields
        .iter()
        .map(|field| g.reshape(field, &[&[1], &field.ty.shape[..]].concat()))
        .collect_vec();
    g.op("concat", &slabs.iter().collect_vec(), json!({"axis": 0}))
}

fn unstack(g: &mut Generator, stack: &Var) -> Vec<Var> {
    let field = |k| {
        let slab = slab(g, stack, 0, k, 1);
        g.reshape(&slab, &stack.ty.shape[1..])
    };
    (0..stack.ty.shape[0]).map(field).collect()
}
