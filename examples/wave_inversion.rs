//! Recovers a hidden wave-speed field from the waves that crossed it, by gradient descent, on four
//! devices.
//!
//! ```text
//! cargo run --release --example wave_inversion
//! mpirun -n 4 target/release/examples/wave_inversion
//! ```

use irc::prelude::*;

const N: usize = 48;
const STEPS: usize = 120;
const DT: f64 = 0.4;
/// A receiver stands at every this many points in each direction.
const SPACING: usize = 6;

fn laplacian(u: Array) -> Array {
    u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4.0 * u
}

/// A Gaussian of height 1.
fn bump(centre: [f64; 2], radius: f64) -> Array {
    let [x, y] = [0, 1].map(|axis| (Array::iota(DType::F64, [N, N], axis) - centre[axis]) / radius);
    (-x * x - y * y).exp().shard(["x", "y"])
}

/// What the receivers hear at each step after a pulse.
fn record(speed: Array) -> Array {
    let pulse = bump([9.0, 9.0], 3.0);
    let stiffness = DT * DT * speed * speed;
    let silence = Array::zeros(DType::F64, [STEPS, N / SPACING, N / SPACING]);
    let corner = Array::scalar(0);
    let start = (pulse, pulse, silence);
    let (_, _, records) = repeat_indexed(STEPS, start, |step, (before, now, records)| {
        let next = 2.0 * now - before + stiffness * laplacian(now);
        let heard = next.slice(s![..;SPACING, ..;SPACING]);
        let heard = heard.broadcast([1, N / SPACING, N / SPACING]);
        let records = records.with_dynamic_slice([step, corner, corner], heard);
        (now, next, records)
    });
    records
}

/// One step down the gradient of the misfit, with momentum. Also returns the misfit before the
/// step.
fn descend((speed, velocity, observed): (Array, Array, Array)) -> (Array, Array, Array) {
    let (loss, gradient) = value_and_grad(|speed| (record(speed) - observed).pow(2.0).sum())(speed);
    let velocity = 0.8 * velocity - 0.1 * gradient;
    (speed + velocity, velocity, loss)
}

fn main() -> irc::Result<()> {
    let compiler = Compiler::builder().mesh([("x", 2), ("y", 2)]).build()?;
    let truth = compiler
        .jit(|()| 1.0 + 0.2 * bump([26.0, 22.0], 7.0))
        .call(())?;
    let observed = compiler.jit(record).call(&truth)?;

    let descend = compiler.jit(descend);
    let distance = compiler.jit(|(a, b): (Array, Array)| (a - b).pow(2.0).mean().sqrt());
    let mut speed = compiler.array_from_fn([N, N], ["x", "y"], |_| 1.0)?;
    let mut velocity = compiler.array_from_fn([N, N], ["x", "y"], |_| 0.0)?;
    for iteration in 0..=40 {
        let error = distance.call((&speed, &truth))?.to_scalar::<f64>()?;
        let loss;
        (speed, velocity, loss) = descend.call((speed, velocity, &observed))?;
        if compiler.is_root() && iteration % 10 == 0 {
            println!(
                "iteration {iteration:2}: loss {:.3e}, error in the speed {error:.3e}",
                loss.to_scalar::<f64>()?
            );
        }
    }
    Ok(())
}
