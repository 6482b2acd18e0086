//! Several meshes on one set of devices, and the ways for an array to pass between them.

use std::sync::Arc;

use irc_ir::schedule::{ArrayDecl, Placement};
use irc_runtime::comm::agree;
use itertools::Itertools;

use crate::collective::announce;
use crate::data::check_rank;
use crate::types::mesh_from_axes;
use crate::{ArrayType, Compiler, DType, DeviceArray, Result, Sharding};

/// # Several meshes
///
/// Compilers that come from these methods share the devices, with their threads and memory, and
/// have the same options. Each keeps its own compiled code, so make it once and keep it.
///
/// ```
/// use irc::prelude::*;
///
/// let square = Compiler::builder().mesh([("x", 2), ("y", 2)]).build()?;
/// let line = square.with_mesh([("z", 4)])?;
///
/// let blocks = square.array_from_fn([6, 6], ["x", "y"], |[i, j]| (i * j) as f64)?;
/// let rows = line.transfer(&blocks, ["z"])?;
/// assert_eq!(rows.shard_ranges(1)?, [2..4, 0..6]);
///
/// let largest = line.local(1)?.jit(Array::reduce_max).call(rows.local_shard(1)?)?;
/// assert_eq!(largest.to_scalar::<f64>()?, 15.0);
/// # Ok::<(), irc::Error>(())
/// ```
impl Compiler {
    /// A compiler for another mesh on the devices that were opened by
    /// [`build`](crate::CompilerBuilder::build), which may not be larger than the first.
    ///
    /// In one process a smaller mesh takes the first devices. Under MPI its size must divide the
    /// number of ranks: each run of that many ranks is a *team* with a mesh of its own, and
    /// collective calls on it involve no other rank.
    pub fn with_mesh(
        &self,
        axes: impl IntoIterator<Item = (impl Into<String>, usize)>,
    ) -> Result<Compiler> {
        Ok(self.sibling(self.runtime().with_mesh(mesh_from_axes(axes)?)?))
    }

    /// A compiler for one of this process's [devices](Self::local_ranks) alone. Nothing that it
    /// does is collective, so under MPI each rank may use it as it likes.
    pub fn local(&self, rank: usize) -> Result<Compiler> {
        let rank = check_rank(self.runtime(), rank)?;
        Ok(self.sibling(self.runtime().local(rank)?))
    }

    /// The elements of `array`, which is on any mesh of these devices, on this one. If every device
    /// has its part already, nothing is copied. Collective on both meshes.
    ///
    /// Under MPI each rank gets its part from its own team of the array's mesh. So teams that join
    /// in a larger mesh must have the same data, as for [`array`](Self::array).
    #[track_caller]
    pub fn transfer(
        &self,
        array: &DeviceArray,
        sharding: impl Into<Sharding>,
    ) -> Result<DeviceArray> {
        let ty = ArrayType::new(array.dtype(), array.shape(), sharding);
        self.announce_transfer(array, ty.sharding())?;
        let partition = ty.partition(self.runtime().mesh())?;
        let moved = self.runtime().transfer(&array.buffers(), partition)?;
        Ok(DeviceArray::made_as(&ty, moved))
    }

    /// To the ranks of both meshes.
    #[track_caller]
    fn announce_transfer(&self, array: &DeviceArray, sharding: &Sharding) -> Result<()> {
        let source = array.lock().runtime().clone();
        let target = self.runtime();
        let ty = array.ty();
        let [from, to] = [source.mesh(), target.mesh()];
        let call = format_args!("transfers {ty:?} on ({from}) to {sharding:?} on ({to})");
        let [smaller, larger] = match from.devices() <= to.devices() {
            true => [&source, target],
            false => [target, &source],
        };
        announce(larger.world(), call)?;
        // Otherwise each smaller team lies within a larger one, which has just agreed.
        if !larger
            .mesh()
            .devices()
            .is_multiple_of(smaller.mesh().devices())
        {
            announce(smaller.world(), call)?;
        }
        Ok(())
    }

    /// The array that has `shards` on this process's devices, in order. Each is an array of that
    /// device's [`local`](Self::local) compiler, and is copied only if its layout does not suit.
    /// Collective.
    ///
    /// Devices that have the same ranges are replicas, and must be given the same data.
    #[track_caller]
    pub fn array_from_local_shards(
        &self,
        shape: impl AsRef<[usize]>,
        sharding: impl Into<Sharding>,
        shards: impl IntoIterator<Item = DeviceArray>,
    ) -> Result<DeviceArray> {
        let parts = shards
            .into_iter()
            .map(|shard| shard.buffers())
            .collect_vec();
        // With no parts, their number is what will be refused.
        let dtype = parts
            .first()
            .map_or(DType::U8, |part| DType::from_ir(part.ty().dtype));
        let ty = ArrayType::new(dtype, shape, sharding);
        announce(self.world(), format_args!("assembles {ty:?}"))?;
        let mesh = self.runtime().mesh();
        let assembled = ty.partition(mesh).and_then(|partition| {
            let decl = ArrayDecl::new(mesh, ty.to_ir(), Placement::Owned(partition));
            self.runtime().assemble(Arc::new(decl), &parts)
        });
        let array = agree(self.world(), assembled)?;
        Ok(DeviceArray::made_as(&ty, array))
    }
}

