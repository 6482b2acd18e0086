//! Closures that traced functions call. Each test runs on 1, 4 and 6 devices, or on the ranks of
//! the job that it finds itself in.

mod blocks;
mod derivatives;
mod effects;
mod failures;
mod random;
mod values;

use std::env;
use std::sync::{Arc, Mutex};

use irc::CompilerBuilder;
use irc::prelude::*;

use crate::support::builder;

fn is_under_mpi() -> bool {
    env::var_os("OMPI_COMM_WORLD_SIZE").is_some()
}

/// Compilers whose meshes have the axes `x` and `y`.
fn compilers() -> Vec<Compiler> {
    compilers_with(|builder| builder)
}

fn compilers_with(options: impl Fn(CompilerBuilder) -> CompilerBuilder) -> Vec<Compiler> {
    let builders = if is_under_mpi() {
        vec![builder().auto_mesh(["x", "y"])]
    } else {
        let on_mesh = |(x, y)| builder().mesh([("x", x), ("y", y)]);
        [(1, 1), (2, 2), (3, 2)].map(on_mesh).into()
    };
    let build = |builder| options(builder).build().unwrap();
    builders.into_iter().map(build).collect()
}

/// The numbers from 1 to `count`, split along `x`.
fn counting(compiler: &Compiler, count: usize) -> DeviceArray {
    let numbers = compiler.array_from_fn([count], ["x"], |[i]| (i + 1) as f64);
    numbers.unwrap()
}

/// The numbers that closures in this process have seen, in order.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<f64>>>);

impl Log {
    fn push(&self, numbers: impl IntoIterator<Item = f64>) {
        self.0.lock().unwrap().extend(numbers);
    }

    fn take(&self) -> Vec<f64> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// A traced function whose effect is to add the elements of its argument.
    fn writer(&self) -> impl Fn(Array) + Clone + Send + Sync + use<> {
        let log = self.clone();
        let callback = Callback::effect(move |x: HostBlock| {
            log.push(x.to_vec()?);
            Ok(())
        });
        move |x| callback.call(x.cast(DType::F64), ())
    }

    /// Checks that the root has seen `wanted` since the last check, and any other process nothing.
    #[track_caller]
    fn expect(&self, compiler: &Compiler, wanted: &[f64]) {
        let wanted = if compiler.is_root() { wanted } else { &[] };
        assert_eq!(self.take(), wanted, "on {compiler:?}");
    }
}
