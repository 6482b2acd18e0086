//! Dense linear algebra on the last dimensions of arrays. All those before are a batch.
//!
//! An operand is one array of a call or, if it is complex, two: its real and imaginary *planes*.
//! The reference value and a CPU run the same code, that of `irc-linalg`, whose results depend on
//! each problem alone. So they have the same bits everywhere.

mod derivative;
mod operands;
mod planar;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use irc_linalg::{Batch, Element, Operand, Plane};
use itertools::{Itertools, chain, izip};
use serde::{Deserialize, Serialize};

use self::operands::{Kind, Part};
use self::planar::Planar;
use super::{Block, Closure, Dimension, Rules, Signature, Transpose};
use crate::schedule::Target;
use crate::{ArrayType, Builder, DType, Graph, HostArray, Result, Value, ensure};

/// A problem, with the element type that it is posed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Linalg {
    pub problem: Problem,
    pub is_complex: bool,
}

/// The function of `irc-linalg` that has the same name says what each takes and gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Problem {
    Cholesky,
    Lu,
    /// It first takes the matrix that was factored, which only its derivative looks at. That is
    /// then one more solve, rather than the derivative of the factors.
    LuSolve {
        adjoint: bool,
    },
    TriangularSolve(Triangle),
    TridiagonalSolve {
        adjoint: bool,
    },
    Qr,
    Householder,
    PivotedHouseholder,
    Reflect {
        left: bool,
        adjoint: bool,
    },
    Hessenberg,
    Tridiagonalize,
    Eigh,
    Svd(Vectors),
}

/// As [`irc_linalg::Triangle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Triangle {
    pub left: bool,
    pub lower: bool,
    pub transpose: bool,
    pub conjugate: bool,
    pub unit: bool,
}

impl Triangle {
    /// `l x = b`.
    pub const LOWER: Self = Self {
        left: true,
        lower: true,
        transpose: false,
        conjugate: false,
        unit: false,
    };

    /// The same system, with the adjoint of its matrix.
    pub fn adjoint(self) -> Self {
        Self {
            transpose: !self.transpose,
            conjugate: !self.conjugate,
            ..self
        }
    }
}

/// Which singular vectors are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Vectors {
    None,
    /// One pair for each singular value.
    Thin,
    Full,
}

impl Builder {
    /// The results of a problem, for operands that are real or complex. Halves go through `f32`.
    pub fn linalg(&self, problem: Problem, args: &[Value]) -> Result<Vec<Value>> {
        let types = self.types(args);
        let declared = problem.result_types(&types)?;
        let split = |&arg: &Value| {
            let wide = self.ty(arg).dtype.accumulator();
            Planar::split(self, self.cast(arg, wide)?)
        };
        let args: Vec<_> = args.iter().map(split).try_collect()?;
        let results = planar::call(problem, &args)?;
        let joined = izip!(results, declared).map(|(x, ty)| self.cast(x.join()?, ty.dtype));
        joined.collect()
    }
}

impl Linalg {
    /// Solves some `items` of a batch of `ndim` dimensions. The `planes` are those of the
    /// arguments, then of the results.
    pub fn solve(&self, ndim: usize, items: Range<usize>, planes: Vec<Plane>) {
        let (args, results) = self.problem.parts();
        let operands = self.group(chain(args, results), planes);
        let mut batch = Batch {
            ndim,
            items,
            operands: operands.map(|(re, im)| Operand { re, im }).collect(),
        };
        match self.problem {
            Problem::Cholesky => irc_linalg::cholesky(&batch),
            Problem::Lu => irc_linalg::lu(&batch),
            Problem::LuSolve { adjoint } => {
                batch.operands.remove(0);
                irc_linalg::lu_solve(&batch, adjoint);
            }
            Problem::TriangularSolve(triangle) => {
                let triangle = irc_linalg::Triangle {
                    left: triangle.left,
                    lower: triangle.lower,
                    transpose: triangle.transpose,
                    conjugate: triangle.conjugate,
                    unit: triangle.unit,
                };
                irc_linalg::triangular_solve(&batch, triangle);
            }
            Problem::TridiagonalSolve { adjoint } => irc_linalg::tridiagonal_solve(&batch, adjoint),
            Problem::Qr => irc_linalg::qr(&batch),
            Problem::Householder => irc_linalg::householder(&batch),
            Problem::PivotedHouseholder => irc_linalg::pivoted_householder(&batch),
            Problem::Reflect { left, adjoint } => irc_linalg::reflect(&batch, left, adjoint),
            Problem::Hessenberg => irc_linalg::hessenberg(&batch),
            Problem::Tridiagonalize => irc_linalg::tridiagonalize(&batch),
            Problem::Eigh => irc_linalg::eigh(&batch),
            Problem::Svd(_) => irc_linalg::svd(&batch),
        }
    }

    /// How a plane of this dtype is stored.
    pub fn element(dtype: DType) -> Element {
        match dtype {
            DType::F32 => Element::F32,
            DType::F64 => Element::F64,
            DType::I32 => Element::I32,
            _ => unreachable!("the signature has no {dtype}"),
        }
    }

    /// How many of the dimensions of the first argument are a batch.
    pub fn batch_ndim(&self, ndim: usize) -> usize {
        ndim - self.problem.parts().0[0].ndim()
    }

    fn plane_count(&self, part: &Part) -> usize {
        1 + usize::from(self.is_complex && part.kind == Kind::Field)
    }