impl DeviceArray {
    /// The shard on one of this process's devices, as an array of that device's
    /// [`local`](Compiler::local) compiler. Nothing is copied, and it may outlive the other shards.
    pub fn local_shard(&self, rank: usize) -> Result<DeviceArray> {
        let array = self.buffers();
        let rank = check_rank(array.runtime(), rank)?;
        Ok(DeviceArray::new(array.local_shard(rank)?))
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use irc_ir::schedule::Step;
    use irc_runtime::Observer;

    use crate::{Array, Compiler, DeviceArray, Program, Target};

    fn two_by_two() -> Compiler {
        let builder = Compiler::builder().target(Target::Cpu).no_disk_cache();
        builder
            .mesh([("x", 2), ("y", 2)])
            .time_tile(2)
            .build()
            .unwrap()
    }

    /// A dropped buffer becomes idle, unless another array shares it.
    fn bytes_freed_by(compiler: &Compiler, array: DeviceArray) -> usize {
        let before = compiler.runtime().idle_bytes();
        drop(array);
        compiler.runtime().idle_bytes() - before
    }

    #[test]
    fn shards_that_coincide_are_shared_and_freed_one_by_one() {
        const SHARD_BYTES: usize = 1024;
        let all = two_by_two();
        let line = all.with_mesh([("z", 4)]).unwrap();
        let u = all
            .array_from_fn([4 * SHARD_BYTES], ["x*y"], |_| 1u8)
            .unwrap();

        assert_eq!(bytes_freed_by(&all, line.transfer(&u, ["z"]).unwrap()), 0);
        let permuted = all.transfer(&u, ["y*x"]).unwrap();
        assert_eq!(bytes_freed_by(&all, permuted), 4 * SHARD_BYTES);
        let shards = (0..4).map(|rank| u.local_shard(rank).unwrap());
        let assembled = line.array_from_local_shards(u.shape(), ["z"], shards);
        assert_eq!(bytes_freed_by(&all, assembled.unwrap()), 0);

        let kept = u.local_shard(2).unwrap();
        assert_eq!(bytes_freed_by(&all, u), 3 * SHARD_BYTES);
        assert_eq!(bytes_freed_by(&all, kept), SHARD_BYTES);
    }

    struct AfterEachStep<F>(F);

    impl<F: FnMut()> Observer for AfterEachStep<F> {
        fn is_timing(&self) -> bool {
            true
        }

        fn timed(&mut self, _: &Step, _: u64, _: Instant, _: Duration) {
            (self.0)();
        }
    }

    #[test]
    fn host_code_in_the_middle_of_a_call_may_use_the_devices() {
        let text = r#"{"version": 1, "mesh": {"axes": ["x", "y"], "shape": [2, 2]},
            "inputs": [{"name": "u", "dtype": "i32", "shape": [4], "sharding": ["x"]}],
            "nodes": [{"name": "end", "op": "repeat", "args": ["u"], "count": 3, "body": {
                "params": ["step", "v"], "results": ["next"],
                "nodes": [{"name": "next", "op": "roll", "args": ["v"], "shift": 1, "axis": 0}]}}],
            "outputs": ["end"]}"#;
        let all = two_by_two();
        let code = all
            .code_for(
                Program::from_json(text).unwrap().module(),
                &Default::default(),
            )
            .unwrap();
        let code = &code.loaded;
        let u = all.array(&[1, 2, 3, 4], ["x"]).unwrap();
        let total = all.jit(Array::sum);
        let elements = |mut results: Vec<_>| DeviceArray::new(results.remove(0)).to_vec::<i32>();

        let use_devices = || {
            assert_eq!(total.call(&u).unwrap().to_scalar::<i32>().unwrap(), 10);
            assert_eq!(
                elements(code.call([u.buffers()]).unwrap()).unwrap(),
                [2, 3, 4, 1]
            );
        };
        let mut pauses = 0;
        let mut observer = AfterEachStep(|| {
            use_devices();
            std::thread::scope(|scope| scope.spawn(use_devices).join().unwrap());
            pauses += 1;
        });
        let results = code.run([u.buffers()], &[], Some(&mut observer)).unwrap();
        assert_eq!(elements(results).unwrap(), [2, 3, 4, 1]);
        assert!(pauses >= 3);
    }
}
