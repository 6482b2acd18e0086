//! Jacobi sweeps written by hand on ghosted blocks, as with PETSc's DMDA, on up to ten ranks.
//!
//! The strip is periodic in x. Its two walls in y are held at 0 and 1 by ghost cells, which no
//! exchange touches.
//!
//! ```text
//! cargo run --release --example ghosted_grid
//! mpirun -n 6 target/release/examples/ghosted_grid
//! ```

use irc::ndarray::Array2;
use irc::prelude::*;

fn main() -> irc::Result<()> {
    let compiler = Compiler::builder().auto_mesh(["x", "y"]).build()?;
    let grid = Grid::new(&compiler, [7, 4], ["x", "y"], 1, [true, false])?;

    let mut global = grid.global_from_fn(|[i, _]| i as f64)?;
    let mut local = grid.local_from_fn(|[_, j]| f64::from(j == 4))?;
    for _ in 0..200 {
        grid.global_to_local(&global, &mut local)?;
        global = compiler.array_from_shards(grid.shape(), grid.sharding(), |rank, ranges| {
            let u = local
                .shard::<f64>(rank)
                .expect("the rank is this process's");
            Array2::from_shape_fn((ranges[0].len(), ranges[1].len()), |(i, j)| {
                0.25 * (u[[i, j + 1]] + u[[i + 2, j + 1]] + u[[i + 1, j]] + u[[i + 1, j + 2]])
            })
        })?;
    }

    if let Some(u) = global.gather::<f64>(0)? {
        for rank in 0..compiler.device_count() {
            let block = grid.block(rank)?;
            println!(
                "rank {rank} owns {:?}; at the hot wall: {}",
                block.ranges(),
                !block.has_neighbour([0, 1])
            );
        }
        println!("{u:.3}");
    }
    Ok(())
}
