"""The formulae that are timed, written once for both irc and JAX. `ops` is a `JsonOps` or a `JaxOps`."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

Ops = Any
Array = Any

# Eighth-order central weights of a second derivative, centre first.
WEIGHTS = [-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560]


def total(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def interior(u: Array, ndim: int, margin: int, axis: int = 0, offset: int = 0) -> Array:
    """`u` without `margin` cells at each face, moved by `offset` along `axis`."""
    moves = [offset if a == axis else 0 for a in range(ndim)]
    return u[tuple(slice(margin + move, (move - margin) or None) for move in moves)]


def neighbours(u: Array, ndim: int, margin: int = 1, distance: int = 1) -> Array:
    return total(interior(u, ndim, margin, axis, side * distance) for axis in range(ndim) for side in (-1, 1))


def diffuse(u: Array, around: Array, ndim: int) -> Array:
    return (1 - 0.2 * ndim) * u + 0.1 * around


def heat_rolled(ops: Ops, shape: Sequence[int], u: Array) -> Array:
    return diffuse(u, total(ops.roll(u, side, axis) for axis in range(len(shape)) for side in (1, -1)), len(shape))


def heat_wrapped(ops: Ops, shape: Sequence[int], u: Array) -> Array:
    return diffuse(u, neighbours(ops.pad(u, 1, len(shape), "wrap"), len(shape)), len(shape))


def heat_updated(ops: Ops, shape: Sequence[int], u: Array) -> Array:
    ndim = len(shape)
    return ops.update(u, diffuse(interior(u, ndim, 1), neighbours(u, ndim), ndim), [1] * ndim)


def heat_masked(ops: Ops, shape: Sequence[int], u: Array) -> Array:
    indices = [ops.iota(shape, axis) for axis in range(len(shape))]
    inside = functools.reduce(operator.and_, ((i > 0) & (i < n - 1) for i, n in zip(indices, shape, strict=True)))
    return ops.where(inside, diffuse(u, neighbours(ops.pad(u, 1, len(shape)), len(shape)), len(shape)), u)


def wave_step(ops: Ops, previous: Array, u: Array, speed: Array) -> Array:
    """Acoustic waves, eighth order in space, zero outside the grid."""
    padded = ops.pad(u, 4, 3)
    rings = [weight * neighbours(padded, 3, 4, distance) for distance, weight in enumerate(WEIGHTS[1:], 1)]
    return 2 * u - previous + 0.05 * speed * total([3 * WEIGHTS[0] * u, *rings])


def wave(steps: int, ops: Ops, previous: Array, current: Array, speed: Array) -> Sequence[Array]:
    return ops.repeat(steps, lambda _, previous, u: (u, wave_step(ops, previous, u, speed)), previous, current)


def wave_energy(steps: int, ops: Ops, start: Array, speed: Array) -> Array:
    u = wave(steps, ops, start, start, speed)[1]
    return ops.sum(u * u)


def wave_gradient(steps: int, ops: Ops, start: Array, speed: Array) -> Array:
    return ops.grad(lambda speed: wave_energy(steps, ops, start, speed), speed, "f32")


def survey(steps: int, ops: Ops, previous: Array, current: Array, speed: Array, record: Array) -> Sequence[Array]:
    """Waves from a point source, with a line of receivers written to `record` at each step."""

    def step(number: Array, previous: Array, u: Array, record: Array) -> Sequence[Array]:
        new = wave_step(ops, previous, u, speed)
        pulse = ops.function("sin", 0.3 * ops.cast(number, "f32"))
        new = ops.update(new, new[5:6, 6:7, 7:8] + pulse, [5, 6, 7])
        return u, new, ops.dynamic_update(record, new[2:3, :, 9:10], [number, 0, 0])

    return ops.repeat(steps, step, previous, current, record)


def shallow_water(steps: int, ops: Ops, *start: Array) -> Sequence[Array]:
    """Midpoint steps of periodic shallow water on a staggered grid."""
    roll = ops.roll

    def rates(h: Array, u: Array, v: Array) -> Sequence[Array]:
        fx, fy = 0.5 * (h + roll(h, -1, 0)) * u, 0.5 * (h + roll(h, -1, 1)) * v
        head = 9.81 * h + 0.25 * (u * u + roll(u * u, 1, 0) + v * v + roll(v * v, 1, 1))
        spin = 0.1 + (roll(v, -1, 0) - v) - (roll(u, -1, 1) - u)
        return (
            roll(fx, 1, 0) - fx + roll(fy, 1, 1) - fy,
            head - roll(head, -1, 0) + 0.5 * (spin * v + roll(spin * v, 1, 1)),
            head - roll(head, -1, 1) - 0.5 * (spin * u + roll(spin * u, 1, 0)),
        )

    def step(_: Array, *state: Array) -> Sequence[Array]:
        middle = [field + 0.005 * rate for field, rate in zip(state, rates(*state), strict=True)]
        return [field + 0.01 * rate for field, rate in zip(state, rates(*middle), strict=True)]

    return ops.repeat(steps, step, *start)


def conjugate_gradient(steps: int, ops: Ops, b: Array) -> Array:
    """Iterations towards the solution of Poisson's equation in a cube."""

    def step(_: Array, x: Array, r: Array, p: Array, norm: Array) -> Sequence[Array]:
        q = 6 * p - neighbours(ops.pad(p, 1, 3), 3)
        alpha = norm / ops.sum(p * q)
        r = r - alpha * q
        new_norm = ops.sum(r * r)
        return x + alpha * p, r, r + new_norm / norm * p, new_norm

    return ops.repeat(steps, step, b * 0, b, b, ops.sum(b * b))[0]


def traces(axis: int, ops: Ops, matrices: Array) -> Array:
    return ops.vmap(lambda matrix: ops.einsum("ii->", matrix), matrices, axis)


def softmax(ops: Ops, x: Array) -> Array:
    e = ops.function("exp", x - ops.row_max(x))
    return e / ops.row_sum(e)


def perceptron(ops: Ops, x: Array, w1: Array, w2: Array) -> Array:
    return ops.einsum("bh,ho->bo", ops.function("tanh", 0.05 * ops.einsum("bi,ih->bh", x, w1)), w2)


def exchanges(count: int, ops: Ops, x: Array) -> Sequence[Array]:
    return ops.repeat(count, lambda _, x: ops.halo_exchange(x, 2), x)


def real_ffts(steps: int, ops: Ops, u: Array) -> Sequence[Array]:
    """To the spectrum and back, with a product in between."""
    return ops.repeat(steps, lambda _, u: ops.irfft(0.9 * ops.rfft(u)), u)


def pencil_ffts(steps: int, ops: Ops, u: Array) -> Sequence[Array]:
    """Likewise by complex transforms, as jaxDecomp has no others."""
    return ops.repeat(steps, lambda _, u: ops.function("real", ops.pencil_ifft(0.9 * ops.pencil_fft(u))), u)
