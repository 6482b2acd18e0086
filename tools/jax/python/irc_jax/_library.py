"""The shared library that holds all of irc."""

import ctypes
import functools
import os
from pathlib import Path


def path() -> Path:
    """The wheel's own, unless `IRC_JAX_LIBRARY` names another build."""
    return Path(os.environ.get("IRC_JAX_LIBRARY") or Path(__file__).with_name("libirc_jax.so"))


@functools.cache
def load() -> ctypes.CDLL:
    return ctypes.CDLL(str(path()))
