//! Heat spreading over a periodic plate, on four devices.
//!
//! ```text
//! cargo run --release --example heat
//! mpirun -n 4 target/release/examples/heat
//! ```

use irc::prelude::*;

fn laplacian(u: Array) -> Array {
    u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4.0 * u
}

fn main() -> irc::Result<()> {
    let compiler = Compiler::builder().mesh([("x", 2), ("y", 2)]).build()?;
    let u = compiler.array_from_fn([512, 512], ["x", "y"], |[i, j]| {
        f64::from(i == 256 && j == 256)
    })?;

    let advance = compiler.jit(|(u, dt): (Array, Array)| repeat(100, u, |u| u + dt * laplacian(u)));
    let u = advance.call((&u, 0.1))?; // Traces and compiles.
    let u = advance.call((u, 0.2))?; // Cached; `u` is given up, so its memory is reused.
    u.save("heat.npy")?;

    let (total, peak) = compiler
        .jit(|u: Array| (u.sum(), u.reduce_max()))
        .call(&u)?;
    if compiler.is_root() {
        println!(
            "wrote heat.npy: total {:.6}, peak {:.6}",
            total.to_scalar::<f64>()?,
            peak.to_scalar::<f64>()?
        );
    }
    Ok(())
}
