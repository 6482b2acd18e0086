//! Fields with a short last dimension, and windows that slide.

use irc_ir::{ArrayType, DType};
use itertools::Itertools;
use serde_json::json;

use super::{Generator, MAX_DEPTH, Var};

impl Generator {
    /// A few ops on many short rows, of which one uses a fold of each row beside its elements.
    pub(super) fn short_rows(&mut self) -> Var {
        let mut shape = self.pick(&[&[700][..], &[9, 70], &[331, 2]]).to_vec();
        let longest = self.pick(&[14, 14, 40]);
        shape.push(self.rng.i64(2..longest));
        let ty = ArrayType::new(self.number_dtype(), &shape);
        self.largest = ty.len();
        self.setting.depth = MAX_DEPTH;
        let x = self.input(&ty);
        let op = self.pick(&["sum", "reduce_max", "mean"]);
        let fold = json!({"axes": [shape.len() - 1], "keepdims": true});
        let shift = json!({"shift": self.rng.i64(-2..3), "axis": self.rng.usize(..shape.len())});
        let mixed = self.try_op(op, &[&x], fold).and_then(|folded| {
            let rolled = self.try_op("roll", &[&x], shift)?;
            self.try_op("sub", &[&rolled, &folded], json!({}))
        });
        self.chain(&mixed.unwrap_or(x), 2)
    }

    /// A `correlate` of hundreds of taps, on either side of the most that are written out.
    pub(super) fn long_filter(&mut self) -> Var {
        let taps = match self.chance(50) {
            true => vec![self.rng.i64(250..420)],
            false => vec![self.rng.i64(16..22), self.rng.i64(16..22)],
        };
        let most_places = if taps.len() == 1 { 120 } else { 12 };
        let extent = |taps: &i64| taps + self.rng.i64(0..most_places);
        let shape = taps.iter().map(extent).collect_vec();
        let dtype = self.number_dtype();
        let [x, window] = [shape, taps].map(|shape| self.input(&ArrayType::new(dtype, &shape)));
        self.op("correlate", &[&x, &window], json!({}))
    }

    /// A convolution over channels, as one product of all its taps' channels side by side.
    pub(super) fn convolution(&mut self) -> Var {
        let [rows, places, taps] = [4..20, 8..40, 2..4].map(|range| self.rng.i64(range));
        let [channels, filters] = [(); 2].map(|()| self.rng.i64(3..17));
        let dtype = self.pick(&[DType::F32, DType::F64]);
        let x = self.input(&ArrayType::new(dtype, &[rows, places + taps - 1, channels]));
        let weights = self.input(&ArrayType::new(dtype, &[taps * channels, filters]));
        let shifted = |tap: i64| {
            let bounds = json!({"start": [0, tap], "stop": [rows, tap + places]});
            self.op("slice", &[&x], bounds)
        };
        let shifted = (0..taps).map(shifted).collect_vec();
        let joined = self.op("concat", &shifted.iter().collect_vec(), json!({"axis": 2}));
        self.op(
            "einsum",
            &[&joined, &weights],
            json!({"spec": "rpc,cf->rpf"}),
        )
    }

    /// The sums of `x[i + k]` over `k`, as in a long filter.
    pub(super) fn sliding_sums(&mut self) -> Var {
        let places = self.rng.i64(30..200);
        let taps = self.rng.i64(10..20);
        let ty = ArrayType::new(self.number_dtype(), &[places + taps - 1]);
        let x = self.input(&ty);
        let iota =
            |axis| json!({"dtype": DType::I64.name(), "shape": [places, taps], "axis": axis});
        let place = self.op("iota", &[], iota(0));
        let tap = self.op("iota", &[], iota(1));
        let indices = self.map("add", &[&place, &tap]);
        let windows = self.op("take", &[&x, &indices], json!({"axis": 0}));
        self.op("sum", &[&windows], json!({"axes": [1]}))
    }
}
