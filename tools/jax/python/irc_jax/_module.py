"""Turns the bytecode that jaxlib gives a plug-in into the text that irc reads."""

import threading
from typing import NamedTuple

from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import hlo

from . import _callbacks, _partitioning
from ._partitioning import Unsupported

__all__ = ["Source", "Unsupported", "read"]

# A new context costs several times what a small module does, but an old one keeps every constant that it has seen.
CONTEXT_BYTES = 4 << 20


class Source(NamedTuple):
    name: str
    text: bytes
    number: int


class Contexts:
    """Lends a context to one thread at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.idle: list[tuple[ir.Context, int]] = []

    def take(self) -> tuple[ir.Context, int]:
        """A context, and the bytes that it has read."""
        with self.lock:
            return self.idle.pop() if self.idle else (mlir.make_ir_context(), 0)

    def give_back(self, context: ir.Context, used: int) -> None:
        if used < CONTEXT_BYTES:
            with self.lock:
                self.idle.append((context, used))


_contexts = Contexts()


def read(bytecode: bytes) -> Source:
    context, used = _contexts.take()
    with context, ir.Location.unknown():
        module = hlo.deserialize_portable_artifact(context, bytecode)
        if _partitioning.TARGET.encode() in bytecode:
            _partitioning.expand(module)
        attributes = module.operation.attributes
        name = ir.StringAttr(attributes["sym_name"]).value if "sym_name" in attributes else "main"
        text = module.operation.get_asm(binary=True, enable_debug_info=True, assume_verified=True)
        source = Source(name, text, _callbacks.number_of(module))
    del module, attributes
    _contexts.give_back(context, used + len(bytecode))
    return source
