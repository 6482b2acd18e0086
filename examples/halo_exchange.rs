//! Blocks that carry their own ghost cells, and a periodic exchange between them, on a 2×2 mesh.
//!
//! ```text
//! cargo run --release --example halo_exchange
//! mpirun -n 4 target/release/examples/halo_exchange
//! ```

use irc::ndarray::s as host_slice;
use irc::prelude::*;

const N: usize = 16;
const GHOSTS: usize = 2;

/// This device's part of a random N³ array, with a ramp down to zero where its ghosts will be.
fn padded_block((): ()) -> Array {
    let rank = axis_index("x") * axis_size("y") + axis_index("y");
    let block = RandomKey::new(0)
        .fold_in(rank)
        .normal(DType::F32, [N / axis_size("x"), N / axis_size("y"), N]);
    block.pad(
        [(GHOSTS, GHOSTS), (GHOSTS, GHOSTS), (0, 0)],
        Pad::LinearRamp(0.0),
    )
}

fn main() -> irc::Result<()> {
    let compiler = Compiler::builder().mesh([("x", 2), ("y", 2)]).build()?;
    let padded = compiler
        .jit(shard_map(&[], &[["x", "y"].into()], padded_block))
        .call(())?;
    let exchanged = compiler
        .jit(|u: Array| u.halo_exchange(["x", "y"], [GHOSTS; 2], [true; 2]))
        .call(&padded)?;

    if let (Some(before), Some(after)) = (padded.gather::<f32>(0)?, exchanged.gather::<f32>(0)?) {
        println!("one column through two blocks of {:?}:", exchanged.ty());
        println!("before {:5.2}", before.slice(host_slice![.., GHOSTS, 0]));
        println!("after  {:5.2}", after.slice(host_slice![.., GHOSTS, 0]));
        let width = GHOSTS as isize;
        assert_eq!(
            after.slice(host_slice![..width, .., ..]),
            after.slice(host_slice![-2 * width..-width, .., ..])
        );
        println!("the first block's ghosts are the last block's edge");
    }
    Ok(())
}
