"""What concept learners share. A conjunction gives each column a category, ``ANY`` or ``NONE``."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.categories import as_categories, cell_checks, is_category
from jaxml.core.fit import Fit, Status, nan_where, report
from jaxml.core.inputs import Data, as_matrix, as_numbers, as_training_data, refuse_stacked
from jaxml.models._instances import mean_error, with_targets
from jaxml.models._names import Names, one_line

ANY, NONE = -1, -2


def as_examples(X: Any, y: Any, weights: Any, n_categories: Any) -> tuple[Data, tuple[int, ...]]:
    """Training rows, and each column's count of categories."""
    data = as_training_data(X, as_numbers("y", y), weights)
    checks.refuse_misshapen_labels(data.y)
    return data, as_categories(n_categories, data.X.shape[1], numeric=False)


def codes(X: Array, counts: tuple[int, ...]) -> Array:
    """As integers. A bad cell, which the checks report, becomes 0."""
    return jnp.where(is_category(X, counts), X, 0).astype(jnp.int32)


def sides(data: Data) -> tuple[Array, Array]:
    """Which rows are positive examples, and which negative."""
    return (data.weights > 0) & (data.y == 1), (data.weights > 0) & (data.y == 0)


def covers(hypothesis: Array, x: Array) -> Array:
    """Whether a conjunction accepts a row. Leading axes broadcast."""
    return jnp.all((hypothesis == ANY) | (hypothesis == x), axis=-1)


def most_specific(x: Array, positive: Array) -> Array:
    """The least general conjunction that covers the positive rows."""
    first = x[positive.argmax()]
    shared = jnp.all((x == first) | ~positive[:, None], axis=0)
    return jnp.where(positive.any(), jnp.where(shared, first, ANY), NONE)


def first_row(rows: Array) -> Array:
    """The first that is true, or -1."""
    return jnp.where(rows.any(), rows.argmax(), -1).astype(jnp.int32)


def example_checks(data: Data, counts: tuple[int, ...]) -> list[checks.Check]:
    """Every cell is a category, and every label 0 or 1."""
    remedy = "a concept's labels must be 1 for a positive example and 0 for a negative one"
    labels = checks.labels_in_range(data.y, 2, data.weights)._replace(remedy=remedy)
    cells = cell_checks(data.X, counts, data.weights, gaps=False)
    return [*checks.some_weight(data.weights), *cells, labels]


def finished(params: Any, data: Data, status: Any, info: dict[str, Any]) -> Fit:
    """The fit, with its error rate. ``params.valid`` says whether the input was good."""
    status = jnp.where(params.valid, status, Status.INVALID_INPUT).astype(jnp.int32)
    return Fit(params, _loss(params, data), jnp.int32(1), status, info)


def reported(name: str, fit: Fit, data: Data, X: Any, caveat: Callable[[], str]) -> Fit:
    """Raise for bad input; warn, with two rows that contradict each other if there are any."""

    def explain() -> None:
        checks.explain(example_checks(data, fit.params.n_categories), X)

    def message() -> str:
        return caveat() + _contradiction(data) if fit.status != Status.CONVERGED else ""

    return report(name, fit, explain, message, depth=1)


def _contradiction(data: Data) -> str:
    X, y, weights = map(checks.concrete, data)
    rows = np.flatnonzero(weights)
    _, firsts, kinds = np.unique(X[rows], axis=0, return_index=True, return_inverse=True)
    twins = rows[firsts[kinds.ravel()]]
    if not (clash := y[rows] != y[twins]).any():
        return ""
    pair = f"{twins[clash][0]} and {rows[clash][0]}"
    return f". The data are inconsistent: rows {pair} are alike but for their labels"


def as_queries(params: Any, X: Any) -> Array:
    """Rows for one model."""
    refuse_stacked(params.valid.ndim == 0, valid=params.valid)
    return as_matrix(X, columns=len(params.n_categories))


def query_checks(params: Any, X: Array) -> list[checks.Check]:
    """Every cell is a category."""
    return cell_checks(X, params.n_categories, gaps=False)


def known(params: Any, X: Array) -> Array:
    """For which rows there is an answer."""
    return params.valid & query_checks(params, X)[0].ok


def predict(params: Any, X: Any) -> Array:
    """1 for a row that the hypothesis accepts, and 0 otherwise; -1 after bad input.

    ``X`` has shape ``(n, d)``, and the result ``(n,)``.
    """
    return checks.run_checked(classify, query_checks, params, as_queries(params, X), table=X)


def loss(params: Any, X: Any, y: Any, *, weights: Any = None) -> Array:
    """The error rate. A row left undecided is an error. A scalar, for ``X`` of shape ``(n, d)``."""
    data = with_targets(as_queries(params, X), y, weights, ())
    return checks.run_checked(_loss, _loss_checks, params, data, table=X)


def classify(params: Any, X: Array) -> Array:
    """``predict``, with no checks."""
    labels = params._classify(codes(X, params.n_categories))
    return jnp.where(known(params, X), labels, -1).astype(jnp.int32)


def _loss(params: Any, data: Data) -> Array:
    error = mean_error(classify(params, data.X), data, 2)
    return nan_where(~checks.passes(_loss_checks(params, data)), error)


def _loss_checks(params: Any, data: Data) -> list[checks.Check]:
    return example_checks(data, params.n_categories)


def names_for(params: Any, names: Any) -> Names:
    """The words with which to show one good fit."""
    refuse_stacked(params.valid.ndim == 0, valid=params.valid)
    if not params.valid:
        raise ValueError("this fit had invalid input, so there is nothing to show.")
    return Names.of(names, params.n_categories, None)


def in_words(hypothesis: Any, names: Names) -> str:
    """Mitchell's notation, such as ``<Sunny, ?, Strong>``."""
    word = functools.partial(dict.get, {ANY: "?", NONE: "∅"})
    values = enumerate(np.asarray(hypothesis).tolist())
    return one_line(f"<{', '.join(word(code) or names.category(j, code) for j, code in values)}>")
