//! The ops that speak of blocks, as the format defines them.

use irc_ir::op::{Collective, HaloExchange};
use irc_ir::{Graph, Interval, MeshAxis, Node, Partition, Rank, Sharding};
use itertools::{Itertools, izip};

use super::{Estimate, Machine, Outcome, Tuple};

impl Machine<'_> {
    pub(super) fn shard_map(
        &self,
        node: &Node,
        in_specs: &[Sharding],
        out_specs: &[Sharding],
        body: &Graph,
        args: &[Estimate],
    ) -> Outcome<Tuple> {
        let mesh = self.mesh;
        let devices = self.mesh.ranks().collect_vec();
        let block = |rank, arg: &Estimate, spec| {
            let owned = Partition::new(mesh, &arg.value.ty().shape, spec).owned(mesh, rank);
            self.formula(std::slice::from_ref(arg), |b, x| b.slice(x[0], &owned))
        };
        let blocks = devices.iter().map(|&rank| {
            izip!(args, in_specs)
                .map(|(arg, spec)| block(rank, arg, spec))
                .collect()
        });
        let results = self.graph(body, &devices, blocks.try_collect()?)?;
        let join = |(k, ty, spec): (usize, &irc_ir::ArrayType, _)| {
            let partition = Partition::new(mesh, &ty.shape, spec);
            let parts = results.iter().map(|own| own[k].clone());
            let regions = mesh.ranks().map(|rank| partition.owned(mesh, rank));
            self.assemble(ty, &parts.collect_vec(), regions)
        };
        izip!(0.., &node.types, out_specs).map(join).collect()
    }

    pub(super) fn collective(
        &self,
        axes: &[(MeshAxis, i64)],
        kind: &Collective,
        devices: &[Rank],
        args: &[Tuple],
    ) -> Outcome<Vec<Tuple>> {
        let axes = axes.iter().map(|&(axis, _)| axis).collect_vec();
        let size = self.mesh.blocks(&axes);
        let result = |&rank: &Rank| {
            let peers = (0..size).map(|block| self.mesh.with_block(rank, &axes, block));
            let peers =
                peers.filter_map(|peer| args[devices.binary_search(&peer).ok()?].first().cloned());
            let own = self.mesh.block(rank, &axes);
            let result = self.formula(&peers.collect_vec(), |b, all| match *kind {
                Collective::AxisIndex => b.index(own),
                Collective::AllReduce(op) => {
                    let row = [&[1], &b.shape(all[0])[..]].concat();
                    let rows: Vec<_> = all.iter().map(|&x| b.reshape(x, &row)).try_collect()?;
                    b.reduce(op, b.concat(&rows, 0)?, &[0])
                }
                Collective::Permute(ref sources) => match sources[own as usize] {
                    Some(source) => Ok(all[source as usize]),
                    None => b.zeros(&b.ty(all[0])),
                },
                Collective::AllGather { dim } => b.concat(all, dim),
                Collective::AllToAll { split, concat } => {
                    let bounds = b.ty(all[0]).bounds();
                    let piece = bounds.with(split, bounds[split].piece(own, size));
                    let pieces: Vec<_> = all.iter().map(|&x| b.slice(x, &piece)).try_collect()?;
                    b.concat(&pieces, concat)
                }
            });
            Ok(vec![result?])
        };
        devices.iter().map(result).collect()
    }

    pub(super) fn halo_exchange(&self, op: &HaloExchange, args: &[Estimate]) -> Outcome<Estimate> {
        self.formula(args, |b, x| {
            let bounds = b.ty(x[0]).bounds();
            let mut x = x[0];
            for (dim, (&blocks, &width, &periodic)) in
                izip!(&op.blocks, &op.extents, &op.periodic).enumerate()
            {
                let cells = bounds[dim].len() / blocks;
                let face = |block: i64, at: i64| {
                    bounds.with(dim, Interval::new(0, width).shift(block * cells + at))
                };
                let mut parts = vec![(bounds.clone(), x)];
                for below in 0..blocks - i64::from(!periodic) {
                    let above = (below + 1) % blocks;
                    parts.push((face(above, 0), b.slice(x, &face(below, cells - 2 * width))?));
                    parts.push((face(below, cells - width), b.slice(x, &face(above, width))?));
                }
                x = b.overlay(&bounds.shape(), parts)?;
            }
            Ok(x)
        })
    }
}
