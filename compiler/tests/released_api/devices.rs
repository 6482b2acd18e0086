//! The functions for use outside a trace.

use std::ops::Range;
use std::path::{Path, PathBuf};

use irc::ndarray::{self, ArrayD, AsArray, Dimension};
use irc::{
    Array, ArrayType, CacheStats, Compiler, CompilerBuilder, DType, DeviceArray, Element, Error,
    Grid, GridBlock, Jit, Program, Result, Sharding, Target, Traced, Transport, Tree,
};

functions! {
    CompilerBuilder::target: fn(CompilerBuilder, Target) -> CompilerBuilder;
    CompilerBuilder::transport: fn(CompilerBuilder, Transport) -> CompilerBuilder;
    CompilerBuilder::threads: fn(CompilerBuilder, usize) -> CompilerBuilder;
    CompilerBuilder::time_tile: fn(CompilerBuilder, u32) -> CompilerBuilder;
    CompilerBuilder::checkpoint_memory: fn(CompilerBuilder, u64) -> CompilerBuilder;
    CompilerBuilder::no_disk_cache: fn(CompilerBuilder) -> CompilerBuilder;
    CompilerBuilder::memory_cache: fn(CompilerBuilder, usize) -> CompilerBuilder;
    CompilerBuilder::build: fn(CompilerBuilder) -> Result<Compiler>;
}

generic_functions! {
    CompilerBuilder::mesh: fn(
        builder: CompilerBuilder,
        axes: impl IntoIterator<Item = (impl Into<String>, usize)>,
    ) -> CompilerBuilder;
    CompilerBuilder::auto_mesh: fn(
        builder: CompilerBuilder,
        axes: impl IntoIterator<Item = impl Into<String>>,
    ) -> CompilerBuilder;
    CompilerBuilder::cache_dir:
        fn(builder: CompilerBuilder, directory: impl Into<PathBuf>) -> CompilerBuilder;
}

#[cfg(feature = "mpi")]
generic_functions! {
    CompilerBuilder::communicator: fn(
        builder: CompilerBuilder,
        communicator: &impl irc::mpi::topology::Communicator,
    ) -> CompilerBuilder;
}

functions! {
    Compiler::new: fn() -> Result<Compiler>;
    Compiler::builder: fn() -> CompilerBuilder;
    Compiler::target: fn(&Compiler) -> Target;
    Compiler::mesh: fn(&Compiler) -> Vec<(&str, usize)>;
    Compiler::device_count: fn(&Compiler) -> usize;
    Compiler::local_ranks: fn(&Compiler) -> Range<usize>;
    Compiler::is_root: fn(&Compiler) -> bool;
    Compiler::describe_devices: fn(&Compiler) -> Result<Vec<String>>;
    Compiler::synchronize: fn(&Compiler) -> Result<()>;
    Compiler::cache_stats: fn(&Compiler) -> CacheStats;
}

