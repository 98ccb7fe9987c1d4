"""Sandwich errors for any differentiable loss that is a mean over rows."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import padding, programs
from jaxml.core.columns import ColumnNames
from jaxml.core.types import PyTree
from jaxml.experiment._entries import Entries
from jaxml.inference import _findings
from jaxml.inference._findings import Findings
from jaxml.inference._optimum import Totals, polished, refuse_too_many
from jaxml.inference._sandwich import Rows, sandwich, standard_errors

# From the parameters, and a table with its targets, to their loss.
RowLoss = Callable[[PyTree, Array, Array | None], Array]

_MOST_BLOCK_ROWS = 4096
_MOST_BLOCK_CELLS = 2**20
# Parameters this many roundings from the optimum are as near as their precision allows.
_ROUNDINGS = 30
_ADDITIVE_WITHIN = 1e-5


@dataclasses.dataclass(frozen=True)
class _Losses:
    """The rows' losses, as a function of the parameters in one vector."""

    loss: RowLoss
    like: PyTree
    rows: Rows

    @functools.cached_property
    def _programs(self) -> tuple[Callable[..., PyTree], Callable[..., PyTree]]:
        return programs.repeated(self._block_totals), programs.repeated(self._block_gradients)

    def totals(self, flat: np.ndarray) -> Totals:
        of_block, _ = self._programs
        parts = [jax.device_get(of_block(flat, *data)) for _, data in self._blocks(flat.size)]
        return Totals(*jax.tree.map(lambda *blocks: sum(blocks), *parts))

    def row_gradients(self, flat: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        _, of_block = self._programs
        for block, (X, y, _) in self._blocks(flat.size):
            yield block, np.asarray(of_block(flat, X, y))[: block.stop - block.start]

    def _blocks(self, parameters: int) -> Iterator[tuple[slice, tuple[PyTree, ...]]]:
        X, y, weights, _ = self.rows
        size = min(padding.bucket(len(X)), _MOST_BLOCK_ROWS, _MOST_BLOCK_CELLS // parameters)
        for block in self.rows.blocks(size):
            data = padding.pad((X[block], None if y is None else y[block]), size)
            yield block, (*data, padding.pad(weights[block], size, fill=0))

    def refuse_unless_additive(self, flat: np.ndarray) -> None:
        """The sandwich needs the loss to be the mean, or the sum, of the rows' own."""
        whole, each = jax.device_get(programs.run(self._whole_and_each, flat, *self.rows[:2]))
        if len(each) > 1 and (each == each[0]).all() and each[0] != 0:
            raise ValueError("the loss is the same for every row. It must read the X and y given.")
        tolerance = _ADDITIVE_WITHIN * np.abs(each).mean()
        gap = min(abs(whole - each.mean()), abs(whole / len(each) - each.mean()))
        if gap > tolerance:
            raise ValueError(
                f"the loss must be a mean or a sum over the rows given, but it is {whole:.6g}, "
                f"where the rows alone have a mean of {each.mean():.6g}. Remove any root, "
                "logarithm or penalty around it, and pass row weights as weights."
            )

    def _whole_and_each(self, flat: PyTree, X: PyTree, y: PyTree) -> tuple[Array, Array]:
        each = jax.vmap(self._row_loss, (None, 0, 0))(flat, X, y)
        return self.loss(self._params(flat), X, y), each

    def _params(self, flat: Array) -> PyTree:
        leaves, structure = jax.tree.flatten(self.like)
        parts = jnp.split(flat, np.cumsum([np.size(leaf) for leaf in leaves])[:-1])
        shaped = [part.reshape(np.shape(leaf)) for part, leaf in zip(parts, leaves, strict=True)]
        return jax.tree.unflatten(structure, shaped)

    def _row_loss(self, flat: Array, x: Array, y: Array | None) -> Array:
        return self.loss(self._params(flat), x[None], None if y is None else y[None])

    def _block_totals(self, flat: Array, X: Array, y: Array | None, weights: Array) -> PyTree:
        def total(flat: Array) -> Array:
            return weights @ jax.vmap(self._row_loss, (None, 0, 0))(flat, X, y)

        return *jax.value_and_grad(total)(flat), jax.hessian(total)(flat)

    def _block_gradients(self, flat: Array, X: Array, y: Array | None) -> Array:
        return jax.vmap(jax.grad(self._row_loss), (None, 0, 0))(flat, X, y)


def analysed(loss: RowLoss, params: PyTree, rows: Rows, columns: ColumnNames | None) -> Findings:
    """Every leaf of ``params`` must be a float."""
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(params)]
    if not leaves or any(leaf.dtype.kind != "f" for leaf in leaves):
        raise ValueError("every leaf of params must hold floats, as the loss is differentiated.")
    flat = np.concatenate([leaf.ravel() for leaf in leaves]).astype(float)
    refuse_too_many(flat.size)
    entries = Entries.of(params, columns, root="params")
    names = entries.names
    coef = flat[entries.places]
    losses = _Losses(loss, params, rows)
    losses.refuse_unless_additive(flat)
    start = losses.totals(flat)
    if not start.is_finite:
        raise ValueError("the loss or its derivatives are not finite. Check X, y and params.")
    if rows.total <= flat.size:
        return Findings.without_errors(names, coef, _findings.too_few_rows(rows.total, flat.size))

    # In units of equal curvature, flatness does not depend on the user's units.
    curvatures = np.abs(np.diag(start.hessian))
    units = 1 / np.sqrt(np.where(curvatures > 0, curvatures, 1))

    def in_units(totals: Totals) -> Totals:
        return Totals(totals.loss, units * totals.gradient, units * totals.hessian * units[:, None])

    optimum = polished(lambda x: in_units(losses.totals(units * x)), flat / units, in_units(start))
    if not optimum.is_minimum:
        problem = _findings.not_at_optimum("Newton's method finds no minimum nearby")
        return Findings.without_errors(names, coef, problem)
    to_coefficients = np.diag(units)[entries.places]
    bread = optimum.inverse(optimum.totals.hessian)
    is_unknown = optimum.undetermined(to_coefficients)

    def errors_for(rows: Rows) -> np.ndarray:
        gradients = losses.row_gradients(units * optimum.theta)
        scaled = ((block, units * part) for block, part in gradients)
        covariance = sandwich(bread, scaled, rows, rank=optimum.curved.shape[1])
        return np.where(is_unknown, np.nan, standard_errors(to_coefficients, covariance))

    errors = errors_for(rows._replace(clusters=None))
    exact = to_coefficients @ optimum.theta
    distances = _findings.distances(coef, exact, errors)
    epsilon = max(np.finfo(leaf.dtype).eps for leaf in leaves)
    distances[np.abs(coef - exact) <= _ROUNDINGS * epsilon * np.abs(coef)] = 0
    if distances.max() > _findings.NEAR_OPTIMUM:
        problem = _findings.not_at_optimum(_findings.farthest(names, distances))
        return Findings.without_errors(names, coef, problem)
    if rows.clusters is not None:
        errors = errors_for(rows)
    flat_loss = (
        f"The loss is flat along {_findings.listed(names, is_unknown)}, as for dependent columns "
        "or separable classes. They get no standard error or p-value."
    )
    return Findings(names, coef, exact, errors, problems=(flat_loss,) if is_unknown.any() else ())
