"""The installed wheel: what it needs of the machine, its commands, and how it finds MPI."""

import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from irc_jax import _library

COMMANDS = Path(sys.executable).parent
SUM = Path(__file__).parents[3] / "examples/sum.json"
TOTAL = "total: f32[] = 4999999"

OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


@pytest.fixture
def command(tmp_path):
    """Runs a command with only the wheel's own on its path: no linker, compiler or launcher."""

    def run(*words, status=0, **variables):
        environment = os.environ | {"PATH": str(COMMANDS)} | variables
        done = subprocess.run(
            words, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(params=["mpirun.openmpi", "mpirun.mpich"])
def launcher(request):
    program = shutil.which(request.param)
    assert program, f"{request.param} is not on the PATH: see tools/setup"
    return [program, "-n", "4"]


def test_the_library_needs_only_what_every_linux_has():
    listing = subprocess.check_output(["ldd", _library.path()], text=True)
    found = re.findall(r"(\S+)\.so\S* => (\S+)", listing)
    outside = {name for name, path in found if "irc_jax.libs" not in path}
    assert "libc" in outside
    assert outside <= {"libc", "libm", "libz", "libstdc++", "libgcc_s", "libdl", "libpthread", "librt"}
    assert "mpi" not in " ".join(name for name, _ in found)


def test_the_commands_compile_and_run(command):
    assert command("irc", "--version").stdout == f"irc {importlib.metadata.version('irc-jax')}\n"
    command("irc", "compile", SUM, "--target", "cpu", "-o", "sum.ircx")
    assert TOTAL in command("irc-run", "sum.ircx").stdout
    assert "absent.json" in command("irc", "run", "absent.json", status=1).stderr
    assert "Usage: irc-run" in command("irc-run", "run", "--novel", status=2).stderr


def test_ctrl_c_ends_a_command(tmp_path):
    program = tmp_path / "program.json"
    os.mkfifo(program)
    # A shell's background job ignores SIGINT, and its children inherit that.
    command = ["env", "--default-signal=INT", COMMANDS / "irc", "run", program]
    # The pipe opens once the command reads it.
    with subprocess.Popen(command) as process, program.open("w"):
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=120) == -signal.SIGINT


def test_a_script_needs_no_tool_and_no_mpi_and_keeps_no_file_open(script):
    source = """
        import os

        def compile_and_count(size):
            jnp.sin(np.ones(size, np.float32)).block_until_ready()
            return len(os.listdir("/proc/self/fd"))

        print(len({compile_and_count(size) for size in range(1, 9)}), "libmpi" in open("/proc/self/maps").read())
    """
    assert script(source, PATH="").stdout == "1 False\n"


def test_a_command_runs_under_either_launcher(command, launcher):
    done = command(*launcher, "irc", "run", SUM, PATH=f"{COMMANDS}:{os.environ['PATH']}", **OPEN_MPI)
    assert done.stdout.count(TOTAL) == 1


def test_a_script_runs_under_either_launcher(script, launcher):
    source = """
        want = np.arange(64, dtype=np.float32).reshape(8, 8)
        rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
        turn = jax.jit(lambda u: jnp.roll(u, 1, 0) + u.T, out_shardings=rows)
        u = turn(jax.device_put(want, rows))
        [shard] = u.addressable_shards
        np.testing.assert_array_equal(shard.data, (np.roll(want, 1, 0) + want.T)[shard.index])
        print(f"{jax.process_index()} of {jax.process_count()}: {u.sum()}\\n", end="")
    """
    lines = script(source, launcher=launcher, **OPEN_MPI).stdout.splitlines()
    assert sorted(lines) == [f"{rank} of 4: 4032.0" for rank in range(4)]


def test_a_launcher_without_a_usable_library_is_an_error(command, script, tmp_path):
    rank = {"OMPI_COMM_WORLD_SIZE": "2"}
    # The loader stops at the first file of that name, and cannot open this one.
    (tmp_path / "libmpi.so.40").touch()
    error = command("irc", "run", SUM, status=1, LD_LIBRARY_PATH=str(tmp_path), **rank).stderr
    assert "no MPI library could be opened" in error and "IRC_MPI_LIBRARY" in error
    assert "absent.so" in script("jax.devices()", status=1, IRC_MPI_LIBRARY="absent.so", **rank).stderr
    assert "has no `MPI_" in command("irc", "run", SUM, status=1, IRC_MPI_LIBRARY="libm.so.6", **rank).stderr
    error = command("irc", "run", SUM, status=1, IRC_MPI_LIBRARY="libmpich.so.12", **rank).stderr
    assert "use the launcher of MPICH" in error
