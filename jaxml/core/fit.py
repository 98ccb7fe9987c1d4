"""The result of a fit, and how it ended."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxml.core.checks import concrete
from jaxml.core.columns import ColumnNames, column_order
from jaxml.core.containers import Learned, container, keeping_names, names_of, with_names
from jaxml.core.semantics import standard_promotion
from jaxml.core.text import aligned_lines, cell_text
from jaxml.core.types import PyTree
from jaxml.core.warn import warn

P = TypeVar("P")

_MOST_PRINTED_ROWS = 20
_MOST_PRINTED_COLUMNS = 6


class Status(enum.IntEnum):
    """How a fit ended, from best to worst. Compare directly: ``fit.status == Status.CONVERGED``."""

    CONVERGED = 0
    COMPLETED = 1
    MAX_ITER = 2
    STALLED = 3
    DIVERGED = 4
    INVALID_INPUT = 5

    @property
    def advice(self) -> str:
        """What the status means, and what to do about it."""
        return _ADVICE[self]


_ADVICE = {
    Status.CONVERGED: "the stopping test was met",
    Status.COMPLETED: "the steps asked for were run",
    Status.MAX_ITER: "the iteration limit came before the stopping test; raise max_iter or tol",
    Status.STALLED: (
        "no step improves the fit, or there is no optimum, as with separable classes or a "
        "collapsed component; raise the penalty, loosen tol or use float64"
    ),
    Status.DIVERGED: "the loss grew or is not finite; lower any learning_rate, or rescale the data",
    Status.INVALID_INPUT: "an input is bad; run this one fit outside jit and vmap to see which",
}


class ConvergenceWarning(UserWarning):
    """A fit stopped short of what was asked."""


@container("Fit")
@dataclasses.dataclass(frozen=True)
class Fit(Generic[P]):
    """What every ``fit`` returns. Under ``vmap`` each leaf gains the lanes' axes in front.

    Attributes:
        params: All that ``predict`` needs. What was learned is NaN if the fit diverged or its input
            was invalid.
        loss: The objective at ``params``, penalty included.
        n_iter: The iterations taken.
        status: A :class:`Status`, as an integer array.
        info: What is particular to the model, by name.
    """

    params: P
    loss: Array
    n_iter: Array
    status: Array
    info: dict[str, PyTree] = dataclasses.field(default_factory=dict)

    @property
    def converged(self) -> Array:
        """Whether the stopping test was met."""
        return self.status == Status.CONVERGED

    def __getitem__(self, lanes: PyTree) -> "Fit[P]":
        """One of stacked fits, or some of them. The index is NumPy's, over the lanes' axes."""
        shape = np.shape(self.status)
        if not shape:
            raise TypeError("this is one fit, not stacked fits, so it cannot be indexed.")
        if not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(lanes)):
            # JAX would clamp an index that is out of range, and reach past the lanes' axes.
            lanes = np.unravel_index(np.arange(np.prod(shape)).reshape(shape)[lanes], shape)
        picked = jax.tree.map(lambda leaf: leaf[lanes], self)
        return dataclasses.replace(picked, params=keeping_names(picked.params, self.params))

    def __str__(self) -> str:
        status = _known(self.status)
        loss = _known(self.loss)
        n_iter = _known(self.n_iter)
        if status is None or loss is None or n_iter is None:
            return repr(self)
        if status.ndim:
            return _stacked_text(status, loss)
        steps = "1 iteration" if n_iter == 1 else f"{n_iter} iterations"
        title = f"{Status(int(status)).name} after {steps}, loss {loss:.6g}"
        return "\n".join([title, *_params_lines(self.params)])


def params_of(fit_or_params: "Fit[P] | P") -> P:
    """The parameters, whichever of the two was given."""
    return fit_or_params.params if isinstance(fit_or_params, Fit) else fit_or_params


def as_start_for(init: PyTree, columns: ColumnNames | None) -> PyTree:
    """An earlier fit's parameters, matched by name to the columns of a new one. All else stays."""
    params = params_of(init)
    places = column_order(names_of(params), columns)
    if places is None:
        return init
    return with_names(params.with_columns(np.argsort(places).tolist()), columns)


def status_of(valid: ArrayLike, status: ArrayLike = Status.CONVERGED) -> Array:
    """``status``, or ``INVALID_INPUT`` unless ``valid``."""
    return jnp.where(valid, status, Status.INVALID_INPUT).astype(jnp.int32)


