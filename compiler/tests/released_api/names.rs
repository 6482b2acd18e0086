//! Variants, fields, aliases, the prelude and the re-exported crates.

use irc::{CacheStats, DType, Error, Pad, Static, Target, Transport};

/// Variants without fields, in order: a caller can cast them to numbers.
macro_rules! variants {
    ($enum:ident: $($variant:ident),+) => {
        const _: () = {
            let numbers = [$($enum::$variant as usize),+];
            let mut position = 0;
            while position < numbers.len() {
                assert!(numbers[position] == position, "a new variant goes last");
                position += 1;
            }
        };
    };
}

variants!(DType: Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64);
variants!(Target: Cpu, Cuda);
variants!(Transport: Auto, Local, Mpi, MpiDevice);

const _: [Pad; 4] = [Pad::Edge, Pad::Wrap, Pad::Reflect, Pad::Symmetric];

functions! {
    Pad::Constant, Pad::LinearRamp: fn(f64) -> Pad;
}

fn fields<T>(stats: CacheStats, value: T) -> ([u64; 4], T) {
    let CacheStats {
        memory_hits,
        memory_misses,
        disk_hits,
        disk_misses,
        ..
    } = stats;
    let Static(value) = Static(value);
    ([memory_hits, memory_misses, disk_hits, disk_misses], value)
}

fn result<T, E>() {
    same!(irc::Result<T>, Result<T, Error>);
    same!(irc::Result<T, E>, Result<T, E>);
}

fn crates() {
    same!(irc::half::f16, half::f16);
    same!(irc::ndarray::ArrayD<f64>, ndarray::ArrayD<f64>);
    #[cfg(feature = "mpi")]
    same!(
        irc::mpi::topology::SimpleCommunicator,
        mpi::topology::SimpleCommunicator
    );
}

/// Each name is in the prelude, and is the same item as at the root: two globs that gave it
/// different meanings would be ambiguous.
#[allow(unused_imports)]
mod prelude {
    macro_rules! in_both {
        ($($name:ident),+) => {
            use irc::prelude::{$($name),+};

            mod both {
                pub use irc::prelude::*;
                pub use irc::*;
            }

            mod unambiguous {
                use super::both::{$($name),+};
            }
        };
    }

    in_both! {
        Array, ArrayType, Compiler, DType, DeviceArray, Grid, Jit, Pad, Program, RandomKey,
        Sharding, Static, Target, Tree, axis_index, axis_size, concat, einsum, grad, if_else, jvp,
        repeat, repeat_indexed, s, shard_map, stop_gradient, value_and_grad, vjp, vmap, vmap_axes,
        while_loop
    }

    #[derive(Tree)]
    struct Derived<T>(T);
}
