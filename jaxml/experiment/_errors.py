"""Error analysis: which rows a fitted model gets most wrong, and what they have in common."""

import functools
import itertools
import numbers
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxml.core.blocks import row_map
from jaxml.core.inputs import as_count
from jaxml.core.labels import cells_of, distinct, is_gap
from jaxml.core.text import aligned_lines, cell_text
from jaxml.experiment._contract import Model
from jaxml.experiment._sweep import host_data

_ROWS_AT_ONCE, _MOST_VALUES, _INTERVALS = 64, 10, 5


class Table(dict[str, np.ndarray]):
    """Columns by name. It prints as a table, and ``pandas.DataFrame(table)`` converts it."""

    def __repr__(self) -> str:
        columns = [[name, *map(cell_text, column.tolist())] for name, column in self.items()]
        return "\n".join(aligned_lines(list(zip(*columns, strict=True))))


def worst_rows(
    model: Any, params: Any, X: Any, y: Any = None, *, k: int = 10, weights: Any = None
) -> Table:
    """The ``k`` rows of ``X`` with the highest held-out loss, among those that have weight.

    The columns, of shape ``(k,)``, are ``row`` (its position), ``loss``, and with targets ``y``
    and ``predicted``.
    """
    rows, _ = _each_row(model, params, X, y, weights)
    worst = np.argsort(-rows["loss"], kind="stable")[: as_count("k", k, 1)]
    return Table({name: column[worst] for name, column in rows.items()})


def errors_by(
    model: Any, params: Any, X: Any, y: Any = None, *, by: Any = None, weights: Any = None
) -> Table:
    """The errors in each group of rows, with the group that holds most of them first.

    ``by`` is a column of ``X``, or values of shape ``(n,)``; by default it is ``y``. A numeric one
    with over ten values is cut into fifths. The columns, of shape ``(groups,)``, are ``group``,
    ``rows``, ``loss`` (the mean), ``error_rate`` for a classifier, and ``share`` of all the errors.
    """
    rows, weights = _each_row(model, params, X, y, weights)
    values = _grouping(X, y, by)
    if len(values) != len(weights):
        raise ValueError(f"by has {len(values)} values, but X has {len(weights)} rows.")
    names, groups = _grouped([values[row] for row in rows["row"]], by is None and _labelled(rows))
    weights, errors = weights[rows["row"]].astype(float), {"loss": rows["loss"]}
    if _labelled(rows):
        errors["error_rate"] = rows["y"] != rows["predicted"]
    sizes = np.bincount(groups, weights, len(names))
    sums = {name: np.bincount(groups, weights * x, len(names)) for name, x in errors.items()}
    blame = [*sums.values()][-1]
    order = np.flatnonzero(sizes)[np.argsort(-blame[sizes > 0], kind="stable")]
    table = Table(group=np.fromiter(names, object)[order], rows=sizes[order])
    table |= {name: x[order] / sizes[order] for name, x in sums.items()}
    table["share"] = blame[order] / (blame.sum() or 1)
    return table


def _each_row(model: Any, params: Any, X: Any, y: Any, weights: Any) -> tuple[Table, np.ndarray]:
    contract = Model.of(model)
    if contract.loss is None:
        raise ValueError("error analysis needs the model to have a loss function.")
    table, targets, weights = host_data(contract, X, y, weights)
    shown, table = contract.targets(targets), jax.device_put(table)
    contract.loss(params, table, *shown, weights=weights)  # Outside a trace, it names bad input.
    live = np.flatnonzero(weights)
    losses = _losses(contract.loss, params, table[live], *(x[live] for x in shown))
    rows = Table(row=live, loss=np.asarray(losses))
    if shown and contract.predict:
        predicted = np.asarray(contract.predict(params, table[live]))
        classes = predicted.dtype.kind != "f"
        rows |= {"y": targets[live].astype(predicted.dtype), "predicted": predicted}
        if classes and (encoder := getattr(params, "encoder", None)) and encoder.classes:
            rows |= {name: encoder.decode_labels(rows[name]) for name in ("y", "predicted")}
    return rows, weights


@functools.partial(jax.jit, static_argnums=0)
def _losses(loss: Any, params: Any, *data: Array) -> Array:
    alone = jax.vmap(lambda *row: loss(params, *(x[None] for x in row)))
    return row_map(alone, *data, block=_ROWS_AT_ONCE)


def _labelled(rows: Table) -> bool:
    return "predicted" in rows and rows["predicted"].dtype.kind != "f"


def _grouping(X: Any, y: Any, by: Any) -> list[Any]:
    if by is None and y is None:
        raise ValueError("without y, say what to group by.")
    if by is None or np.ndim(by):
        return cells_of(y if by is None else by)
    named = hasattr(X, "columns") or isinstance(X, dict)
    if by not in (list(getattr(X, "columns", X)) if named else range(np.shape(X)[1])):
        raise ValueError(f"by is {by!r}, which is not a column of X.")
    return cells_of(X[by] if named else np.asarray(X, object)[:, by])


def _grouped(cells: list[Any], are_classes: bool) -> tuple[list[Any], np.ndarray]:
    """The groups' names, the last for missing cells, and each row's group."""
    values = distinct(cells, ())
    numeric = all(isinstance(value, numbers.Real) for value in values)
    if are_classes or not numeric or len(values) <= _MOST_VALUES:
        place = {value: code for code, value in enumerate(values)}
        return [*values, None], np.array([place.get(cell, len(values)) for cell in cells])
    amounts = np.array([np.nan if is_gap(cell, ()) else cell for cell in cells], float)
    edges = np.unique(np.nanquantile(amounts, np.linspace(0, 1, _INTERVALS + 1)))
    names = [f"{low:.4g} to {high:.4g}" for low, high in itertools.pairwise(edges)]
    groups = np.where(np.isnan(amounts), len(names), np.searchsorted(edges[1:-1], amounts))
    return [*names, None], groups
