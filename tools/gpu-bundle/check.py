"""Checks irc's values on this machine's GPUs, and times it beside JAX and a device-to-device copy."""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import npy
from jobs import jobs
from rivals import RUNS, copied_bytes

HERE = Path(__file__).resolve().parent
RUNNER = HERE / "irc-run"
# No one command should take nearly this many seconds.
PATIENCE = 120


class Failure(Exception):
    pass


def output_of(*command: str | Path, folder: Path = HERE) -> str:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE, check=False)
    except subprocess.TimeoutExpired as error:
        raise Failure(f"no result in {PATIENCE} seconds") from error
    if done.returncode:
        raise Failure(done.stderr.strip() or f"exit status {done.returncode}")
    return done.stdout


def check_case(folder: Path) -> str | None:
    """Says what is wrong."""
    case = json.loads((folder / "case.json").read_text())
    with tempfile.TemporaryDirectory() as out:
        try:
            output_of(
                RUNNER, "program.ircx", "--target", "cuda", "--output-dir", out, *case["arguments"], folder=folder
            )
        except Failure as failure:
            return str(failure)
        for position, name in enumerate(case["outputs"]):
            if fault := npy.difference(Path(out, f"{name}.npy"), folder / f"expected-{position}.npy"):
                return f"{name} {fault}"
    return None


def check_values(quick: bool) -> bool:
    cases = sorted((HERE / "cases").iterdir())
    cases = [case for case in cases if not (quick and json.loads((case / "case.json").read_text())["is_large"])]
    failures = 0
    # Most of a case's time is the driver starting up.
    with ThreadPoolExecutor(4) as pool:
        for case, fault in zip(cases, pool.map(check_case, cases), strict=True):
            print(f"FAILED {case.name}: {fault}" if fault else f"ok     {case.name}", flush=True)
            failures += fault is not None
    print(f"{len(cases) - failures} of {len(cases)} programs gave the expected values\n")
    return failures == 0


def time_jobs(quick: bool, with_jax: bool) -> None:
    size = "small" if quick else "full"

    def rival(subject: str) -> float:
        return float(output_of(sys.executable, "rivals.py", subject, size))

    copy_rate = 2 * copied_bytes(quick) / rival("copy")
    print(f"A device-to-device copy reads and writes {copy_rate / 1e9:.1f} GB/s.\n")
    print(f"{'program':14}{'irc, ms':>10}{'GB/s':>10}{'of a copy':>11}{'JAX, ms':>10}{'JAX / irc':>11}")
    for name, job in jobs(quick).items():
        program = f"jobs/{name}-{size}.ircx"
        figures = output_of(RUNNER, "bench", program, "--target", "cuda", "--runs", str(RUNS), "--json")
        seconds = json.loads(figures)["median_s"]
        rate = job.moved_bytes() / seconds
        row = f"{name:14}{1e3 * seconds:10.2f}{rate / 1e9:10.1f}{rate / copy_rate:11.0%}"
        if with_jax:
            theirs = rival(name)
            row += f"{1e3 * theirs:10.2f}{theirs / seconds:11.2f}"
        print(row, flush=True)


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
            time_jobs(options.quick, not options.no_jax)
    except Failure as failure:
        sys.exit(f"error: {failure}")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
