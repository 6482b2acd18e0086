//! Collectives, as ordinary ops on the dimensions that stand for the mesh's axes.

use irc_ir::op::{Collective, Gather, Subscript};
use irc_ir::{
    ArrayType, DType, Error, HostArray, IndexBox, MeshAxis, Op, Result, Scalar, Shape, Value,
};
use itertools::{Itertools, chain, izip};

use super::{Axes, Batched, Batcher};

impl Batcher<'_> {
    pub(super) fn collective(
        &self,
        named: &[(MeshAxis, i64)],
        kind: &Collective,
        args: &[Batched],
    ) -> Result<Batched> {
        let (group, extents): (Vec<_>, Shape) =
            named.iter().map(|&(axis, size)| (axis.0, size)).unzip();
        let over: Axes = group.iter().copied().collect();
        let operand = || {
            if self
                .active
                .is_some_and(|active| group.iter().any(|&axis| active.axes.contains(axis)))
            {
                let error = Error::new(
                    "a collective is under control flow that may differ across its devices",
                );
                return Err(error.with_help(
                    "make the devices agree on the condition or count, with pmax or pmin",
                ));
            }
            let axes = args[0].axes | over;
            Ok(Group {
                x: Batched {
                    value: self.expand(args[0], axes)?,
                    axes,
                },
                dims: group.iter().map(|&axis| axes.dim(axis)).collect(),
                extents: extents.clone(),
            })
        };
        match *kind {
            Collective::AxisIndex => self.axis_index(&group),
            Collective::AllReduce(op) => self.pin(self.fold(op, operand()?.x, over)?),
            Collective::Permute(ref sources) => self.permute(&operand()?, sources),
            Collective::AllGather { dim } => self.all_gather(&operand()?, over, dim),
            Collective::AllToAll { split, concat } => self.all_to_all(&operand()?, split, concat),
        }
    }

    fn axis_index(&self, group: &[usize]) -> Result<Batched> {
        let b = self.b;
        let axes = group.iter().copied().collect();
        let mut number = None;
        for &axis in group {
            let index = b.iota(DType::I64, &self.shape(axes, &[]), axes.dim(axis))?;
            number = Some(number.map_or(Ok(index), |major| {
                b.add(b.mul(major, b.index(self.sizes[axis])?)?, index)
            })?);
        }
        self.pin(Batched {
            value: number.map_or_else(|| b.index(0), Ok)?,
            axes,
        })
    }

    fn permute(&self, group: &Group, sources: &[Option<i64>]) -> Result<Batched> {
        let b = self.b;
        let ty = self.b.ty(group.x.value);
        let devices = IndexBox::of_shape(&group.extents).points().collect_vec();
        let sources = sources
            .iter()
            .map(|source| source.map(|number| &devices[number as usize]))
            .collect_vec();
        // One entry a device, spread over the whole of the operand.
        let table = |dtype, entry: &dyn Fn(Option<&Shape>) -> Scalar| {
            let entries = sources.iter().map(|&source| entry(source));
            let table = b.constant(HostArray::from_elements(
                ArrayType::new(dtype, &group.extents),
                entries,
            ))?;
            b.broadcast_in_dims(table, &ty.shape, &group.dims)
        };
        let shift = |(to, from): (&Shape, &Option<&Shape>)| -> Option<Shape> {
            Some(
                izip!(to, (*from)?, &group.extents)
                    .map(|(to, from, &n)| (to - from).rem_euclid(n))
                    .collect(),
            )
        };
        let value = if let Ok(shift) = izip!(&devices, &sources)
            .filter_map(shift)
            .all_equal_value()
        {
            let rolled = izip!(shift, &group.dims)
                .try_fold(group.x.value, |x, (by, &dim)| b.roll(x, by, dim))?;
            match sources.contains(&None) {
                true => b.select(
                    table(DType::Bool, &|source| source.is_some().into())?,
                    rolled,
                    b.zeros(&ty)?,
                )?,
                false => rolled,
            }
        } else {
            let mut subscripts = (0..ty.ndim()).map(Subscript::Aligned).collect_vec();
            let mut operands = vec![group.x.value];
            for (k, &dim) in group.dims.iter().enumerate().sorted_by_key(|&(_, dim)| dim) {
                subscripts[dim] = Subscript::Indexed;
                operands.push(table(DType::I64, &|source| {
                    source.map_or(-1, |device| device[k]).into()
                })?);
            }
            b.op(
                Op::Gather(Gather {
                    shape: ty.shape.clone(),
                    subscripts,
                }),
                &operands,
            )?
        };
        self.pin(Batched { value, ..group.x })
    }

    fn all_gather(&self, group: &Group, over: Axes, dim: usize) -> Result<Batched> {
        let x = group.x;
        let axes = group.x.axes.without(over);
        let at = x.axes.len() + dim;
        let ndim = self.b.ty(x.value).ndim();
        let order = chain!(
            (0..at).filter(|dim| !group.dims.contains(dim)),
            group.dims.iter().copied(),
            at..ndim
        );
        let mut lane = self.lane_shape(x);
        lane[dim] *= group.devices();
        self.regroup(x.value, &order.collect_vec(), axes, &lane)
    }

    fn all_to_all(&self, group: &Group, split: usize, concat: usize) -> Result<Batched> {
        let x = group.x;
        let lead = group.x.axes.len();
        let count = group.dims.len();
        let mut lane = self.lane_shape(x);
        lane[split] /= group.devices();
        let mut pieces = self.shape(x.axes, &lane);
        pieces.insert_from_slice(lead + split, &group.extents);
        // The dimensions that number the pieces take the senders' places, and the senders' go
        // before `concat`.
        let receiver = |dim| {
            group
                .dims
                .iter()
                .position(|&sender| sender == dim)
                .map_or(dim, |k| lead + split + k)
        };
        let mut order = chain!(
            (0..lead).map(receiver),
            lead..lead + split,
            lead + split + count..pieces.len()
        )
        .collect_vec();
        order.splice(lead + concat..lead + concat, group.dims.iter().copied());
        lane[concat] *= group.devices();
        let pieces = self.pin(Batched {
            value: self.b.reshape(x.value, &pieces)?,
            ..x
        })?;
        self.regroup(pieces.value, &order, x.axes, &lane)
    }

    /// Transposes `x` so that it leads with `axes`, moves it to those devices, and there gives it
    /// the shape `lane`.
    fn regroup(&self, x: Value, order: &[usize], axes: Axes, lane: &[i64]) -> Result<Batched> {
        let moved = self.pin(Batched {
            value: self.b.transpose(x, order)?,
            axes,
        })?;
        Ok(Batched {
            value: self.b.reshape(moved.value, &self.shape(axes, lane))?,
            axes,
        })
    }
}

/// The operand of a collective, with a dimension for each mesh axis that the collective names.
struct Group {
    x: Batched,
    /// Those dimensions, major first.
    dims: Vec<usize>,
    extents: Shape,
}

impl Group {
    fn devices(&self) -> i64 {
        self.extents.iter().product()
    }
}
