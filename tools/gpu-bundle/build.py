"""Makes a folder that checks and times irc on a machine with a GPU. See docs/gpus.md."""

import argparse
import json
import math
import random
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BENCH = HERE.parent / "bench"
sys.path.append(str(BENCH))

import json_ops
import npy
from jobs import CHECKED_STEPS, SMALL_STEPS, TIMED_STEPS, Job, jobs

SCRIPTS = [HERE / name for name in ("check.py", "jobs.py", "npy.py", "rivals.py")] + [
    BENCH / name for name in ("jax_ops.py", "json_ops.py", "models.py", "workloads.py")
]
MOST_BYTES = 50 << 20
# Of temporal blocking.
DEPTHS = (1, 2, 3, 4)


def write_input(path: Path, dtype: str, shape: list[int], rng: random.Random) -> None:
    """`--cast` turns it into its own dtype. Floats are near 1, so that no model blows up."""
    count = range(math.prod(shape))
    if dtype == "bool":
        npy.write(path, "b1", shape, [rng.random() < 0.5 for _ in count])
    elif dtype[0] in "iu":
        npy.write(path, "i1", shape, [rng.randrange(1, 100) for _ in count])
    else:
        npy.write(path, "f4", shape, [rng.uniform(0.1, 1) for _ in count])


@dataclass(frozen=True)
class Bundle:
    irc: Path
    folder: Path

    def run(self, *arguments: str | Path, folder: Path | None = None) -> str:
        command = [self.irc, *arguments]
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    def add_case(self, name: str, program: Path, variants: dict[str, list[str]], is_exact: bool = False) -> None:
        """The CPU target gives the expected values. `make test` holds it to the reference interpreter.

        `variants` has the options of each way to compile it for the GPU.
        """
        folder = self.folder / "cases" / name
        folder.mkdir(parents=True)
        plan = json.loads(self.run("explain", program, "--json"))
        rng = random.Random(0)
        arguments = ["--cast"]
        for position, each in enumerate(plan["inputs"]):
            write_input(folder / f"{position}.npy", each["dtype"], each["shape"], rng)
            arguments += ["--input", f"{each['name']}={position}.npy"]
        for variant, options in variants.items():
            self.run("compile", program, "--target", "cuda", "--output", folder / f"{variant}.ircx", *options)
        self.run("run", program, "--target", "cpu", "--output-dir", "expected", *arguments, folder=folder)
        case = {
            "arguments": arguments,
            "outputs": [each["name"] for each in plan["outputs"]],
            "is_exact": is_exact,
            "is_large": program.parent.name == "examples",
        }
        (folder / "case.json").write_text(json.dumps(case))

    def compile_job(self, name: str, program: dict[str, object], *options: str) -> Path:
        path = self.folder / "jobs" / f"{name}.json"
        path.write_text(json.dumps(program))
        self.run("compile", path, "--output", path.with_suffix(".ircx"), *options)
        return path

    def add_small_job(self, name: str, job: Job) -> None:
        program = self.compile_job(f"{name}-small", json_ops.program(job.model, job.inputs), "--target", "cuda")
        variants = {"default": [], "on_four": ["--mesh", "x=2,y=2"]}
        if job.is_exact:
            variants |= {f"depth_{depth}": ["--time-tile", str(depth)] for depth in DEPTHS}
        self.add_case(name, program, variants, job.is_exact)

    def add_jobs(self) -> None:
        (self.folder / "jobs").mkdir()
        for name, job in jobs(True, SMALL_STEPS).items():
            self.add_small_job(name, job)
        for name, job in jobs(False, TIMED_STEPS).items():
            self.compile_job(f"{name}-full", json_ops.program(job.model, job.inputs), "--target", "cuda")
        for size in ("small", "full"):
            for name, job in jobs(size == "small", CHECKED_STEPS).items():
                if job.is_exact:
                    # The other machine's processor is not known. Every one beside a GPU has these instructions.
                    program = json_ops.program(job.checksums, [])
                    self.compile_job(f"{name}-{size}-checksums", program, "--cpu", "x86-64-v3")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--irc", type=Path, required=True)
    parser.add_argument("--irc-run", type=Path, required=True, help="best built without MPI")
    parser.add_argument("--output", type=Path, required=True, help="a folder that does not exist yet")
    parser.add_argument("programs", type=Path, nargs="*", help="those whose values are checked")
    options = parser.parse_args()
    bundle = Bundle(options.irc.resolve(), options.output.resolve())

    bundle.folder.mkdir(parents=True)
    for script in SCRIPTS:
        shutil.copy(script, bundle.folder)
    subprocess.run(["strip", options.irc_run, "-o", bundle.folder / "irc-run"], check=True)
    for program in map(Path.resolve, options.programs):
        prefix = "example_" if program.parent.name == "examples" else ""
        bundle.add_case(prefix + program.stem, program, {"default": []})
    bundle.add_jobs()

    total = sum(file.stat().st_size for file in bundle.folder.rglob("*"))
    print(f"{options.output}: {total / 2**20:.1f} MiB. On a machine with a GPU, run `python3 check.py` in it.")
    if total > MOST_BYTES:
        sys.exit(f"that is over the limit of {MOST_BYTES >> 20} MiB")


if __name__ == "__main__":
    main()
