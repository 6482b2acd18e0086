"""The programs that the bundle times, at full size and at a small one whose values it checks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import models
from json_ops import Input


@dataclass(frozen=True)
class Job:
    model: Callable[..., Any]
    inputs: list[Input]
    steps: int
    # How many arrays like the first input a step must read or write.
    passes: int

    def moved_bytes(self) -> int:
        first = self.inputs[0]
        return self.steps * self.passes * math.prod(first.shape) * int(first.dtype[1:]) // 8


def jobs(small: bool) -> dict[str, Job]:
    steps = 6 if small else 100
    cube, sea = ((20, 12, 136), (40, 264)) if small else ((512,) * 3, (8192,) * 2)

    def heat(ops: models.Ops, u: models.Array) -> models.Array:
        return ops.repeat(steps, lambda _, u: models.heat_rolled(ops, cube, u), u)

    return {
        "heat": Job(heat, [Input("f64", cube, "xy")], steps, 2),
        "wave": Job(partial(models.wave, steps), [Input("f32", cube, "xy")] * 3, steps, 4),
        "shallow_water": Job(partial(models.shallow_water, steps), [Input("f64", sea, "xy")] * 3, steps, 6),
        "sum": Job(lambda ops, x: ops.sum(x), [Input("f32", (100_003 if small else 1 << 29,), "x")], 1, 1),
    }
