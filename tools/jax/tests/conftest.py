"""Every test runs on four irc devices. JAX's CPU back end, which has as many, gives the values to expect."""

import os
import subprocess
import sys
import tempfile
import textwrap

import pytest

CACHE = tempfile.TemporaryDirectory()
os.environ.update(JAX_PLATFORMS="irc", JAX_NUM_CPU_DEVICES="4", IRC_TARGET="cpu", IRC_CACHE_DIR=CACHE.name)

PRELUDE = "import jax, jax.numpy as jnp, numpy as np\n"


@pytest.fixture
def script(tmp_path):
    """Runs Python source in a process of its own, with more variables and perhaps under a launcher."""

    def run(source, launcher=(), status=0, **variables):
        path = tmp_path / "simulation.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        command = [*launcher, sys.executable, str(path)]
        done = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, check=False, timeout=120
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
