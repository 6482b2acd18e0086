//! Where a graph has complex numbers, and what `split-complex` leaves to tell of them.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::op::{Call, Reduce, Scan, Scatter};
use crate::routine::Routine;
use crate::{ArrayType, Combiner, Graph, HostArray, Node, Op, ScalarOp, Term};

/// Which arguments and results of a program or a callback are complex to the user, though the graph
/// has real arrays for them. There is a flag for each that the user sees, or none at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ComplexPorts {
    pub inputs: Vec<bool>,
    pub outputs: Vec<bool>,
}

impl ComplexPorts {
    pub fn of(inputs: &[ArrayType], outputs: &[ArrayType]) -> Self {
        let flags = |types: &[ArrayType]| types.iter().map(|ty| ty.dtype.is_complex()).collect();
        Self {
            inputs: flags(inputs),
            outputs: flags(outputs),
        }
    }
}

impl Graph {
    pub fn has_complex(&self) -> bool {
        self.nodes().any(|(_, node)| node.has_complex())
    }
}

impl Node {
    /// Whether it gives a complex number, or makes one on the way.
    pub fn has_complex(&self) -> bool {
        let is_inside = match &self.op {
            Op::Reduce(Reduce { combiner, .. })
            | Op::Scan(Scan { combiner, .. })
            | Op::Scatter(Scatter {
                combiner: Some(combiner),
                ..
            }) => combiner.makes_complex(),
            Op::Call(Call {
                routine: Routine::Callback(callback),
                ..
            }) => callback
                .derivative
                .as_deref()
                .is_some_and(Graph::has_complex),
            op => op.bodies().into_iter().any(Graph::has_complex),
        };
        is_inside || self.types.iter().any(|ty| ty.dtype.is_complex())
    }
}

impl Combiner {
    fn makes_complex(&self) -> bool {
        self.terms.iter().any(|term| match term {
            Term::Constant(value) => value.dtype().is_complex(),
            Term::Apply(ScalarOp::Cast(to), _) => to.is_complex(),
            Term::Apply(op, _) => *op == ScalarOp::Complex,
            Term::Left(_) | Term::Right(_) => false,
        })
    }
}

impl HostArray {
    /// The real and the imaginary part of a complex array.
    pub fn parts(&self) -> [Self; 2] {
        let ty = self.ty().with_dtype(self.ty().dtype.real());
        [0, 1].map(|first| {
            let numbers = self.bytes().chunks_exact(ty.dtype.size());
            let mut bytes = Vec::with_capacity(ty.bytes() as usize);
            for number in numbers.skip(first).step_by(2) {
                bytes.extend_from_slice(number);
            }
            Self::from_bytes(ty.clone(), bytes)
        })
    }

    /// # Panics
    /// Unless the parts have one type, of `f32` or `f64`.
    pub fn from_parts(re: &Self, im: &Self) -> Self {
        assert_eq!(re.ty(), im.ty());
        let dtype = re.ty().dtype;
        let ty = re.ty().with_dtype(dtype.complex().expect("f32 or f64"));
        let [re, im] = [re, im].map(|part| part.bytes().chunks_exact(dtype.size()));
        let mut bytes = Vec::with_capacity(ty.bytes() as usize);
        for number in re.interleave(im) {
            bytes.extend_from_slice(number);
        }
        Self::from_bytes(ty, bytes)
    }
}
