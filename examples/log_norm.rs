//! Logs a norm at every tenth step of a compiled loop, on four devices. Each line is printed once,
//! however many ranks there are.
//!
//! ```text
//! cargo run --release --example log_norm
//! mpirun -n 4 target/release/examples/log_norm
//! ```

use irc::prelude::*;

fn laplacian(u: Array) -> Array {
    u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4.0 * u
}

fn main() -> irc::Result<()> {
    let compiler = Compiler::builder().mesh([("x", 2), ("y", 2)]).build()?;
    let spike = |[i, j]: [usize; 2]| f64::from(i == 256 && j == 256);
    let u = compiler.array_from_fn([512, 512], ["x", "y"], spike)?;

    let log = Callback::effect(|(step, norm): (HostBlock, HostBlock)| {
        let step = step.to_scalar::<i64>()?;
        println!("step {step}: norm {:.6}", norm.to_scalar::<f64>()?);
        Ok(())
    });
    let advance = compiler.jit(move |u: Array| {
        repeat_indexed(50, u, |step, u| {
            let u = u + 0.2 * laplacian(u);
            let done = step + 1;
            let report = || log.call((done, (u * u).sum().sqrt()), ());
            if_else((done % 10).equal(0), report, || ());
            u
        })
    });
    advance.call(u)?;
    Ok(())
}
