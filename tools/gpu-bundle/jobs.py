"""The programs that the bundle times, at full size and at a small one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import models
from json_ops import Input, JsonOps, Value

# Most depths of temporal blocking divide both, so the kernel that is checked is the one that is timed.
TIMED_STEPS = 120
CHECKED_STEPS = 24
# At the small size, each depth leaves some steps over.
SMALL_STEPS = 7


@dataclass(frozen=True)
class Job:
    model: Callable[..., Any]
    inputs: list[Input]
    steps: int
    # How many arrays like the first input a step must read or write.
    passes: int
    # Whether irc promises the same bits on a CPU and a GPU.
    is_exact: bool = True

    def moved_bytes(self) -> int:
        first = self.inputs[0]
        return self.steps * self.passes * math.prod(first.shape) * int(first.dtype[1:]) // 8

    def checksums(self, ops: JsonOps) -> Sequence[Value]:
        """Runs it on random inputs, and sums the digits of each result as integers, which any order adds alike."""
        noise = [
            ops.op("random", dtype=each.dtype, shape=each.shape, seed=seed, distribution="uniform")
            for seed, each in enumerate(self.inputs)
        ]
        results = self.model(ops, *(0.5 + 0.1 * each for each in noise))
        return [ops.sum(ops.cast(result * 2.0**53, "i64")) for result in results]


def jobs(small: bool, steps: int) -> dict[str, Job]:
    cube = (20, 12, 136) if small else (512,) * 3
    square = (40, 264) if small else (8192,) * 2
    line = (100_003 if small else 1 << 29,)

    def heat(step: Callable[..., Any], shape: tuple[int, ...]) -> Job:
        def model(ops: models.Ops, u: models.Array) -> models.Array:
            return ops.repeat(steps, lambda _, u: step(ops, shape, u), u)

        return Job(model, [Input("f64", shape, "xy")], steps, 2)

    return {
        "heat3d_periodic": heat(models.heat_rolled, cube),
        "heat3d_walls": heat(models.heat_updated, cube),
        "heat2d_walls": heat(models.heat_updated, square),
        "wave3d": Job(partial(models.wave, steps), [Input("f32", cube, "xy")] * 3, steps, 4),
        "shallow_water": Job(partial(models.shallow_water, steps), [Input("f64", square, "xy")] * 3, steps, 6),
        "poisson_cg": Job(partial(models.conjugate_gradient, steps), [Input("f64", cube, "xy")], steps, 9, False),
        "sum": Job(lambda ops, x: ops.sum(x), [Input("f32", line, "x")], 1, 1, False),
    }
