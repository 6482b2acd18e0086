"""The `irc` and `irc-run` commands, which the shared library holds. They do not load JAX."""

import ctypes
import os
import signal
import sys

from . import _library


def irc() -> None:
    _run("irc")


def irc_run() -> None:
    _run("irc-run")


def _run(name: str) -> None:
    """The library ends the process, so Python's handler of Ctrl-C would never get its turn."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    words = [os.fsencode(word) for word in (name, *sys.argv[1:])]
    array = (ctypes.c_char_p * len(words))(*words)
    _library.load().irc_jax_command(ctypes.c_size_t(len(words)), array)
