"""What concept learners share. Checkpoints know ``predict`` and ``loss`` by this module's name."""

import abc
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, door
from jaxml.core.categories import is_category
from jaxml.core.cells import Categories, Layout
from jaxml.core.containers import Learned
from jaxml.core.fit import Fit, Status, nan_where, status_of
from jaxml.core.inputs import Data, refuse_stacked
from jaxml.core.options import CategoryCounts
from jaxml.core.reading import good_rows
from jaxml.core.spec import Spec, Target
from jaxml.core.types import Counts, PyTree, TableLike, VectorLike
from jaxml.models._instances import mean_error
from jaxml.models._names import Names, NamesLike

NO_ROW = -1
NO_ANSWER = -1


class Concept(Learned, abc.ABC):
    """The base of each learner's parameters. ``valid`` says whether the input was good."""

    # Each subclass declares these fields for itself, after its own.
    valid: Array
    n_categories: Counts

    @abc.abstractmethod
    def _classify(self, x: Array) -> Array:
        """The label of each row of codes."""


C = TypeVar("C", bound=Concept)


class Examples(NamedTuple):
    """The rows as codes, and which of them are positive or negative. One of weight 0 is neither."""

    x: Array
    positive: Array
    negative: Array

    @classmethod
    def of(cls, data: Data, n_categories: Counts) -> "Examples":
        """Only whether a weight is above 0 matters."""
        counted = data.weights > 0
        return cls(as_codes(data.X, n_categories), counted & (data.y == 1), counted & (data.y == 0))


def predict(params: Concept | Fit, X: TableLike) -> Array:
    """1 for a row that the hypothesis accepts, and 0 otherwise; -1 after bad input.

    ``X`` has shape ``(n, d)``, and the result ``(n,)``.
    """
    return door.run_predict(SHARED_SPEC, _predict, params, X)


def loss(
    params: Concept | Fit, X: TableLike, y: VectorLike, *, weights: VectorLike | None = None
) -> Array:
    """The error rate. A row left undecided is an error. A scalar, for ``X`` of shape ``(n, d)``."""
    return door.run_loss(SHARED_SPEC, _error_rate, params, X, y, weights)


def as_codes(X: Array, n_categories: Counts) -> Array:
    """As integers. A bad cell, which the checks report, becomes 0."""
    return jnp.where(is_category(X, n_categories), X, 0).astype(jnp.int32)


def fit_of(params: C, data: Data, status: Array, info: dict[str, PyTree]) -> Fit[C]:
    """The fit, with its error rate."""
    error = nan_where(~params.valid, _error_rate(params, data))
    return Fit(params, error, jnp.int32(1), status_of(params.valid, status), info)


def stalled_if_any(mistakes: Array, params: C, data: Data) -> Fit[C]:
    """The fit of a learner for which a mistake on any row shows that no hypothesis fits."""
    status = jnp.where(mistakes.any(), Status.STALLED, Status.CONVERGED)
    first_error = jnp.where(mistakes.any(), mistakes.argmax(), NO_ROW).astype(jnp.int32)
    return fit_of(params, data, status, {"first_error": first_error})


def first_error(fit: Fit) -> int:
    """The row that a concrete fit could not learn, or ``NO_ROW``."""
    return int(checks.concrete(fit.info["first_error"]))


def with_contradiction(warning: str, data: Data) -> str:
    """The warning, with two rows that contradict each other if there are any."""
    X, y, weights = map(checks.concrete, data)
    rows = np.flatnonzero(weights)
    _, firsts, kinds = np.unique(X[rows], axis=0, return_index=True, return_inverse=True)
    first_copies = rows[firsts[kinds.ravel()]]
    clashes = np.flatnonzero(y[rows] != y[first_copies])
    if not clashes.size:
        return warning
    pair = f"{first_copies[clashes[0]]} and {rows[clashes[0]]}"
    return f"{warning}. The data are inconsistent: rows {pair} are alike but for their labels"


def names_for(params: Concept, names: NamesLike) -> Names:
    """The words with which to show one good fit."""
    _refuse_unless_single(params)
    if not params.valid:
        raise ValueError("this fit had invalid input, so there is nothing to show.")
    return Names.of(names, params.n_categories, params.column_names)


def _predict(params: Concept, X: Array) -> Array:
    labels = params._classify(as_codes(X, params.n_categories)).astype(jnp.int32)
    has_answer = params.valid & good_rows(SHARED_SPEC, params, X)
    return jnp.where(has_answer, labels, NO_ANSWER)


def _error_rate(params: Concept, data: Data) -> Array:
    return mean_error(_predict(params, data.X), data, n_classes=2)


def _refuse_unless_single(params: Concept) -> None:
    refuse_stacked(np.ndim(params.valid) == 0, valid=params.valid)


def _layout(params: Concept) -> Layout:
    _refuse_unless_single(params)
    return Layout(len(params.n_categories), n_categories=params.n_categories)


def _solved_by_each_learner(data: Data, valid: Array) -> Fit:
    raise NotImplementedError


# What takes parameters serves all three learners. Each replaces the name and the solver.
SHARED_SPEC: Spec = Spec(
    name="a concept learner",
    cells=Categories(gaps=False),
    target=Target.CONCEPT,
    has_derivative=False,
    options={"n_categories": CategoryCounts(numeric=False)},
    solve=_solved_by_each_learner,
    layout=_layout,
)
