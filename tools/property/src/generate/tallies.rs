//! Folds of more terms than other programs have: scatters that are cut into parts, and a loop's
//! diagnostics that are cut into time tiles.

use irc_ir::{ArrayType, DType};
use itertools::{Itertools, chain};
use serde_json::json;

use super::{Generator, Var};

impl Generator {
    /// A chain of scatters of many updates into a small array.
    pub(super) fn deposits(&mut self) -> Var {
        let layouts: [(&[i64], usize, &[i64]); 8] = [
            (&[9], 0, &[301]),
            (&[40, 3], 0, &[13, 9]),
            (&[4, 50], 1, &[77]),
            (&[7], 0, &[33_001]),
            (&[1500], 0, &[66_000]),
            (&[90], 0, &[181, 190]),
            (&[200, 3], 0, &[11_003]),
            (&[5, 40], 1, &[6601]),
        ];
        let (shape, dim, points) = self.pick(&layouts);
        let ty = ArrayType::new(self.number_dtype(), shape);
        let updates = ty.with_shape(&[&shape[..dim], points, &shape[dim + 1..]].concat());
        let mut array = self.value(&ty);
        for _ in 0..self.rng.usize(1..4) {
            let indices = self.indices(points, shape[dim]);
            let updates = self.input(&updates);
            let args = [&array, &indices, &updates];
            array = self.op("scatter_add", &args, json!({"axis": dim}));
        }
        array
    }

    /// The same onto a grid, with an index for each dimension, as particles deposit their charge.
    pub(super) fn particle_deposits(&mut self) -> Var {
        let shape = self.pick(&[&[9, 14][..], &[40, 33], &[5, 8, 6]]);
        let ty = ArrayType::new(self.number_dtype(), shape);
        let particles = [self.pick(&[301, 33_001])];
        let combine = match ty.dtype.is_complex() || self.precise {
            true => "add",
            false => self.pick(&["add", "add", "set", "min", "max"]),
        };
        let mut grid = self.value(&ty);
        for _ in 0..self.rng.usize(1..4) {
            let charges = self.input(&ty.with_shape(&particles));
            let cells = shape.iter().map(|&extent| self.indices(&particles, extent));
            let cells = cells.collect_vec();
            let args = chain([&grid, &charges], &cells).collect_vec();
            grid = self.op("scatter", &args, json!({"combine": combine}));
        }
        grid
    }

    /// A few steps of a stencil that tally a reduction of their field.
    pub(super) fn monitored_loop(&mut self) -> Var {
        let shapes: [&[i64]; 3] = [&[270, 490], &[36, 37, 100], &[300, 150, 3]];
        let shape = self.pick(&shapes);
        let dtype = self.pick(&[DType::F64, DType::I32]);
        let field = self.input(&ArrayType::new(dtype, shape));
        let tally = self.constant(dtype, &[], 0);
        let results = self.repeat(3, &[field, tally], |g, _, state| {
            let shift = json!({"shift": g.pick(&[-1, 1]), "axis": g.rng.usize(..shape.len())});
            let rolled = g.op("roll", &[&state[0]], shift);
            let next = g.map("sub", &[&rolled, &state[0]]);
            let seen = g.pick(&[&next, &state[0]]);
            let size = g.map("abs", &[seen]);
            let op = g.pick(&["sum", "reduce_max"]);
            let total = g.map(op, &[&size]);
            let tally = g.map("add", &[&state[1], &total]);
            vec![next, tally]
        });
        self.map("add", &[&results[0], &results[1]])
    }
}
