"""Warnings that point at the user's own line."""

import inspect
import warnings

_LIBRARIES = ("jaxml", "jax", "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn the nearest caller outside jaxml and JAX."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