def worse_if(condition: ArrayLike, ending: Status, status: ArrayLike) -> Array:
    """``status``, made at least as bad as ``ending`` if ``condition``."""
    return jnp.where(condition, jnp.maximum(status, ending), status).astype(jnp.int32)


def stored(params: P, valid: Array, dtype: DTypeLike) -> Fit[P]:
    """The fit of a model that takes no step and minimises nothing."""
    return Fit(params, nan_where(~valid, jnp.zeros((), dtype)), jnp.int32(1), status_of(valid))


def failed(status: PyTree) -> PyTree:
    """Whether a status leaves no usable parameters."""
    return status >= Status.DIVERGED


def stopped_short(status: PyTree) -> PyTree:
    """Whether a status leaves usable parameters that are not the answer asked for."""
    return (status == Status.MAX_ITER) | (status == Status.STALLED)


def nan_where(condition: ArrayLike, tree: P) -> P:
    """Make every float leaf NaN if ``condition``."""

    def spoil(leaf: Array) -> Array:
        if not jnp.issubdtype(leaf.dtype, jnp.inexact):
            return leaf
        # Adding, unlike selecting, lets derivatives through.
        return leaf + jnp.where(condition, jnp.nan, 0).astype(leaf.dtype)

    return jax.tree.map(spoil, tree)


def report(
    name: str,
    fit: Fit[P],
    explain: Callable[[], None],
    caveat: Callable[[], str] = str,
) -> Fit[P]:
    """Raise or warn as a concrete status demands; leave a traced one for its reader.

    Args:
        name: The public function, for messages.
        fit: Its result, which is returned.
        explain: Raises the error that names the bad input. Called only on failure.
        caveat: Gives the model's own warning, if it has one, in place of the status's advice.
    """
    code = concrete(fit.status)
    if code is None:
        return fit
    status = Status(int(code))
    if status == Status.INVALID_INPUT:
        with standard_promotion():
            explain()
    warn_of(name, status, caveat())
    return fit


def warn_of(name: str, status: Status, caveat: str = "") -> None:
    """Warn the user of the public function ``name`` if the fit is not all that they asked for."""
    if caveat or status > Status.COMPLETED:
        message = caveat or f"ended as {status.name}: {status.advice}"
        warn(f"{name}: {message}.", ConvergenceWarning)


def _known(value: object) -> np.ndarray | None:
    """The numbers in a field of a fit, which ``jax.tree.map`` may have filled with anything."""
    if not isinstance(value, Array | np.ndarray | np.number | int | float):
        return None
    known = concrete(value)
    return known if isinstance(known, np.ndarray) else None


def _stacked_text(status: np.ndarray, loss: np.ndarray) -> str:
    codes, counts = np.unique(status, return_counts=True)
    ends = [f"{count} {Status(int(code)).name}" for code, count in zip(codes, counts, strict=True)]
    text = f"{' x '.join(map(str, status.shape))} stacked fits: {', '.join(ends)}"
    finite = loss[np.isfinite(loss)]
    return f"{text}; loss from {finite.min():.6g} to {finite.max():.6g}" if finite.size else text


def _params_lines(params: PyTree) -> list[str]:
    """A table of what was learned for each column or, failing that, the shape of each leaf."""
    table = params.by_column() if isinstance(params, Learned) else None
    if table is None:
        leaves = jax.tree.flatten_with_path(params)[0][:_MOST_PRINTED_ROWS]
        return [f"params{jax.tree_util.keystr(path)}: shape {np.shape(x)}" for path, x in leaves]
    headings = table.headings[:_MOST_PRINTED_COLUMNS]
    values = np.asarray(table.values, float)[:, : len(headings)]
    names = table.names or [f"x{column}" for column in range(len(values))]
    rows = list(zip(names, values, strict=True))[:_MOST_PRINTED_ROWS]
    if table.intercept is not None:
        rows.insert(0, ("intercept", np.asarray(table.intercept, float).ravel()[: len(headings)]))
    cells = [[cell_text(name), *map(cell_text, row.tolist())] for name, row in rows]
    lines = aligned_lines([["", *headings], *cells])
    if len(values) > _MOST_PRINTED_ROWS or len(table.headings) > len(headings):
        lines.append(f"Part of {len(values)} x {len(table.headings)} is shown; params has all.")
    return lines
