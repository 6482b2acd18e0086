//! Structs, lists, maps and options as arguments and results, and when a call compiles.
//!
//! ```text
//! cargo run --release --example jit_trees
//! mpirun -n 2 target/release/examples/jit_trees
//! ```

use std::collections::BTreeMap;

use irc::prelude::*;

/// `Layer<Array>` while tracing, and `Layer<DeviceArray>` outside.
#[derive(Tree)]
struct Layer<T = Array> {
    weights: T,
    bias: Option<T>,
}

fn predict((layers, x, gain): (Vec<Layer>, Array, Array)) -> BTreeMap<&'static str, Array> {
    let y = layers.iter().fold(x, |x, layer| {
        let linear = einsum("ni,ij->nj", [x, layer.weights]);
        layer.bias.map_or(linear, |bias| linear + bias).max(0.0)
    });
    BTreeMap::from([("mean", gain * y.mean()), ("peak", gain * y.reduce_max())])
}

fn main() -> irc::Result<()> {
    let compiler = Compiler::builder().auto_mesh(["batch"]).build()?;
    let x = compiler.array_from_fn([8, 3], ["batch"], |[n, i]| (n + i) as f64)?;
    let weights = compiler.array_from_fn([3, 3], [], |[i, j]| if i == j { 2.0 } else { -0.5 })?;
    let bias = Some(compiler.array(&[1.0, 0.0, -1.0], [])?);
    let layers = [
        Layer {
            weights: weights.clone(),
            bias,
        },
        Layer {
            weights,
            bias: None,
        },
    ];

    let predict = compiler.jit(predict);
    // A new gain is only data, but a list of another length is another signature.
    for (depth, gain) in [(2, 1.0), (2, 10.0), (1, 1.0)] {
        let result = predict.call((&layers[..depth], &x, gain))?;
        let mean = result["mean"].to_scalar::<f64>()?;
        let peak = result["peak"].to_scalar::<f64>()?;
        if compiler.is_root() {
            let graphs = compiler.cache_stats().memory_misses;
            print!("depth {depth}, gain {gain}: mean {mean:.3}, peak {peak:.3}; ");
            println!("graphs so far: {graphs}");
        }
    }
    if compiler.is_root() {
        print!("{}", predict.trace((&layers[..1], &x, 1.0))?);
    }
    Ok(())
}
