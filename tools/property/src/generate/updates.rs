//! Loops that update a table from itself at run-time indices: rings of time levels, recurrences,
//! swaps and small scatters, read through views and kept under conditions.

use irc_ir::{ArrayType, DType, Shape};
use itertools::{Itertools, chain};
use serde_json::json;

use super::nested::merge;
use super::stencil::slab;
use super::{Generator, Var, types};

impl Generator {
    /// Such a loop on new tables, perhaps under a transform.
    pub(super) fn table_updates(&mut self) -> Var {
        let ndim = self.pick(&[1, 2, 2, 3, 3]);
        let longest = [60, 24, 11][ndim - 1];
        let shape: Shape = (0..ndim).map(|_| self.rng.i64(2..longest)).collect();
        let ty = ArrayType::new(self.number_dtype(), &shape);
        let table = self.input(&ty);
        match self.rng.u8(..100) {
            0..15 if ty.dtype.is_inexact() => self.derivative(&table, &update_loop),
            15..35 if ndim > 1 => self.vmap(&table, 0, &update_loop),
            _ => update_loop(self, &table),
        }
    }

    /// A loop that reads a window of a window of a table, and adds it to a few elements of a sum.
    pub(super) fn sparse_sums(&mut self) -> Var {
        let shape = [
            self.rng.i64(2..5),
            self.rng.i64(18..40),
            self.rng.i64(1..12),
        ];
        let ty = ArrayType::new(self.number_dtype(), &shape);
        let table = self.input(&ty);
        let zeros = self.constant(ty.dtype, &shape, 0);
        let start = if self.chance(75) { &zeros } else { &table };
        let level = [1, shape[1] - self.rng.i64(0..3), shape[2]];
        let row = [1, self.rng.i64(1..3), shape[2]];
        let count = self.rng.i64(2..7);
        let sums = self.repeat(count, std::slice::from_ref(start), |g, number, state| {
            let [levels, rows] =
                [(0, &level), (1, &row)].map(|(dim, sizes)| Rows { number, dim, sizes });
            let mut sum = state[0].clone();
            for _ in 0..g.rng.usize(1..3) {
                let source = g.pick(&[&table, &sum]).clone();
                let level = levels.read(g, &source);
                let row = rows.read(g, &level);
                let starts = rows.starts(g, &zeros);
                let args = chain([&zeros, &row], &starts).collect_vec();
                let term = g.map("dynamic_update_slice", &args);
                sum = g.map("add", &[&sum, &term]);
            }
            vec![sum]
        });
        sums[0].clone()
    }
}

/// Two tables, and what is read of them before and after each step's updates.
fn update_loop(g: &mut Generator, first: &Var) -> Var {
    let dim = g.rng.usize(..first.ty.ndim());
    let mut sizes = first.ty.shape.clone();
    sizes[dim] = g.pick(&[1, 1, 1, 2]);
    for size in sizes.iter_mut().filter(|size| **size > 2) {
        *size -= g.pick(&[0, 0, 0, 1, 2]);
    }
    let seen = g.value(&first.ty.with_shape(&sizes));
    let state = [first.clone(), g.value(&first.ty), seen];
    let count = g.rng.i64(2..7);
    let results = g.repeat(count, &state, |g, number, state| {
        let rows = Rows {
            number,
            dim,
            sizes: &sizes,
        };
        let old = &state[..2];
        let mut tables = old.to_vec();
        for _ in 0..g.rng.usize(1..4) {
            let k = g.rng.usize(..2);
            let sources = [tables[k].clone(), g.pick(old)];
            tables[k] = rows.maybe_update(g, &sources);
        }
        let [before, after] = [old, &tables].map(|tables| {
            let table = g.pick(tables);
            rows.read(g, &table)
        });
        let change = g.map("sub", &[&after, &before]);
        tables.push(g.map("add", &[&state[2], &change]));
        tables
    });
    let seen = g.coerce(&results[2], &first.ty);
    merge(g, &[&results[..2], &[seen]].concat())
}

/// The windows that one step reads and writes, which move along `dim`.
struct Rows<'a> {
    number: &'a Var,
    dim: usize,
    sizes: &'a [i64],
}

