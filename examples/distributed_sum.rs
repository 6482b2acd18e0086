//! Scatters ten million numbers from rank 0 and sums them, on any number of ranks.
//!
//! ```text
//! cargo run --release --example distributed_sum
//! mpirun -n 3 target/release/examples/distributed_sum
//! ```

use irc::ndarray::array;
use irc::prelude::*;

const COUNT: u32 = 10_000_000;

fn main() -> irc::Result<()> {
    let compiler = Compiler::builder().auto_mesh(["x"]).build()?;
    let numbers = compiler
        .is_root()
        .then(|| (0..COUNT).map(|i| i as f32).collect::<Vec<_>>());
    let x = compiler.scatter(0, numbers.as_deref(), ["x"])?;

    let total = compiler.jit(Array::sum).call(&x)?.to_scalar::<f32>()?;

    // Each rank also sums its own share on the host, to show how the work was cut.
    let partial_sums =
        compiler.array_from_shards([compiler.device_count()], ["x"], |rank, _| {
            array![
                x.shard::<f32>(rank)
                    .expect("the rank is this process's")
                    .mapv(f64::from)
                    .sum()
            ]
        })?;
    let devices = compiler.describe_devices()?;
    if let Some(partial_sums) = partial_sums.gather::<f64>(0)? {
        for (rank, (device, partial_sum)) in devices.iter().zip(partial_sums).enumerate() {
            println!(
                "rank {rank} on {device}: elements {:?} sum to {partial_sum}",
                x.shard_ranges(rank)?[0]
            );
        }
        println!("total {}", f64::from(total));
    }
    Ok(())
}
