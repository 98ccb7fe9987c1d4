"""Calling jaxml in the precision of the data, whatever JAX is set to, and leaving no trace."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import numpy as np
from sklearn import exceptions

from jaxml.core import fit
from jaxml.core.types import PyTree
from jaxml.core.warn import STAND_IN


class ConvergenceWarning(fit.ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter for either jaxml's or scikit-learn's catches it."""


A = ParamSpec("A")
T = TypeVar("T")


def in_precision(function: Callable[A, T], *, of: PyTree) -> Callable[A, T]:
    """``function``, in float64 if any leaf ``of`` this is, and otherwise in float32.

    The arrays that it returns are NumPy's, and the caller's own to write to.
    """
    x64 = any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(of))

    def call(*args: A.args, **kwargs: A.kwargs) -> T:
        args, kwargs = jax.tree.map(_new_view, (args, kwargs))
        token = STAND_IN.set(ConvergenceWarning)
        try:
            with jax.enable_x64(x64):
                return jax.tree.map(_host_copy, function(*args, **kwargs))
        finally:
            STAND_IN.reset(token)

    return call


def _new_view(leaf: object) -> object:
    """JAX must never see the user's own array object under another x64 setting than theirs.

    It remembers the object's width for as long as a trace that read it lives. Their traces would
    give us a float64 table in 32 bits, and ours would break their functions in turn.
    """
    return leaf.view() if isinstance(leaf, np.ndarray) else leaf


def _host_copy(leaf: object) -> object:
    return np.array(leaf) if isinstance(leaf, jax.Array | np.ndarray) else leaf
