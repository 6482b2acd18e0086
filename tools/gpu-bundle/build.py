"""Makes a folder that checks and times irc on a machine with a GPU. See docs/gpus.md."""

import argparse
import json
import math
import random
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
BENCH = HERE.parent / "bench"
sys.path.append(str(BENCH))

import json_ops
import npy
from jobs import jobs

SCRIPTS = [HERE / name for name in ("check.py", "jobs.py", "npy.py", "rivals.py")] + [
    BENCH / name for name in ("jax_ops.py", "json_ops.py", "models.py", "workloads.py")
]
MOST_BYTES = 50 << 20


def write_input(path: Path, dtype: str, shape: list[int], rng: random.Random) -> None:
    """`--cast` turns it into its own dtype. Floats are near 1, so that no model blows up."""
    count = range(math.prod(shape))
    if dtype == "bool":
        npy.write(path, "b1", shape, [rng.random() < 0.5 for _ in count])
    elif dtype[0] in "iu":
        npy.write(path, "i1", shape, [rng.randrange(1, 100) for _ in count])
    else:
        npy.write(path, "f4", shape, [rng.uniform(0.1, 1) for _ in count])


def add_case(irc: Path, program: Path, folder: Path) -> None:
    """The CPU target gives the expected values. `make test` holds it to the reference interpreter."""

    def run(*arguments: str | Path) -> str:
        return subprocess.run([irc, *arguments], cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    folder.mkdir(parents=True)
    plan, rng = json.loads(run("explain", program, "--json")), random.Random(0)
    arguments = ["--cast"]
    for position, each in enumerate(plan["inputs"]):
        write_input(folder / f"{position}.npy", each["dtype"], each["shape"], rng)
        arguments += ["--input", f"{each['name']}={position}.npy"]
    run("compile", program, "--target", "cuda", "--output", "program.ircx")
    run("run", program, "--target", "cpu", "--output-dir", "expected", *arguments)
    outputs = [each["name"] for each in plan["outputs"]]
    for position, name in enumerate(outputs):
        (folder / "expected" / f"{name}.npy").replace(folder / f"expected-{position}.npy")
    shutil.rmtree(folder / "expected")
    case = {"arguments": arguments, "outputs": outputs, "is_large": program.parent.name == "examples"}
    (folder / "case.json").write_text(json.dumps(case))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--irc", type=Path, required=True)
    parser.add_argument("--irc-run", type=Path, required=True, help="best built without MPI")
    parser.add_argument("--output", type=Path, required=True, help="a folder that does not exist yet")
    parser.add_argument("programs", type=Path, nargs="*", help="those whose values are checked")
    options = parser.parse_args()
    irc, bundle = options.irc.resolve(), options.output.resolve()

    (bundle / "jobs").mkdir(parents=True)
    for script in SCRIPTS:
        shutil.copy(script, bundle)
    subprocess.run(["strip", options.irc_run, "-o", bundle / "irc-run"], check=True)
    for program in options.programs:
        prefix = "example_" if program.resolve().parent.name == "examples" else ""
        add_case(irc, program.resolve(), bundle / "cases" / (prefix + program.stem))
    for size in ("small", "full"):
        for name, job in jobs(size == "small").items():
            program = bundle / "jobs" / f"{name}-{size}.json"
            program.write_text(json.dumps(json_ops.program(job.model, job.inputs)))
            compiled = ["compile", program, "--target", "cuda", "--output", program.with_suffix(".ircx")]
            subprocess.run([irc, *compiled], check=True, stdout=subprocess.DEVNULL)
            if size == "small":
                add_case(irc, program, bundle / "cases" / name)

    total = sum(file.stat().st_size for file in bundle.rglob("*"))
    print(f"{options.output}: {total / 2**20:.1f} MiB. On a machine with a GPU, run `python3 check.py` in it.")
    if total > MOST_BYTES:
        sys.exit(f"that is over the limit of {MOST_BYTES >> 20} MiB")


if __name__ == "__main__":
    main()
