"""What every naive Bayes model declares to the door, and ``update``."""

import dataclasses
import functools

import numpy as np
from jax import Array

from jaxml.core import checks, door
from jaxml.core.cells import Categories, Layout, Numbers
from jaxml.core.fit import Fit
from jaxml.core.inputs import Data, Sizes, as_numbers, cast, refuse_stacked
from jaxml.core.options import N_CLASSES, Option
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.models._bayes.counting import Recipe, add_rows, solve, sums_to_one
from jaxml.models._bayes.posteriors import NaiveBayes


def update(fit: Fit, X: TableLike, y: VectorLike, *, weights: VectorLike | None = None) -> Fit:
    """The fit to all rows so far and these. Its ``loss`` is that of these alone.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``.

    It is pure, so it can run in ``lax.scan``.
    """
    return door.run_update(SHARED_SPEC, add_rows, fit, X, y, weights)


def spec_for(
    name: str, recipe_type: type[Recipe], takes_sparse: bool = False, **options: Option
) -> Spec:
    """One model's, from its recipe and the declarations of its own options."""
    return dataclasses.replace(
        SHARED_SPEC,
        name=name,
        takes_sparse=takes_sparse,
        options={**options, **SHARED_SPEC.options},
        plan=functools.partial(_plan, recipe_type),
    )


def _plan(
    recipe_type: type[Recipe],
    data: Data,
    n_classes: int,
    priors: Array | None,
    **options: PyTree,
) -> Options:
    if priors is not None and priors.shape != (n_classes,):
        raise ValueError(f"priors has shape {priors.shape}, but n_classes is {n_classes}.")
    recipe = recipe_type.of(data.X.dtype, options)
    return {"recipe": recipe, "n_classes": n_classes, "priors": priors}


def _fit_checks(
    data: Data, recipe: Recipe, n_classes: int, priors: Array | None
) -> list[checks.Check]:
    found = recipe.checks(data)
    if priors is not None:
        found.append(checks.non_negative("priors", priors, "class"))
        found.append(sums_to_one("priors", priors.sum()))
    return found


def _row_checks(params: NaiveBayes, X: Array, weights: Array | None) -> list[checks.Check]:
    return params._row_checks(X, weights)


def _layout(params: NaiveBayes) -> Layout:
    refuse_stacked(params.log_prior.ndim == 1, log_prior=params.log_prior)
    dense_only = "" if params._takes_sparse else "this kind of naive Bayes"
    return params._layout()._replace(dense_only=dense_only)


class _Priors(Option):
    """Numbers in the dtype of the fit. The plan compares their shape with ``n_classes``."""

    def read(self, name: str, value: VectorLike, sizes: Sizes) -> Array:
        return cast(as_numbers(name, value), sizes.dtype)


class _CellsWithGaps(Categories):
    """The parameters are all amounts, so any that were typed as whole numbers become floats."""

    def in_dtype(self, params: PyTree, dtype: np.dtype) -> PyTree:
        return Numbers.in_dtype(self, params, dtype)


# What takes parameters, or a whole fit, serves all five models.
SHARED_SPEC: Spec = Spec(
    name="naive_bayes",
    cells=_CellsWithGaps(),
    takes_sparse=True,
    target=Target.LABELS,
    options={"n_classes": N_CLASSES, "priors": _Priors(optional=True)},
    solve=solve,
    layout=_layout,
    fit_checks=_fit_checks,
    row_checks=_row_checks,
)
