//! What the graph passes do to FFTs: make them cheap to lay out, and spread them over a mesh.

mod factor;
mod route;
mod split;
mod transposed;

use std::ops::Range;

use irc_ir::op::{Call, LaneAxis};
use irc_ir::routine::{Fft, Routine};
use irc_ir::{Builder, Op, Result, Value};

pub(crate) use self::factor::factor_ffts;
pub(crate) use self::route::Route;
pub(crate) use self::split::split_ffts;
pub(crate) use self::transposed::of_transposed;

/// A call of an FFT. Its dimensions are those of its operands, and so count the lanes'.
#[derive(Clone)]
pub(crate) struct FftCall {
    fft: Fft,
    lanes: Vec<LaneAxis>,
}

impl FftCall {
    pub fn of(op: &Op) -> Option<Self> {
        let Op::Call(Call {
            routine: Routine::Fft(Fft { kind, dims }),
            lanes,
            ..
        }) = op
        else {
            return None;
        };
        let dims = dims.iter().map(|dim| dim + lanes.len()).collect();
        Some(Self {
            fft: Fft { kind: *kind, dims },
            lanes: lanes.clone(),
        })
    }

    /// Another transform in the same lanes.
    fn with(&self, fft: Fft) -> Self {
        let lanes = self.lanes.clone();
        Self { fft, lanes }
    }

    fn stage(&self, positions: Range<usize>) -> Self {
        self.with(self.fft.stage(positions))
    }

    fn apply(&self, b: &Builder, planes: &[Value]) -> Result<Vec<Value>> {
        let Self { mut fft, lanes } = self.clone();
        fft.dims.iter_mut().for_each(|dim| *dim -= lanes.len());
        let call = Call {
            lanes,
            ..Call::new(Routine::Fft(fft))
        };
        b.node(Op::Call(call), planes)
    }
}
