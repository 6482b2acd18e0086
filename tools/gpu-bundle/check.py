"""Checks irc's values on this machine's GPUs, and times it beside JAX and a device-to-device copy.

Each line is printed as soon as it is known, and no failure stops the rest.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import npy
from jobs import Job
from rivals import RUNS, copied_bytes, timed_jobs

HERE = Path(__file__).resolve().parent
RUNNER = HERE / "irc-run"
# No one command should take nearly this many seconds.
PATIENCE = 120
# A borrowed GPU is seldom to be had for long, so what is not done by then fails.
DEADLINE = time.monotonic() + 8 * 60


class Failure(Exception):
    pass


def output_of(*command: str | Path, folder: Path = HERE) -> str:
    seconds = min(PATIENCE, DEADLINE - time.monotonic())
    if seconds <= 0:
        raise Failure("the deadline has passed")
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired as error:
        raise Failure(f"no result in {seconds:.0f} seconds") from error
    if done.returncode:
        raise Failure(done.stderr.strip() or f"exit status {done.returncode}")
    return done.stdout


def check_program(program: Path) -> str | None:
    """Says what is wrong."""
    folder = program.parent
    case = json.loads((folder / "case.json").read_text())
    with tempfile.TemporaryDirectory() as out:
        try:
            output_of(RUNNER, program, "--target", "cuda", "--output-dir", out, *case["arguments"], folder=folder)
        except Failure as failure:
            return str(failure)
        for name in case["outputs"]:
            file = f"{name}.npy"
            if fault := npy.difference(Path(out, file), folder / "expected" / file, case["is_exact"]):
                return f"{name} {fault}"
    return None


def check_values(quick: bool) -> bool:
    def is_wanted(program: Path) -> bool:
        return not (quick and json.loads((program.parent / "case.json").read_text())["is_large"])

    programs = sorted(filter(is_wanted, HERE.glob("cases/*/*.ircx")))
    failures = 0
    # Most of a program's time is the driver starting up.
    with ThreadPoolExecutor(8) as pool:
        for program, fault in zip(programs, pool.map(check_program, programs), strict=True):
            name = f"{program.parent.name} ({program.stem})"
            print(f"FAILED {name}: {fault}" if fault else f"ok     {name}", flush=True)
            failures += fault is not None
    print(f"{len(programs) - failures} of {len(programs)} programs gave the expected values\n")
    return failures == 0


def time_rival(subject: str, size: str) -> float:
    return float(output_of(sys.executable, "rivals.py", subject, size))


def time_job(name: str, job: Job, size: str, copy_rate: float, with_jax: bool) -> None:
    """Prints the figures of its row."""
    if job.is_exact:
        program = f"jobs/{name}-{size}-checksums.ircx"
        on_gpu, on_cpu = (output_of(RUNNER, program, "--target", target) for target in ("cuda", "cpu"))
        if on_gpu != on_cpu:
            raise Failure(f"its checksums are\n{on_gpu}on the GPU, and\n{on_cpu}on the CPU")
    figures = output_of(RUNNER, "bench", f"jobs/{name}-{size}.ircx", "--target", "cuda", "--runs", str(RUNS), "--json")
    seconds = json.loads(figures)["median_s"]
    rate = job.moved_bytes() / seconds
    print(f"{1e3 * seconds:10.2f}{rate / 1e9:10.1f}{rate / copy_rate:10.2f}", end="", flush=True)
    if with_jax:
        theirs = time_rival(name, size)
        print(f"{1e3 * theirs:10.2f}{theirs / seconds:10.2f}", end="")


def time_jobs(quick: bool, with_jax: bool) -> bool:
    size = "small" if quick else "full"
    copy_rate = 2 * copied_bytes(quick) / time_rival("copy", size)
    print(f"A device-to-device copy reads and writes {copy_rate / 1e9:.1f} GB/s.\n")
    print(f"{'program':16}{'irc, ms':>10}{'GB/s':>10}{'x copy':>10}{'JAX, ms':>10}{'x JAX':>10}")
    passed = True
    for name, job in timed_jobs(quick).items():
        print(f"{name:16}", end="")
        try:
            time_job(name, job, size, copy_rate, with_jax)
            print(flush=True)
        except Failure as failure:
            print(f" FAILED: {failure}", flush=True)
            passed = False
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to try this script itself")
    parser.add_argument("--no-jax", action="store_true", help="leave JAX out")
    parser.add_argument("--values-only", action="store_true", help="time nothing")
    options = parser.parse_args()
    try:
        print(output_of(RUNNER, "doctor"))
        passed = check_values(options.quick)
        if not options.values_only:
            passed &= time_jobs(options.quick, not options.no_jax)
    except Failure as failure:
        sys.exit(f"error: {failure}")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
