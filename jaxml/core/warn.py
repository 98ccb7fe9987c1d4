"""Warnings that point at the user's own line."""

import inspect
import warnings
from contextvars import ContextVar

_LIBRARIES = ("jaxml", "jax", "contextlib")

# A category to warn with in the place of its bases, as the estimators do.
STAND_IN: ContextVar[type[Warning] | None] = ContextVar("stand_in", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn the nearest caller outside jaxml and JAX."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
        level += 1
    stand_in = STAND_IN.get()
    if stand_in is not None and category in stand_in.__bases__:
        category = stand_in
    warnings.warn(message, category, stacklevel=level)
