"""The rows that time what leaves a run: snapshots, and arrays that other code borrows."""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from peers import Figures
from trial import HERE, call

ROOT = HERE.resolve().parents[1]


def snapshots(series: str, irc: Path, quick: bool) -> Figures:
    """Whole commands, with the last snapshot's wait. The files go to the checkout's own disk."""
    n, calls = (32, 3) if quick else (256, 12)
    program = [str(ROOT / "examples/scaling/heat.json"), f"--size=n={n}", "--mesh=x=1,y=1", "--target=cpu"]
    command: list[str | Path] = [irc, "run", *program, "--input=1", f"--calls={calls}"]
    (ROOT / "out").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="irc-bench-", dir=ROOT / "out") as scratch:
        folder = Path(scratch, "series")

        def seconds(*options: str) -> float:
            start = time.perf_counter()
            call([*command, *options])
            elapsed = time.perf_counter() - start
            shutil.rmtree(folder, ignore_errors=True)
            os.sync()
            return elapsed

        # In turns, so that a drift in the machine's speed touches both alike.
        rounds = [(seconds(), seconds(f"--snapshots={folder / series}")) for _ in range(5)]
    return {
        "size": f"{n}×{n}×{n} f64, {calls} calls of 100 steps",
        "plain_s": median(each for each, _ in rounds),
        "with_s": median(each for _, each in rounds),
    }


def boundary(way: str, quick: bool) -> Figures:
    """Two cases of `boundary` in tools/call-bench."""
    brief = ["--warm-up-time=0.1", "--measurement-time=0.1"] if quick else []
    target = [f"--manifest-path={ROOT / 'Cargo.toml'}", "--bench=calls"]
    call(["cargo", "bench", "--quiet", *target, "--", f"boundary/(resident|{way})", *brief])

    def seconds(case: str) -> float:
        folder = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "criterion/boundary", case, "new")
        return json.loads((folder / "estimates.json").read_text())["median"]["point_estimate"] / 1e9

    return {"size": "256×256×256 f64, one step", "plain_s": seconds("resident"), "with_s": seconds(way)}
