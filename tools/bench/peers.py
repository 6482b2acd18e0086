"""Times one peer on one workload, in a process of its own. Its argument and its last line of output are JSON."""

import json
import math
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from workloads import DTYPES, Workload, workloads

# Each peer imports its own library, so that no other's threads or memory are in its process.
if TYPE_CHECKING:
    from jax_ops import JaxOps

CORES = len(os.sched_getaffinity(0))

Figures = dict[str, Any]


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call: Callable[[], object]) -> float:
    """Of a call that is warm: at least a second's worth of calls, and three of them unless that passes ten seconds."""
    times = [seconds(call)]
    while sum(times) < 1 or (len(times) < 3 and sum(times) + times[-1] < 10):
        times.append(seconds(call))
    return statistics.median_low(times)


def fastest(calls: Sequence[Callable[[], Any]], keep: Callable[[Any], None] | None = None) -> tuple[int, float]:
    """The position and the median time of the fastest call. `keep` is given the result of the first warm-up.

    A call that takes seconds, and whose warm-up is far behind another's, is not timed again.
    """
    warm_ups: list[float] = []
    for call in calls:
        start = time.perf_counter()
        result = call()
        warm_ups.append(time.perf_counter() - start)
        if keep and len(warm_ups) == 1:
            keep(result)
        del result
    contenders = [k for k, first in enumerate(warm_ups) if first < 1.3 * min(warm_ups) + 0.2]
    median, position = min((median_seconds(calls[k]), k) for k in contenders)
    return position, median


def lower(workload: Workload, spelling: int, mesh_shape: Sequence[int], ops: "JaxOps") -> tuple[Any, list[Any]]:
    import jax

    devices = np.array(jax.devices()[: math.prod(mesh_shape)]).reshape(mesh_shape)
    mesh = jax.sharding.Mesh(devices, ("x", "y"))
    shardings = [jax.NamedSharding(mesh, jax.P(*each.sharding)) for each in workload.inputs]
    types = [jax.ShapeDtypeStruct(each.shape, DTYPES[each.dtype]) for each in workload.inputs]
    model = partial(workload.spellings[spelling], ops)
    return jax.jit(model, in_shardings=shardings).lower(*types), shardings


def xla(workload: Workload, folder: Path, meshes: Sequence[Sequence[int]], checkpoint_runs: int = 0) -> Figures:
    """The best of all spellings and meshes. It leaves its results in `folder`, for irc's to be checked against."""
    import jax
    from jax_ops import JaxOps

    def prepare(spelling: int, mesh: Sequence[int]) -> tuple[Callable[[], Any], Figures]:
        start = time.perf_counter()
        lowered, shardings = lower(workload, spelling, mesh, JaxOps(checkpoint_runs))
        compiled = lowered.compile()
        compile_s, memory = time.perf_counter() - start, compiled.memory_analysis()
        planned = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
        inputs = jax.device_put([np.load(folder / f"arg{k}.npy") for k in range(len(shardings))], shardings)

        def call() -> object:
            return jax.block_until_ready(compiled(*inputs))

        return call, {"compile_s": compile_s, "planned_bytes": planned * math.prod(mesh)}

    def keep(results: object) -> None:
        for k, result in enumerate(jax.tree.leaves(results)):
            np.save(folder / f"want{k}.npy", result)

    # The first compilation of a process also starts the back end, which is not counted.
    jax.jit(lambda x: x + 1)(1)
    candidates = [prepare(spelling, mesh) for spelling in range(len(workload.spellings)) for mesh in meshes]
    best, median = fastest([call for call, _ in candidates], keep)
    return candidates[best][1] | {"median_s": median}


def export(workload: Workload, folder: Path) -> Figures:
    """Saves the StableHLO for a 2×2 mesh, and counts the gathers that XLA makes of it."""
    from jax_ops import JaxOps

    lowered, _ = lower(workload, 0, (2, 2), JaxOps(uses_at=True))
    (folder / "program.mlir").write_text(lowered.as_text())
    return {"gathers": len(re.findall(r" all-gather(?:-start)?\(", lowered.compile().as_text()))}


def devito(workload: Workload, folder: Path) -> Figures:
    """With OpenMP, and the better of its default and its autotuned blocks."""
    from devito import Eq, Function, Grid, Operator, TimeFunction

    first = workload.inputs[0]
    grid = Grid(shape=first.shape, extent=tuple(n - 1.0 for n in first.shape), dtype=DTYPES[first.dtype].type)
    if workload.equation == "wave":
        u = TimeFunction(name="u", grid=grid, space_order=8, time_order=2)
        speed = Function(name="speed", grid=grid)
        speed.data[:] = np.load(folder / "arg2.npy")
        equation = Eq(u.forward, 2 * u - u.backward + 0.05 * speed * u.laplace)
    else:
        u = TimeFunction(name="u", grid=grid, space_order=2)
        around = sum(u.subs(d, d + side * d.spacing) for d in grid.dimensions for side in (-1, 1))
        equation = Eq(u.forward, (1 - 0.2 * grid.dim) * u + 0.1 * around, subdomain=grid.interior)
    u.data[:] = np.load(folder / "arg0.npy")
    operator = Operator([equation], subs=grid.spacing_map)
    apply = partial(operator.apply, time_m=0, time_M=workload.steps - 1)
    apply(autotune=("aggressive", "destructive"))
    tuned = operator._state.get("autotuning", [{}])[-1].get("tuned", {})
    return {"median_s": fastest([apply, partial(apply, **tuned)])[1]}


def copy(workload: Workload, folder: Path) -> Figures:
    """The time that `memcpy` on all cores takes to read and write as many bytes as the steps must."""
    source = np.ones(workload.bytes_a_step() // 2, np.uint8)
    parts = [np.array_split(array, CORES) for array in (np.empty_like(source), source)]
    with ThreadPoolExecutor(CORES) as pool:
        return {"median_s": workload.steps * fastest([lambda: list(pool.map(np.copyto, *parts))])[1]}


def main() -> None:
    peers: dict[str, Callable[..., Figures]] = {"xla": xla, "export": export, "devito": devito, "copy": copy}
    request = json.loads(sys.argv[1])
    workload = workloads(request["quick"])[request["workload"]]
    print(json.dumps(peers[request["peer"]](workload, Path(request["folder"]), **request["options"])))


if __name__ == "__main__":
    main()