impl Rows<'_> {
    /// An index near the step's number, which may be out of range.
    fn index(&self, g: &mut Generator, extent: i64) -> Var {
        let by = g.pick(&[0, 0, 1, -1]);
        let by = g.index(by);
        let near = g.map("add", &[self.number, &by]);
        let period = g.index(extent);
        match g.rng.u8(..10) {
            0..2 => {
                let any = g.indices(&[], extent);
                g.cast(&any, DType::I64)
            }
            2..5 => g.map("rem", &[&near, &period]),
            _ => near,
        }
    }

    fn starts(&self, g: &mut Generator, table: &Var) -> Vec<Var> {
        let start = |(dim, &extent): (usize, &i64)| {
            if dim == self.dim {
                return self.index(g, extent);
            }
            if g.chance(10) {
                return self.index(g, extent);
            }
            let fixed = g.rng.i64(0..2);
            g.index(fixed)
        };
        table.ty.shape.iter().enumerate().map(start).collect()
    }

    /// A window of the table, or of an array that is made from it.
    fn read(&self, g: &mut Generator, table: &Var) -> Var {
        let axis = g.rng.usize(..table.ty.ndim());
        let (extent, size) = (table.ty.shape[axis], self.sizes[axis]);
        let viewed = match g.rng.u8(..11) {
            0 | 1 => g.op("reverse", &[table], json!({"axes": [axis]})),
            2 | 3 => g.op("roll", &[table], json!({"shift": 1, "axis": axis})),
            4 if extent > size => slab(g, table, axis, 1, extent - 1),
            5 if extent >= 2 * size => {
                let mut step = vec![1; table.ty.ndim()];
                step[axis] = 2;
                let start = vec![0; step.len()];
                let bounds = json!({"start": start, "stop": table.ty.shape, "step": step});
                g.op("slice", &[table], bounds)
            }
            6 => {
                let mut widths = vec![[0, 0]; table.ty.ndim()];
                widths[axis] = [1, 2];
                let mode = g.pick(&["constant", "edge", "wrap"]);
                g.op("pad", &[table], json!({"widths": widths, "mode": mode}))
            }
            7 => {
                let other = g.operand(&table.ty);
                let rolled = g.op("roll", &[table], json!({"shift": -1, "axis": axis}));
                g.map("mul", &[&rolled, &other])
            }
            8 => {
                let turned = table.ty.shape.iter().rev().copied().collect_vec();
                let reshaped = g.reshape(table, &turned);
                g.op(
                    "transpose",
                    &[&reshaped],
                    json!({"axes": (0..turned.len()).rev().collect_vec()}),
                )
            }
            _ => table.clone(),
        };
        let starts = self.starts(g, &viewed);
        let args = chain([&viewed], &starts).collect_vec();
        g.op("dynamic_slice", &args, json!({"sizes": self.sizes}))
    }

    /// The first of the `sources`, with elements that are made from both.
    fn update(&self, g: &mut Generator, sources: &[Var]) -> Var {
        let table = &sources[0];
        if g.chance(20) {
            let [from, to] = [(); 2].map(|()| g.indices(&[2], table.ty.shape[self.dim]));
            let axis = json!({"axis": self.dim});
            let taken = g.op("take", &[table, &from], axis.clone());
            return g.op("scatter_add", &[table, &to, &taken], axis);
        }
        let [own, other] = [table, &sources[1]].map(|source| self.read(g, source));
        let row = g.map("sub", &[&own, &other]);
        if g.chance(20) {
            let start = vec![0; self.sizes.len()];
            return g.op("update_slice", &[table, &row], json!({"start": start}));
        }
        let starts = self.starts(g, table);
        let args = chain([table, &row], &starts).collect_vec();
        g.map("dynamic_update_slice", &args)
    }

    /// The same, perhaps only at some steps.
    fn maybe_update(&self, g: &mut Generator, sources: &[Var]) -> Var {
        let index = self.index(g, 3);
        let bound = g.index(1);
        let condition = g.map("gt", &[&index, &bound]);
        match g.rng.u8(..10) {
            0..2 => {
                let mut choices = [self.update(g, sources), sources[0].clone()];
                g.rng.shuffle(&mut choices);
                g.map("select", &[&condition, &choices[0], &choices[1]])
            }
            2 => {
                let params = types(sources);
                let (then, results) = g.body(g.setting, &params, |g, it| vec![self.update(g, it)]);
                let (otherwise, _) = g.body(g.setting, &params, |_, it| vec![it[0].clone()]);
                let args = chain([&condition], sources).collect_vec();
                let bodies = json!({"then": then, "else": otherwise});
                g.emit("if", &args, bodies, &results).remove(0)
            }
            _ => self.update(g, sources),
        }
    }
}
