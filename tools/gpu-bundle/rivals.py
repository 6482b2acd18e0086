"""What irc's times are set beside. Each runs in a process of its own, so that it has the GPU's memory to itself.

`rivals.py copy|JOB small|full` prints the median seconds.
"""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable

from jobs import SMALL_STEPS, TIMED_STEPS, Job, jobs

RUNS = 5


def timed_jobs(small: bool) -> dict[str, Job]:
    return jobs(small, SMALL_STEPS if small else TIMED_STEPS)


def copied_bytes(small: bool) -> int:
    return 1 << (20 if small else 30)


def median_seconds(run: Callable[[], object]) -> float:
    def timed() -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    run()
    return statistics.median(timed() for _ in range(RUNS))


def time_copy(small: bool) -> float:
    try:
        driver = ctypes.CDLL("libcuda.so")
    except OSError:
        driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUDA error {status}")

    context, source, target = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_uint64()
    size, repeats = ctypes.c_size_t(copied_bytes(small)), 10
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    for address in (source, target):
        call("cuMemAlloc_v2", ctypes.byref(address), size)
        call("cuMemsetD8Async", address, 1, size, None)

    def copy() -> None:
        for _ in range(repeats):
            call("cuMemcpyDtoDAsync_v2", target, source, size, None)
        call("cuCtxSynchronize")

    return median_seconds(copy) / repeats


def time_jax(name: str, small: bool) -> float:
    import jax
    from jax_ops import JaxOps
    from workloads import DTYPES

    jax.config.update("jax_enable_x64", True)
    if jax.default_backend() != "gpu" and not small:
        sys.exit("JAX sees no GPU")
    job = timed_jobs(small)[name]
    inputs = [jax.numpy.ones(each.shape, DTYPES[each.dtype]) for each in job.inputs]
    compiled = jax.jit(lambda *arrays: job.model(JaxOps(), *arrays))
    return median_seconds(lambda: jax.block_until_ready(compiled(*inputs)))


if __name__ == "__main__":
    subject, size = sys.argv[1:]
    print(time_copy(size == "small") if subject == "copy" else time_jax(subject, size == "small"))