    /// The real and the imaginary plane of each part.
    fn group<T>(
        &self,
        parts: impl IntoIterator<Item = &'static Part>,
        planes: impl IntoIterator<Item = T>,
    ) -> impl Iterator<Item = (T, Option<T>)> {
        let mut planes = planes.into_iter();
        parts.into_iter().map_while(move |part| {
            let mut own = planes.by_ref().take(self.plane_count(part));
            Some((own.next()?, own.next()))
        })
    }

    /// Each of `values`, once for each plane of its part.
    fn spread<T: Clone>(&self, parts: &[Part], values: impl IntoIterator<Item = T>) -> Vec<T> {
        let copies = |(part, value)| std::iter::repeat_n(value, self.plane_count(part));
        izip!(parts, values).flat_map(copies).collect()
    }

    fn result_types(&self, planes: &[&ArrayType]) -> Result<Vec<ArrayType>> {
        let (args, results) = self.problem.parts();
        let real_planes = self.group(args, planes.iter().copied());
        let types = real_planes.map(|(re, _)| re.clone()).collect_vec();
        let result_types = self.problem.result_types(&types)?;
        let are_planes = matches!(types[0].dtype, DType::F32 | DType::F64)
            && self.spread(args, &types) == planes;
        ensure!(are_planes, "takes planes of f32 or f64");
        Ok(self.spread(results, result_types))
    }
}

impl Rules for Linalg {
    fn signature(&self, args: &[&ArrayType]) -> Result<Signature> {
        let result_types = self.result_types(args)?;
        let batch = self.batch_ndim(args[0].ndim());
        let dimensions = |ty: &ArrayType| {
            let whole = (batch..ty.ndim()).map(|_| Dimension::Whole);
            chain((0..batch).map(Dimension::Batch), whole).collect()
        };
        Ok(Signature {
            args: args.iter().copied().map(dimensions).collect(),
            results: result_types.iter().map(dimensions).collect(),
            result_types,
        })
    }

    fn eval(&self, args: Vec<Block>, _: &[Closure]) -> Result<Vec<HostArray>> {
        let arg_types = args.iter().map(|arg| arg.data.ty()).collect_vec();
        let types = self.result_types(&arg_types)?;
        let zeros = |ty: &ArrayType| vec![0; ty.bytes() as usize];
        let mut results = types.iter().map(zeros).collect_vec();
        if !types.iter().all(ArrayType::is_empty) {
            let read = izip!(&args, &arg_types).map(|(arg, ty)| {
                Plane::reading(arg.data.bytes(), Self::element(ty.dtype), &ty.shape)
            });
            let written = izip!(&mut results, &types)
                .map(|(bytes, ty)| Plane::writing(bytes, Self::element(ty.dtype), &ty.shape));
            let ndim = self.batch_ndim(arg_types[0].ndim());
            let count: i64 = arg_types[0].shape[..ndim].iter().product();
            self.solve(ndim, 0..count as usize, chain(read, written).collect());
        }
        let arrays = izip!(types, results).map(|(ty, bytes)| HostArray::from_bytes(ty, bytes));
        Ok(arrays.collect())
    }

    /// Every problem works on a copy of its last argument, in double precision.
    fn scratch_bytes(&self, target: Target, shards: &[ArrayType]) -> i64 {
        if self.is_missing_on(target) {
            return 0;
        }
        let batch = self.batch_ndim(shards[0].ndim());
        let last = &shards[shards.len() - 1];
        let elements: i64 = last.shape[batch..].iter().product();
        elements * size_of::<f64>() as i64 * (1 + i64::from(self.is_complex))
    }

    fn is_missing_on(&self, target: Target) -> bool {
        target != Target::Cpu
    }

    fn derivative(&self, args: &[&ArrayType]) -> Result<Option<Arc<Graph>>> {
        Ok(derivative::tangents(self, args)?.map(Arc::new))
    }

    fn transpose(&self, args: &[&ArrayType]) -> Result<Option<Transpose>> {
        derivative::transpose(self, args)
    }
}

impl fmt::Display for Linalg {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, flags): (_, &[_]) = match self.problem {
            Problem::Cholesky => ("cholesky", &[]),
            Problem::Lu => ("lu", &[]),
            Problem::LuSolve { adjoint } => ("lu_solve", &[("adjoint", adjoint)]),
            Problem::TriangularSolve(triangle) => (
                "triangular_solve",
                &[
                    ("right", !triangle.left),
                    ("upper", !triangle.lower),
                    ("transpose", triangle.transpose),
                    ("conjugate", triangle.conjugate && self.is_complex),
                    ("unit", triangle.unit),
                ],
            ),
            Problem::TridiagonalSolve { adjoint } => ("tridiagonal_solve", &[("adjoint", adjoint)]),
            Problem::Qr => ("qr", &[]),
            Problem::Householder => ("householder", &[]),
            Problem::PivotedHouseholder => ("householder", &[("pivoted", true)]),
            Problem::Reflect { left, adjoint } => {
                ("reflect", &[("right", !left), ("adjoint", adjoint)])
            }
            Problem::Hessenberg => ("hessenberg", &[]),
            Problem::Tridiagonalize => ("tridiagonalize", &[]),
            Problem::Eigh => ("eigh", &[]),
            Problem::Svd(Vectors::None) => ("svd", &[("values", true)]),
            Problem::Svd(vectors) => ("svd", &[("full", vectors == Vectors::Full)]),
        };
        let complex = [("complex", self.is_complex)];
        let set = chain(flags, &complex).filter_map(|&(flag, is_set)| is_set.then_some(flag));
        write!(f, "{}", chain([name], set).format(" "))
    }
}