generic_functions! {
    ['a, T: Element, D: Dimension] Compiler::array::<T, D>: fn(
        compiler: &Compiler,
        data: impl AsArray<'a, T, D>,
        sharding: impl Into<Sharding>,
    ) -> Result<DeviceArray>;
    [T: Element] Compiler::array_from_slice::<T>: fn(
        compiler: &Compiler,
        shape: impl AsRef<[usize]>,
        sharding: impl Into<Sharding>,
        elements: &[T],
    ) -> Result<DeviceArray>;
    [T: Element, const N: usize] Compiler::array_from_fn::<T, N>: fn(
        compiler: &Compiler,
        shape: [usize; N],
        sharding: impl Into<Sharding>,
        element: impl FnMut([usize; N]) -> T,
    ) -> Result<DeviceArray>;
    [T: Element, D: Dimension] Compiler::array_from_shards::<T, D>: fn(
        compiler: &Compiler,
        shape: impl AsRef<[usize]>,
        sharding: impl Into<Sharding>,
        shard: impl FnMut(usize, &[Range<usize>]) -> ndarray::Array<T, D>,
    ) -> Result<DeviceArray>;
    ['a, T: Element, D: Dimension] Compiler::scatter::<T, D>: fn(
        compiler: &Compiler,
        root: usize,
        data: Option<impl AsArray<'a, T, D>>,
        sharding: impl Into<Sharding>,
    ) -> Result<DeviceArray>;
    Compiler::load_npy: fn(
        compiler: &Compiler,
        path: impl AsRef<Path>,
        sharding: impl Into<Sharding>,
    ) -> Result<DeviceArray>;
    [A: Traced, R: Traced] Compiler::jit::<A, R>, Compiler::djit::<A, R>:
        fn(compiler: &Compiler, f: impl Fn(A) -> R + Send + Sync + 'static) -> Jit<A, R>;
    [A: Traced] Compiler::load::<A>:
        fn(compiler: &Compiler, path: impl AsRef<Path>) -> Result<Jit<A, Vec<Array>>>;
}

generic_functions! {
    [A: Traced, R: Traced] Jit::<A, R>::call:
        fn(jit: &Jit<A, R>, args: impl Tree<With<Array> = A>) -> Result<R::With<DeviceArray>>;
    [A: Traced, R: Traced] Jit::<A, R>::compile:
        fn(jit: &Jit<A, R>, args: impl Tree<With<Array> = A>) -> Result<R::With<ArrayType>>;
    [A: Traced, R: Traced] Jit::<A, R>::trace:
        fn(jit: &Jit<A, R>, args: impl Tree<With<Array> = A>) -> Result<Program>;
    [A: Traced, R: Traced] Jit::<A, R>::inline: fn(jit: &Jit<A, R>, args: A) -> R;
}

functions! {
    DeviceArray::dtype: fn(&DeviceArray) -> DType;
    DeviceArray::shape: fn(&DeviceArray) -> Vec<usize>;
    DeviceArray::sharding: fn(&DeviceArray) -> Sharding;
    DeviceArray::ty: fn(&DeviceArray) -> ArrayType;
    DeviceArray::shard_ranges: fn(&DeviceArray, usize) -> Result<Vec<Range<usize>>>;
}

generic_functions! {
    [T: Element] DeviceArray::shard::<T>: fn(array: &DeviceArray, rank: usize) -> Result<ArrayD<T>>;
    [T: Element] DeviceArray::to_ndarray::<T>: fn(array: &DeviceArray) -> Result<ArrayD<T>>;
    [T: Element] DeviceArray::to_vec::<T>: fn(array: &DeviceArray) -> Result<Vec<T>>;
    [T: Element] DeviceArray::to_scalar::<T>: fn(array: &DeviceArray) -> Result<T>;
    [T: Element] DeviceArray::gather::<T>:
        fn(array: &DeviceArray, root: usize) -> Result<Option<ArrayD<T>>>;
    DeviceArray::save: fn(array: &DeviceArray, path: impl AsRef<Path>) -> Result<()>;
}

functions! {
    ArrayType::dtype: fn(&ArrayType) -> DType;
    ArrayType::shape: fn(&ArrayType) -> &[usize];
    ArrayType::sharding: fn(&ArrayType) -> &Sharding;
}

generic_functions! {
    ArrayType::new:
        fn(dtype: DType, shape: impl AsRef<[usize]>, sharding: impl Into<Sharding>) -> ArrayType;
}

functions! {
    Program::from_json: fn(&str) -> Result<Program>;
    Program::to_json, Program::to_dot: fn(&Program) -> String;
    Program::mesh: fn(&Program) -> Vec<(&str, usize)>;
    Program::inputs: fn(&Program) -> Vec<(&str, ArrayType)>;
    Program::outputs: fn(&Program) -> Vec<&str>;
}

generic_functions! {
    Program::load: fn(path: impl AsRef<Path>) -> Result<Program>;
    Program::save: fn(program: &Program, path: impl AsRef<Path>) -> Result<()>;
    Program::inline: fn(program: &Program, args: impl Traced) -> Vec<Array>;
}

functions! {
    Error::message: fn(&Error) -> &str;
    Error::location: fn(&Error) -> Option<(&str, u32, u32)>;
    Error::help: fn(&Error) -> Option<&str>;
}

generic_functions! {
    [const N: usize] Grid::<N>::new: fn(
        compiler: &Compiler,
        shape: [usize; N],
        sharding: impl Into<Sharding>,
        width: usize,
        periodic: [bool; N],
    ) -> Result<Grid<N>>;
    [const N: usize] Grid::<N>::shape, Grid::<N>::ghosted_shape, Grid::<N>::process_shape:
        fn(grid: &Grid<N>) -> [usize; N];
    [const N: usize] Grid::<N>::sharding: fn(grid: &Grid<N>) -> &Sharding;
    [const N: usize] Grid::<N>::width: fn(grid: &Grid<N>) -> usize;
    [const N: usize] Grid::<N>::periodic: fn(grid: &Grid<N>) -> [bool; N];
    [const N: usize] Grid::<N>::block: fn(grid: &Grid<N>, rank: usize) -> Result<GridBlock<'_, N>>;
    [T: Element, const N: usize] Grid::<N>::global_from_fn::<T>:
        fn(grid: &Grid<N>, element: impl FnMut([usize; N]) -> T) -> Result<DeviceArray>;
    [T: Element, const N: usize] Grid::<N>::local_from_fn::<T>:
        fn(grid: &Grid<N>, element: impl FnMut([isize; N]) -> T) -> Result<DeviceArray>;
    [const N: usize] Grid::<N>::global_to_local:
        fn(grid: &Grid<N>, global: &DeviceArray, local: &mut DeviceArray) -> Result<()>;
    [const N: usize] Grid::<N>::local_to_global:
        fn(grid: &Grid<N>, local: &DeviceArray) -> Result<DeviceArray>;
}

generic_functions! {
    [const N: usize]
    GridBlock::<N>::coordinates, GridBlock::<N>::shape, GridBlock::<N>::ghosted_shape:
        fn(block: &GridBlock<N>) -> [usize; N];
    [const N: usize] GridBlock::<N>::ranges: fn(block: &GridBlock<N>) -> [Range<usize>; N];
    [const N: usize] GridBlock::<N>::ghosted_ranges: fn(block: &GridBlock<N>) -> [Range<isize>; N];
    [const N: usize] GridBlock::<N>::neighbour:
        fn(block: &GridBlock<N>, offset: [isize; N]) -> Option<usize>;
    [const N: usize] GridBlock::<N>::has_neighbour:
        fn(block: &GridBlock<N>, offset: [isize; N]) -> bool;
}
