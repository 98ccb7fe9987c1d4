"""scikit-learn's parameters: which an estimator honours, and which values make sense."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from jaxml.core.types import PyTree

# The parameters that an estimator honours, each with the values that it takes beside the default.
Supported: TypeAlias = Mapping[str, tuple[object, ...] | None]
ANY = None
# Among the values that are taken, it stands for any callable.
FUNCTION = "a function"

# The defaults of parameters that scikit-learn is retiring or changing.
_PLACEHOLDERS = ("deprecated", "warn")
# A limit on iterations that scikit-learn's solvers rarely need is this many of jaxml's.
_AMPLE_ITERATIONS = 5000


def any_value_of(*names: str) -> dict[str, tuple[object, ...] | None]:
    """Parameters that are honoured in full."""
    return dict.fromkeys(names, ANY)


# These only pick or tune a solver, or say how to run it, so every estimator takes them.
_ALWAYS = (
    any_value_of(
        "random_state", "copy", "copy_X", "copy_x", "n_jobs", "verbose", "verbose_interval"
    )
    | any_value_of("solver", "svd_solver", "whiten_solver", "algorithm", "gcv_mode", "selection")
    | any_value_of("tol", "max_iter", "max_fun", "warm_start", "dual", "precompute", "shrinking")
    | any_value_of("cache_size", "leaf_size", "iterated_power", "n_oversamples")
    | any_value_of("power_iteration_normalizer")
)

_RANGES: dict[str, tuple[tuple[str, ...], Callable[[np.ndarray], np.ndarray]]] = {
    "above 0": (("C", "Cs", "eps", "intercept_scaling", "min_samples_leaf", "p"), lambda x: x > 0),
    "at least 0": (
        ("alpha", "alphas", "tol", "reg_covar", "ccp_alpha", "min_impurity_decrease", "gamma"),
        lambda x: x >= 0,
    ),
    "at least 1": (
        ("n_neighbors", "n_clusters", "max_depth", "n_iter_no_change"),
        lambda x: x >= 1,
    ),
    "at least 2": (("max_leaf_nodes",), lambda x: x >= 2),
    "a share, or at least 2": (
        ("min_samples_split",),
        lambda x: x > (1 if x.dtype.kind == "i" else 0),
    ),
    "from 0 to 1": (("l1_ratio", "l1_ratios", "momentum"), lambda x: (x >= 0) & (x <= 1)),
    "from 0 to 0.5": (("min_weight_fraction_leaf",), lambda x: (x >= 0) & (x <= 0.5)),
}


def refuse_unsupported(estimator: BaseEstimator, supported: Supported) -> None:
    """Raise for a parameter that jaxml would not heed, or a number that is out of range."""
    given = estimator.get_params(deep=False)
    honoured = {**_ALWAYS, **supported}
    for name, parameter in inspect.signature(estimator._like).parameters.items():
        others = honoured.get(name, ())
        if others is ANY or name not in given:
            continue
        if callable(given[name]) and FUNCTION in others:
            continue
        allowed: list[PyTree] = [parameter.default, *others]
        if not any(np.array_equal(given[name], x) for x in allowed):
            raise unsupported(estimator, name, f"It takes {' or '.join(map(repr, allowed))}")

    for requirement, (names, holds) in _RANGES.items():
        for name in filter(given.__contains__, names):
            value = np.asarray(given[name])
            if value.dtype.kind in "iuf" and not holds(value).all():
                raise ValueError(f"{name} must be {requirement}, not {given[name]!r}.")


def unsupported(estimator: BaseEstimator, name: str, remedy: str) -> ValueError:
    """The error for this parameter's value."""
    value = estimator.get_params(deep=False)[name]
    return ValueError(f"{type(estimator).__name__} does not support {name}={value!r}. {remedy}.")


def is_set(estimator: BaseEstimator, name: str) -> bool:
    """Whether this scikit-learn has the parameter, and it holds more than a placeholder."""
    given = estimator.get_params(deep=False)
    if name not in given:
        return False
    return not (isinstance(given[name], str) and given[name] in _PLACEHOLDERS)


def iteration_limit(estimator: BaseEstimator) -> int:
    """jaxml's iterations are not scikit-learn's, so only a limit under the default is binding."""
    default = inspect.signature(estimator._like).parameters["max_iter"].default
    if default is not None and estimator.max_iter < default:
        return estimator.max_iter
    return max(estimator.max_iter or 0, _AMPLE_ITERATIONS)


def count_of(share_or_count: float, rows: int) -> int:
    """A number of rows, which scikit-learn also takes as a share of them all."""
    if isinstance(share_or_count, numbers.Integral):
        return int(share_or_count)
    return int(np.ceil(share_or_count * rows))


def storing_init(like: type) -> Callable[..., None]:
    """An ``__init__`` with the signature of this class's, which only stores its arguments."""
    signature = inspect.signature(like.__init__)  # type: ignore[misc]

    def __init__(*args: object, **options: object) -> None:
        bound = signature.bind(*args, **options)
        bound.apply_defaults()
        estimator = bound.arguments.pop("self")
        vars(estimator).update(bound.arguments)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__
