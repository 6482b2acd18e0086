"""irc as a back end of JAX. Install it, and run a script with `JAX_PLATFORMS=irc`.

JAX finds this package by itself, so a script need not import it. Importing it does not import JAX.
"""

PLATFORM = "irc"


def initialize() -> None:
    """Registers the back end, if `jax_platforms` names it. JAX calls this before it opens any."""
    import jax

    if PLATFORM in (jax.config.jax_platforms or "").split(","):
        from . import _backend

        _backend.register()
