//! Solves Poisson's equation in a periodic cube by FFTs, on a 2×2 mesh of pencils.
//!
//! ```text
//! cargo run --release --example spectral_poisson
//! mpirun -n 4 target/release/examples/spectral_poisson
//! ```

use std::f64::consts::TAU;

use irc::prelude::*;

const N: usize = 48;

/// The squared wavenumber of each element of a spectrum, in a cube of side 2π.
fn wavenumbers_squared(spectrum: Array) -> Array {
    let along = |axis: usize| {
        let index = Array::iota(DType::F64, spectrum.shape(), axis);
        let wavenumber = index.min(N as f64 - index);
        wavenumber * wavenumber
    };
    along(0) + along(1) + along(2)
}

/// The solution of ∇²u = f whose mean is zero. The spectrum is divided where it lands, so the only
/// messages are the two transposes of each transform.
fn solve(f: Array) -> Array {
    let spectrum = f.rfft([0, 1, 2]);
    let k2 = wavenumbers_squared(spectrum);
    let green = k2.greater(0.0).select(-1.0 / k2, 0.0);
    Array::complex(green * spectrum.real(), green * spectrum.imag()).irfft([0, 1, 2], N)
}

/// A solution that no finite sum of waves gives exactly, and its Laplacian.
fn exact(index: [usize; 3]) -> (f64, f64) {
    let [x, y, z] = index.map(|i| TAU * i as f64 / N as f64);
    let u = x.sin().exp() * (2.0 * y).cos() * z.sin();
    (u, (x.cos().powi(2) - x.sin() - 5.0) * u)
}

fn main() -> irc::Result<()> {
    let compiler = Compiler::builder().mesh([("x", 2), ("y", 2)]).build()?;
    let wanted = compiler.array_from_fn([N; 3], ["x", "y"], |index| exact(index).0)?;
    let f = compiler.array_from_fn([N; 3], ["x", "y"], |index| exact(index).1)?;

    let u = compiler.jit(solve).call(f)?;

    let distance = compiler.jit(|(a, b): (Array, Array)| (a - b).abs().reduce_max());
    let error = distance.call((&u, &wanted))?.to_scalar::<f64>()?;
    if compiler.is_root() {
        println!("solved on {N}³ points; the largest error is {error:.1e}");
    }
    Ok(())
}
