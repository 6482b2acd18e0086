//! The functions for use inside a trace.

use irc::ndarray::{AsArray, Dimension};
use irc::{Array, DType, Element, Integer, Operand, Pad, RandomKey, Sharding, Slice, Traced};

// Types and sources.

functions! {
    Array::shape: fn(Array) -> Vec<usize>;
    Array::ndim: fn(Array) -> usize;
    Array::dtype: fn(Array) -> DType;
    Array::zeros_like: fn(Array) -> Array;
    RandomKey::new: fn(u64) -> RandomKey;
}

generic_functions! {
    ['a, T: Element, D: Dimension] Array::constant::<T, D>:
        fn(data: impl AsArray<'a, T, D>) -> Array;
    [T: Element] Array::scalar::<T>: fn(value: T) -> Array;
    Array::full: fn(dtype: DType, shape: impl AsRef<[usize]>, value: impl Into<Operand>) -> Array;
    Array::zeros: fn(dtype: DType, shape: impl AsRef<[usize]>) -> Array;
    Array::iota: fn(dtype: DType, shape: impl AsRef<[usize]>, axis: impl Integer) -> Array;
    RandomKey::fold_in: fn(key: &RandomKey, data: impl Into<Operand>) -> RandomKey;
    RandomKey::uniform, RandomKey::normal:
        fn(key: &RandomKey, dtype: DType, shape: impl AsRef<[usize]>) -> Array;
}

// Elementwise ops. The operators are in `traits.rs`.

functions! {
    Array::abs, Array::sign, Array::sqrt, Array::rsqrt, Array::exp, Array::expm1, Array::log,
    Array::log1p, Array::sin, Array::cos, Array::tan, Array::tanh, Array::erf, Array::floor,
    Array::ceil, Array::round, Array::is_finite: fn(Array) -> Array;
    Array::cast: fn(Array, DType) -> Array;
}

generic_functions! {
    Array::pow, Array::min, Array::max, Array::atan2, Array::equal, Array::not_equal, Array::less,
    Array::less_equal, Array::greater, Array::greater_equal:
        fn(x: Array, other: impl Into<Operand>) -> Array;
    Array::select: fn(x: Array, then: impl Into<Operand>, otherwise: impl Into<Operand>) -> Array;
}

// Moving elements.

generic_functions! {
    Array::reshape, Array::transpose, Array::reverse:
        fn(x: Array, integers: impl IntoIterator<Item = impl Integer>) -> Array;
    Array::broadcast: fn(x: Array, shape: impl AsRef<[usize]>) -> Array;
    Array::roll: fn(x: Array, shift: impl Integer, axis: impl Integer) -> Array;
    Array::pad: fn(x: Array, widths: impl IntoIterator<Item = (usize, usize)>, mode: Pad) -> Array;
    Array::slice: fn(x: Array, slices: impl AsRef<[Slice]>) -> Array;
    Array::with_slice:
        fn(x: Array, slices: impl AsRef<[Slice]>, values: impl Into<Operand>) -> Array;
    Slice::step: fn(slice: Slice, step: impl Integer) -> Slice;
    Array::take: fn(x: Array, indices: impl Into<Operand>, axis: impl Integer) -> Array;
    Array::scatter_add: fn(
        x: Array,
        indices: impl Into<Operand>,
        values: impl Into<Operand>,
        axis: impl Integer,
    ) -> Array;
    Array::dynamic_slice: fn(
        x: Array,
        start: impl IntoIterator<Item = impl Into<Operand>>,
        shape: impl AsRef<[usize]>,
    ) -> Array;
    Array::with_dynamic_slice:
        fn(x: Array, start: impl IntoIterator<Item = impl Into<Operand>>, values: Array) -> Array;
    irc::concat: fn(arrays: impl IntoIterator<Item = Array>, axis: impl Integer) -> Array;
}

// Reductions and products.

functions! {
    Array::sum, Array::prod, Array::mean, Array::reduce_min, Array::reduce_max, Array::any,
    Array::all: fn(Array) -> Array;
    Array::correlate: fn(Array, Array) -> Array;
}

generic_functions! {
    Array::sum_axes, Array::prod_axes, Array::mean_axes, Array::reduce_min_axes,
    Array::reduce_max_axes, Array::any_axes, Array::all_axes:
        fn(x: Array, axes: impl IntoIterator<Item = impl Integer>) -> Array;
    Array::argmin, Array::argmax, Array::cumsum: fn(x: Array, axis: impl Integer) -> Array;
    irc::einsum: fn(spec: &str, arrays: impl IntoIterator<Item = Array>) -> Array;
}

// Control flow and transforms.

generic_functions! {
    [S: Traced] irc::repeat::<S>:
        fn(count: impl Into<Operand>, state: S, step: impl FnOnce(S) -> S) -> S;
    [S: Traced] irc::repeat_indexed::<S>:
        fn(count: impl Into<Operand>, state: S, step: impl FnOnce(Array, S) -> S) -> S;
    [S: Traced] irc::while_loop::<S>:
        fn(state: S, condition: impl FnOnce(S) -> Array, step: impl FnOnce(S) -> S) -> S;
    [R: Traced] irc::if_else::<R>:
        fn(condition: Array, then: impl FnOnce() -> R, otherwise: impl FnOnce() -> R) -> R;
    [A: Traced, R: Traced] irc::vmap::<A, R>: fn(f: impl Fn(A) -> R) -> impl Fn(A) -> R;
    [A: Traced, R: Traced] irc::vmap_axes::<A, R>:
        fn(axes: impl IntoIterator<Item = Option<isize>>, f: impl Fn(A) -> R) -> impl Fn(A) -> R;
    [A: Traced, R: Traced] irc::jvp::<A, R>:
        fn(f: impl FnOnce(A) -> R, primals: A, tangents: A) -> (R, R);
    [A: Traced, R: Traced] irc::vjp::<A, R>:
        fn(f: impl FnOnce(A) -> R, primals: A, cotangents: R) -> (R, A);
    [A: Traced] irc::grad::<A>: fn(f: impl Fn(A) -> Array) -> impl Fn(A) -> A;
    [A: Traced] irc::value_and_grad::<A>: fn(f: impl Fn(A) -> Array) -> impl Fn(A) -> (Array, A);
    [T: Traced] irc::stop_gradient::<T>: fn(tree: T) -> T;
}

// Shardings and the manual ops.

functions! {
    irc::axis_index: fn(&str) -> Array;
    irc::axis_size: fn(&str) -> usize;
}

generic_functions! {
    [A: Traced, R: Traced, F: Fn(A) -> R] irc::shard_map::<A, R, F>:
        fn(inputs: &[Sharding], outputs: &[Sharding], f: F) -> impl Fn(A) -> R + use<A, R, F>;
    Array::shard: fn(x: Array, sharding: impl Into<Sharding>) -> Array;
    Array::halo_exchange: fn(
        x: Array,
        sharding: impl Into<Sharding>,
        widths: impl IntoIterator<Item = usize>,
        periodic: impl IntoIterator<Item = bool>,
    ) -> Array;
    ['a] Array::psum, Array::pmin, Array::pmax:
        fn(x: Array, mesh_axes: impl IntoIterator<Item = &'a str>) -> Array;
    Array::ppermute, Array::all_gather:
        fn(x: Array, mesh_axis: &str, shift_or_axis: impl Integer) -> Array;
    Array::all_to_all: fn(
        x: Array,
        mesh_axis: &str,
        split_axis: impl Integer,
        concat_axis: impl Integer,
    ) -> Array;
}

/// An `impl Fn` shows its auto traits, and `jit` needs them.
fn transformed_functions_can_be_compiled(f: fn(Array) -> Array) {
    fn holds(_: impl Send + Sync + Unpin + crate::traits::UnwindProof + 'static) {}
    holds(irc::vmap(f));
    holds(irc::vmap_axes([Some(0)], f));
    holds(irc::grad(f));
    holds(irc::value_and_grad(f));
    holds(irc::shard_map(&[], &[], f));
}
