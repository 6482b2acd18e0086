"""The shared library that holds all of irc."""

import ctypes
import functools
import os
import sys
from pathlib import Path


def path() -> Path:
    """The wheel's own, unless `IRC_JAX_LIBRARY` names another build."""
    return Path(os.environ.get("IRC_JAX_LIBRARY") or Path(__file__).with_name("libirc_jax.so"))


@functools.cache
def load() -> ctypes.CDLL:
    _offer_libdevice()
    return ctypes.CDLL(str(path()))


def _offer_libdevice() -> None:
    """The library cannot tell where Python's packages are, unless their environment is activated."""
    for folder in sys.path:
        for file in Path(folder).glob("nvidia/*/nvvm/libdevice/libdevice.10.bc"):
            os.environ.setdefault("IRC_LIBDEVICE", str(file.absolute()))
