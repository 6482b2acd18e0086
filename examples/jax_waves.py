"""Exports a JAX simulation, runs it with irc on four MPI ranks, and checks the result against JAX's own.

Usage: python examples/jax_waves.py [PATH_OF_IRC]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

SIZE, STEPS = 256, 400


def simulate(speed: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Waves from a point source in a walled pond: the last surface, and what a line of receivers saw at each step."""

    def step(state: tuple[jax.Array, jax.Array], time: jax.Array) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        before, u = state
        laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        inside = 2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + speed[1:-1, 1:-1] ** 2 * laplacian
        after = u.at[1:-1, 1:-1].set(inside).at[SIZE // 3, SIZE // 3].add(jnp.sin(0.2 * time))
        return (u, after), after[SIZE // 2]

    still = jnp.zeros_like(speed)
    (_, surface), record = jax.lax.scan(step, (still, still), jnp.arange(STEPS))
    return surface, record


def main() -> None:
    irc = sys.argv[1] if len(sys.argv) > 1 else "irc"
    jax.config.update("jax_enable_x64", True)
    speed = np.random.default_rng(0).uniform(0.4, 0.6, (SIZE, SIZE))

    # An abstract mesh needs no devices, so a laptop can export for a cluster.
    mesh = jax.sharding.AbstractMesh((2, 2), ("x", "y"))
    argument = jax.ShapeDtypeStruct(speed.shape, speed.dtype, sharding=jax.NamedSharding(mesh, jax.P("x", "y")))
    lowered = jax.jit(simulate, keep_unused=True).trace(argument).lower(lowering_platforms=("cpu",))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "waves.mlir").write_text(lowered.as_text(debug_info=True))
        np.save(folder / "speed.npy", speed)
        files = [f"{folder}/waves.mlir", "--input", f"arg0={folder}/speed.npy", "--output-dir", name]
        subprocess.run(["mpirun", "-n", "4", irc, "run", *files], check=True)
        for k, want in enumerate(jax.jit(simulate)(speed)):
            np.testing.assert_allclose(np.load(folder / f"result{k}.npy"), want, rtol=0, atol=1e-11)
    print("irc and JAX agree")


if __name__ == "__main__":
    main()
