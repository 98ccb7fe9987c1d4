"""From the options of ``svm.fit`` to a kernel and the solver's arguments."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.inputs import Data, as_choice, as_option
from jaxml.core.kernels import Kernel, gamma_of, refuse_two_widths
from jaxml.core.pairs import PairFunction
from jaxml.core.sparse.table import dense_needed, is_sparse
from jaxml.core.spec import Options
from jaxml.models.svm._multiclass import Problems

# Each kernel, with the options that it takes.
_KERNELS = {
    "linear": (),
    "rbf": ("gamma", "sigma"),
    "poly": ("gamma", "degree", "coef0"),
    "precomputed": (),
}
WITH_A_KERNEL = "an svm without kernel='linear'"


def with_gamma(kernel: Kernel, sigma: Array | None, data: Data) -> Kernel:
    if kernel.name not in ("rbf", "poly"):
        return kernel
    return dataclasses.replace(kernel, gamma=gamma_of(kernel.gamma, sigma, data))


def plan(
    data: Data,
    C: Array | None,
    kernel: str | PairFunction,
    n_classes: int,
    multiclass: str,
    probability: bool,
    tol: Array | None,
    max_iter: Array | None,
    **kernel_options: Array | int | None,
) -> Options:
    dtype = data.X.dtype
    default_tol = 1e-6 if dtype == np.float64 else 1e-3
    default_max_iter = 2000 + len(data.X)
    return {
        "C": as_option("C", C, dtype),  # This refuses None, which only loss and gradient take.
        "kernel": _as_kernel(kernel, kernel_options, data.X),
        "sigma": kernel_options["sigma"],
        "problems": Problems(n_classes, multiclass),
        "probability": probability,
        "tol": as_option("tol", default_tol if tol is None else tol, dtype),
        "max_iter": as_option(
            "max_iter", default_max_iter if max_iter is None else max_iter, dtype
        ),
    }


def _as_kernel(name: str | PairFunction, options: Options, X: Array) -> Kernel:
    """Its ``gamma`` is None unless that was given."""
    refuse_two_widths(options["gamma"], options["sigma"])
    takes: tuple[str, ...] = ()
    if not callable(name):
        name = as_choice("kernel", name, _KERNELS)
        takes = _KERNELS[name]
    if is_sparse(X) and name != "linear":
        raise dense_needed(WITH_A_KERNEL)
    for option, value in options.items():
        if value is not None and option not in takes:
            raise ValueError(f"kernel={name!r} has no use for {option}.")
    if name == "precomputed" and X.shape[0] != X.shape[1]:
        raise ValueError(f"a precomputed kernel must be square, not {X.shape}.")
    if name != "poly":
        return Kernel(name, options["gamma"])
    coef0 = 0 if options["coef0"] is None else options["coef0"]
    degree = options["degree"] or 3
    return Kernel(name, options["gamma"], as_option("coef0", coef0, X.dtype), degree)


def fit_checks(data: Data, kernel: Kernel, sigma: Array | None, **_: object) -> list[checks.Check]:
    if kernel.name in ("linear", "rbf"):
        return []
    X = checks.clean(data.X)
    if kernel.name == "precomputed":
        diagonal = jnp.diagonal(X)
    else:
        kernel = with_gamma(kernel, sigma, data)
        diagonal = jax.vmap(lambda x: kernel.between(x[None], x[None])[0, 0])(X)
    return [checks.usable_rows("the kernel of a row with itself", diagonal, data.weights)]
