"""What each row measures. Its name is `TABLE/ROW`, and `report` has the columns of each table."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from boundary_rows import boundary, snapshots
from package_rows import SIMULATIONS, multigrid, package
from peers import CORES, Figures
from solver_rows import SOLVERS, solver
from trial import Trial, on_ranks

# It takes the `irc` command, and whether to use small sizes.
Row = Callable[[Path, bool], Figures]

SPEED = [
    "heat3d_periodic", "heat3d_walls", "heat2d_walls", "wave3d", "wave3d_survey", "shallow_water", "poisson_cg",
    "batched_trace", "batch_last_trace", "transpose", "small_grid_loop", "softmax", "sum", "perceptron", "fft3d",
]  # fmt: skip

# XLA is sometimes faster with one device on all cores, and sometimes with a device for each.
XLA_MESHES = sorted({(1, 1), (CORES, 1)})
TWO_BY_TWO = ("--mesh", "x=2,y=2")


def speed(trial: Trial) -> Figures:
    xla = trial.peer("xla", meshes=XLA_MESHES)
    for path in trial.programs:
        trial.check(path)
    ours = [trial.bench(path) for path in trial.programs]
    return {
        "irc_s": max(each["median_s"] for each in ours),
        "xla_s": xla["median_s"],
        "devito_s": trial.peer("devito")["median_s"] if trial.workload.equation else None,
        "copy_s": trial.peer("copy")["median_s"] if trial.workload.passes else None,
        "irc_compile_s": max(each["compile_s"] for each in ours),
        "xla_compile_s": xla["compile_s"],
    }


def halo(trial: Trial) -> Figures:
    (path,), count = trial.programs, trial.workload.steps
    theirs = trial.peer("xla", meshes=[(2, 2)])
    trial.check(path, *TWO_BY_TWO)
    return {"irc_s": trial.bench(path, *TWO_BY_TWO)["median_s"] / count, "jaxdecomp_s": theirs["median_s"] / count}


def pencils(trial: Trial) -> Figures:
    (path,) = trial.programs
    theirs = trial.peer("xla", meshes=[(2, 2)])
    trial.check(path, *TWO_BY_TWO)
    ours = trial.bench(path, *TWO_BY_TWO)
    return {
        "irc_s": ours["median_s"],
        "jaxdecomp_s": theirs["median_s"],
        "irc_planned_bytes": 4 * trial.explain(path, *TWO_BY_TWO)["peak_bytes"],
        "jaxdecomp_planned_bytes": theirs["planned_bytes"],
        "irc_resident_bytes": ours["resident_bytes"],
        "jaxdecomp_resident_bytes": theirs["resident_bytes"],
    }


def mpi(trial: Trial) -> Figures:
    path = trial.programs[0]

    def ranks(count: int, threads: int) -> float:
        launcher, flags = on_ranks(count, threads)
        return trial.bench(path, *flags, launcher=launcher)["median_s"]

    return {"one_rank_s": ranks(1, 1), "two_ranks_s": ranks(2, 1), "two_threads_s": ranks(1, 2)}


def sums(trial: Trial) -> Figures:
    (path,) = trial.programs
    trial.peer("xla", meshes=[(1, 1)])
    trial.check(path, "--sums", "reproducible")
    # In turns, so that a drift in the machine's speed touches both alike.
    kinds = ("fast", "reproducible")
    rounds = [[trial.bench(path, "--sums", kind)["median_s"] for kind in kinds] for _ in range(2)]
    return {f"{kind}_s": min(times) for kind, times in zip(kinds, zip(*rounds, strict=True), strict=True)}


def gradient(checkpoint_runs: int, trial: Trial) -> Figures:
    (path,), forward = trial.programs, Trial(trial.irc, "wave_energy", trial.quick)
    jax = trial.peer("xla", meshes=[(1, 1)], checkpoint_runs=checkpoint_runs)
    flags, planned = within_memory(trial, path, jax["planned_bytes"])
    trial.check(path, *flags)
    ours = trial.bench(path, *flags)
    return {
        "irc_s": ours["median_s"],
        "forward_s": forward.bench(forward.programs[0])["median_s"],
        "jax_s": jax["median_s"],
        "irc_planned_bytes": planned,
        "jax_planned_bytes": jax["planned_bytes"],
        "irc_resident_bytes": ours["resident_bytes"],
        "jax_resident_bytes": jax["resident_bytes"],
    }


def within_memory(trial: Trial, path: Path, limit: int) -> tuple[list[str], int]:
    """The flags with the largest checkpoint budget whose plan fits in `limit` bytes, if any does, and that plan's."""
    for twentieths in range(20, 0, -1):
        flags = ["--checkpoint-memory", str(limit * twentieths // 20)]
        planned = trial.explain(path, *flags)["peak_bytes"]
        if planned <= limit:
            break
    return flags, planned


def stablehlo(trial: Trial) -> Figures:
    (path,), exported = trial.programs, trial.folder / "program.mlir"
    xla = trial.peer("export") | trial.peer("xla", meshes=[(1, 1)])
    trial.check(exported)
    transfers = [step["description"] for step in trial.explain(exported)["steps"] if step["kind"] == "exchange"]
    # In turns, so that a drift in the machine's speed touches both alike.
    times = [(trial.bench(exported)["median_s"], trial.bench(path, *TWO_BY_TWO)["median_s"]) for _ in range(2)]
    return {
        "stablehlo_s": min(each for each, _ in times),
        "json_s": min(each for _, each in times),
        "irc_gathers": sum("halo" not in transfer for transfer in transfers),
        "xla_gathers": xla["gathers"],
    }


def on_workload(name: str, measure: Callable[[Trial], Figures]) -> Row:
    def row(irc: Path, quick: bool) -> Figures:
        trial = Trial(irc, name, quick)
        return measure(trial) | {"size": trial.workload.size()}

    return row


def on_package(name: str) -> Row:
    return lambda _, quick: package(name, quick)


ROWS: dict[str, Row] = {
    **{f"packages/{name}": on_package(name) for name in SIMULATIONS},
    **{f"speed/{name}": on_workload(name, speed) for name in SPEED},
    "multigrid/v_cycle": lambda _, quick: multigrid(quick),
    "halo/halo_exchange": on_workload("halo_exchange", halo),
    "pencils/pencil_fft": on_workload("pencil_fft", pencils),
    "mpi/heat3d_periodic": on_workload("heat3d_periodic", mpi),
    **{f"mpi/{name}": partial(solver, name) for name in SOLVERS},
    **{f"sums/{name}": on_workload(name, sums) for name in ("sum", "long_sum", "poisson_cg")},
    "boundary/zarr_snapshots": partial(snapshots, "run.zarr"),
    "boundary/vtk_snapshots": partial(snapshots, "run.pvd"),
    "boundary/borrowed_shard": lambda _, quick: boundary("borrowed", quick),
    "boundary/copied_shard": lambda _, quick: boundary("copied", quick),
    "gradient/each_step": on_workload("wave_gradient", partial(gradient, 1)),
    "gradient/two_levels": on_workload("wave_gradient", partial(gradient, 10)),
    "stablehlo/heat_roll": on_workload("heat_roll", stablehlo),
    "stablehlo/heat_at_set": on_workload("heat_at_set", stablehlo),
}
