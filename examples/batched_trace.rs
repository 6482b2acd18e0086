//! One function of a 2×2 matrix, mapped over a thousand of them, whether the batch is stored first
//! or last.
//!
//! ```text
//! cargo run --release --example batched_trace
//! mpirun -n 4 target/release/examples/batched_trace
//! ```

use irc::prelude::*;

fn trace(matrix: Array) -> Array {
    matrix.slice(s![0, 0]) + matrix.slice(s![1, 1])
}

fn main() -> irc::Result<()> {
    let compiler = Compiler::builder().auto_mesh(["batch"]).build()?;
    let element = |n, i, j| (4 * n + 2 * i + j) as f32;
    let first = compiler.array_from_fn([1000, 2, 2], ["batch"], |[n, i, j]| element(n, i, j))?;
    let last = compiler.array_from_fn([2, 2, 1000], ["_", "_", "batch"], |[i, j, n]| {
        element(n, i, j)
    })?;

    let from_first = compiler.jit(vmap(trace)).call(first)?.to_vec::<f32>()?;
    let from_last = compiler
        .jit(vmap_axes([Some(-1)], trace))
        .call(last)?
        .to_vec::<f32>()?;

    assert_eq!(from_first, from_last);
    if compiler.is_root() {
        println!(
            "{} traces: {:?} … {}",
            from_first.len(),
            &from_first[..3],
            from_first[999]
        );
    }
    Ok(())
}
